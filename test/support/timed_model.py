"""The latencies that the motion node measures, given what each part of a chunk costs."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.decoding import Frames
from support.policy_loop import PolicyLoop
from support.rig import TICK, Rig, image
from support.robots import DROID, HOME, profile

CAMERA_RATE = 30
SPEED = 0.3
"""Of the first joint, in rad/s."""

_PIXELS = np.zeros((4, 4, 3), np.uint8)


class ChunkCosts(NamedTuple):
    """The seconds of one chunk's parts, by what each has to wait for."""

    certain: Sequence[float]
    """The steps that need no image."""
    older: Sequence[float]
    """Encoding the first frame, and then the next four. A restart has neither."""
    newest: float
    """All that needs the newest frame and not the state, up to the end of the prefill."""
    denoising: float


class TimedModel:
    """Computes nothing, and charges for what a real engine would have left to do."""

    def __init__(self, window: Sequence[ChunkCosts], reading: float) -> None:
        """`reading` is what a new instruction adds to a restart."""
        self._window = window
        self._reading = reading
        self._index = 0
        self._done: set[object] = set()

    def prepare(self, frames: Frames) -> Iterator[float]:
        costs = self._window[self._index]
        stamps = [
            tuple(frame.stamp for frame in views) for views in zip(*frames.values(), strict=True)
        ]
        steps: dict[object, float] = dict(enumerate(costs.certain))
        for count, seconds in zip((1, 5), costs.older, strict=False):
            if len(stamps) >= count:
                steps[tuple(stamps[:count])] = seconds
        if len(stamps) == FRAMES_PER_OBSERVATION:
            steps[tuple(stamps)] = costs.newest
        for step, seconds in steps.items():
            if step not in self._done:
                self._done.add(step)
                yield seconds

    def infer(self, capture: Capture, now: int) -> tuple[Any, float]:
        if capture.restart:
            self._index = 0
            costs = self._window[0]
            seconds = sum(costs.certain) + costs.newest + self._reading
        else:
            costs = self._window[self._index]
            seconds = sum(self.prepare(capture.frames))
        self._index = (self._index + 1) % len(self._window)
        self._done.clear()
        state = np.concatenate(list(capture.binding.state(capture.positions).values()))
        rows = np.tile(state, (DROID.horizon, 1))
        # Each chunk swings the joint on, by the time since the first.
        phase = capture.stamp / SECOND + np.arange(DROID.horizon) / DROID.rate
        rows[:, 0] += 2 * SPEED * (np.sin(phase / 2) - np.sin(phase[0] / 2))
        chunk = SimpleNamespace(absolute=rows, restarted=False, outside_training=())
        return chunk, seconds + costs.denoising


class Timing(NamedTuple):
    """What came of a run. The first chunk is that of a new instruction."""

    latencies: list[float]
    image_ages: list[float]
    """When each chunk reached the motion node."""
    fell_back: bool
    """Whether continuous motion ever gave way to stop-and-go."""


def run(model: TimedModel, mode: str, head_start: bool, chunks: int = 17) -> Timing:
    """Drive DROID's robot through the nodes' own logic, in simulated time."""
    robot = profile(timeouts={"chunk": 60})
    rig = Rig(robot, HOME, ExecutionOptions(mode, simulated=True)).start()
    loop = PolicyLoop(rig, DROID, model, head_start)
    loop.observer.instruct("swing", rig.time)
    fell_back = False
    while len(loop.receipts) < chunks:
        assert rig.supervisor.armed, rig.report.reason
        now = rig.time + TICK
        taken = now - now % (SECOND // CAMERA_RATE)
        due = robot.camera_topics.values() if taken > rig.time else ()
        loop.tick({topic: image(taken, _PIXELS) for topic in due})
        fell_back |= mode == "continuous" and not rig.report.continuous
    pairs = zip(loop.receipts, loop.captures, strict=True)
    ages = [(receipt.stamp - capture.image_stamp) / SECOND for receipt, capture in pairs]
    return Timing([receipt.latency for receipt in loop.receipts], ages, fell_back)
