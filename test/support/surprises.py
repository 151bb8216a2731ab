"""The surprise of the demo's first prediction, with and without a block that is moved meanwhile."""

from dataclasses import dataclass, replace

import numpy as np

from dreamzero_ros.sim.scene import COLOURS, Scene
from support.closed_loop import run_episode

_MOVED_AT = 0.4
"""In seconds after the first chunk has come."""


@dataclass(frozen=True)
class _Disturbed:
    """A scene that becomes another."""

    before: Scene
    then: Scene
    seconds: float

    @property
    def start(self):
        return self.before.start

    def after(self, seconds):
        return self.then if seconds > self.seconds else self.before


class _Noting:
    """An engine that keeps each surprise."""

    def __init__(self, engine):
        self._engine = engine
        self.embodiment = engine.embodiment
        self.surprises = []

    def infer(self, observation, restart):
        chunk = self._engine.infer(observation, restart)
        self.surprises.append(chunk.surprise)
        return chunk


def first_surprise(engine, seed, metres, mode, latency):
    """The named block is moved by so many metres, in any direction."""
    scene = Scene.random(seed)
    named = seed % len(COLOURS)
    angle = np.random.default_rng(seed).uniform(0, 2 * np.pi)
    blocks = scene.blocks.copy()
    blocks[named] += metres * np.array([np.cos(angle), np.sin(angle)])
    disturbed = _Disturbed(scene, replace(scene, blocks=blocks), latency + _MOVED_AT)
    noting = _Noting(engine)
    instruction = f"touch the {COLOURS[named]} block"
    run_episode(noting, disturbed, instruction, mode, latency, deadline=latency + 2.3)
    return noting.surprises[1]


def auroc(normal, disturbed):
    """The chance that a disturbed episode is more surprising than a normal one."""
    return float(np.mean(np.subtract.outer(disturbed, normal) > 0))
