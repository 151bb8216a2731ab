"""An episode of the demo's task through the nodes' own logic, in simulated time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from dreamzero_ros import demo
from dreamzero_ros.engine import Engine
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.decoding import Frames
from dreamzero_ros.sim.cameras import photograph
from dreamzero_ros.sim.scene import Scene
from support.policy_loop import PolicyLoop
from support.rig import TICK, Rig, image

MAX_ROWS = 8 * 24
"""An episode fails after this many rows of motion, whatever the latency."""

_CAMERA_PERIOD = 4 * TICK
"""Nanoseconds between two frames."""


@dataclass(frozen=True)
class Outcome:
    """How an episode ended."""

    touched: str | None
    """The colour of the block that the arm touched, if it touched one."""
    seconds: float
    chunks: int
    fault: str
    """Why the arm was disarmed, or empty if it was not."""
    continuous: bool
    """Whether chunks still overlapped at the end."""


@dataclass(frozen=True)
class _DelayedEngine:
    """Answers so many seconds after each request. A head start takes `lead` seconds."""

    engine: Engine
    latency: float
    lead: float

    def prepare(self, frames: Frames) -> Iterable[float]:
        count = len(next(iter(frames.values()), ()))
        return [self.lead] if count == FRAMES_PER_OBSERVATION else []

    def infer(self, capture: Capture, now: int) -> tuple[Any, float]:
        chunk = self.engine.infer(capture.observation(), capture.restart)
        return chunk, self.latency - (now - capture.requested) / SECOND


def run_episode(
    engine: Engine,
    scene: Scene,
    instruction: str,
    mode: str,
    latency: float,
    black: bool = False,
    deadline: float = math.inf,
    head_start: float = 0.0,
) -> Outcome:
    """Run until a touch, a fault, the `deadline` or `MAX_ROWS` of motion.

    Times are simulated seconds. With `black` the cameras are covered. A `head_start` is for a
    model that needs so long to take in the images before a request.
    """
    profile = load_profile("demo")
    options = ExecutionOptions(mode, simulated=True)
    rig = Rig(profile, scene.start, options, demo.DESCRIPTION.read_text()).start()
    model = _DelayedEngine(engine, latency, head_start)
    loop = PolicyLoop(rig, engine.embodiment, model, head_start > 0)
    started = rig.time
    loop.observer.instruct(instruction, started)
    seconds = 0.0
    touched = None
    while not touched and rig.supervisor.armed and rig.report.progress < MAX_ROWS:
        if seconds >= deadline:
            break
        present = scene.after(seconds)
        due = rig.time % _CAMERA_PERIOD == 0
        images = photograph(present, rig.arm.position) if due else {}
        loop.tick(
            {
                profile.cameras[view]: image(rig.time, pixels * 0 if black else pixels)
                for view, pixels in images.items()
            }
        )
        seconds = (rig.time - started) / SECOND
        touched = present.touched(rig.arm.position)
    fault = "" if rig.supervisor.armed else rig.report.reason
    return Outcome(touched, seconds, len(loop.receipts), fault, rig.report.continuous)
