"""What sensing makes of a simulated arm that sways, in simulated time."""

from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np

from dreamzero_ros import demo
from dreamzero_ros.policy.loading import read_transforms
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.time import nanoseconds
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.decoding import Frames
from dreamzero_ros.sensing.observer import Observer
from dreamzero_ros.sim.scene import Scene
from support.rig import TICK, Rig, image

CAMERA_TICKS, NODE_TICKS = 3, 10
"""33 Hz, and the policy node's own tick of 0.1 s."""


def events(mode: str, latency: float, jpegs: list[bytes]) -> Iterator[Capture | Frames]:
    """Each capture of a swaying arm, and between them each forecast that the node would act on."""
    profile, start = load_profile("demo"), Scene.random(0).start
    rig = Rig(
        profile, start, ExecutionOptions(mode, simulated=True), demo.DESCRIPTION.read_text()
    ).start()
    embodiment = read_transforms(demo.CHECKPOINT, None).embodiment
    observer, due = Observer(Binding(profile, embodiment), rig.notices.append), 0
    observer.instruct("sway", rig.time)
    while rig.supervisor.armed:
        rig.tick()
        observer.add(profile.joint_state_topics[0], rig.joint_state(), rig.time)
        if (tick := rig.time // TICK) % CAMERA_TICKS == 0:
            header = image(rig.time, np.zeros((4, 4, 3), np.uint8)).header
            for topic in profile.camera_topics.values():
                data = jpegs[tick // CAMERA_TICKS % len(jpegs)]
                message = SimpleNamespace(header=header, format="jpeg", data=data)
                observer.add(f"{topic}/compressed", message, rig.time)
        observer.follow(rig.report)
        if capture := observer.poll(rig.time):
            due = rig.time + nanoseconds(latency)
            yield capture
        if (capture := observer.pending) and rig.time >= due:
            observer.complete(capture)
            state = np.concatenate(list(capture.binding.state(capture.positions).values()))
            rows = state + np.linspace(0, 0.02 * (-1) ** capture.sequence, 24)[:, None]
            chunk = SimpleNamespace(absolute=rows, restarted=False, outside_training=())
            observer.expect(rig.supervisor.add_chunk(capture.answer(chunk, latency), rig.now))
        if not observer.pending and tick % NODE_TICKS == 0 and (frames := observer.upcoming()):
            yield frames
        rig.task = observer.report(rig.time) if observer.inputs.are_fresh(rig.time) else rig.task
    raise RuntimeError(rig.report.reason)
