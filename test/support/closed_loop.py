"""An episode of the demo's task through the nodes' own logic, in simulated time."""

from dataclasses import dataclass

from dreamzero_ros import demo
from dreamzero_ros.demo.cameras import photograph
from dreamzero_ros.demo.scene import Scene
from dreamzero_ros.engine import Engine
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.loading import load_profile
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.time import SECOND, nanoseconds
from dreamzero_ros.sensing.observer import Observer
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


def run_episode(
    engine: Engine, scene: Scene, instruction: str, mode: str, latency: float, black: bool = False
) -> Outcome:
    """Run until the arm touches a block, is disarmed or has moved through `MAX_ROWS`.

    Each chunk takes `latency` simulated seconds. With `black` the cameras are covered.
    """
    profile = load_profile("demo")
    options = ExecutionOptions(mode, simulated=True)
    rig = Rig(profile, scene.start, options, demo.DESCRIPTION.read_text()).start()
    observer = Observer(Binding(profile, engine.embodiment), rig.notices.append)
    started = rig.time
    observer.instruct(instruction, started)
    due = 0
    chunks = 0
    touched = None
    while touched is None and rig.supervisor.armed and rig.report.progress < MAX_ROWS:
        rig.tick()
        observer.add(profile.joint_state_topics[0], rig.joint_state(), rig.time)
        if rig.time % _CAMERA_PERIOD == 0:
            for view, picture in photograph(scene, rig.arm.position).items():
                seen = picture * 0 if black else picture
                observer.add(profile.cameras[view], image(rig.time, seen), rig.time)
        observer.follow(rig.report)
        if observer.poll(rig.time):
            due = rig.time + nanoseconds(latency)
        capture = observer.pending
        if capture and rig.time >= due:
            chunk = engine.infer(capture.observation(), capture.restart)
            observer.complete(capture)
            rig.supervisor.add_chunk(capture.answer(chunk, latency), rig.now)
            chunks += 1
        if observer.inputs.are_fresh(rig.time):
            rig.task = observer.report(rig.time)
        touched = scene.touched(rig.arm.position)
    fault = "" if rig.supervisor.armed else rig.report.reason
    return Outcome(touched, (rig.time - started) / SECOND, chunks, fault, rig.report.continuous)
