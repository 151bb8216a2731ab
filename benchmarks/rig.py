"""The motion logic and a simulated arm, in simulated time and without ROS."""

from collections.abc import Callable
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_typestore

from dreamzero_ros.demo.arm import SimulatedArm
from dreamzero_ros.motion.execution import Settings
from dreamzero_ros.motion.limits import STEP
from dreamzero_ros.motion.supervisor import Supervisor
from dreamzero_ros.motion.watchdog import Now
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.reports import JointChunk, MotionReport, PolicyReport
from dreamzero_ros.schema.time import SECOND, nanoseconds

TICK = SECOND // 100
START = 1_700_000_000 * SECOND
TYPES = get_typestore(Stores.ROS2_JAZZY).types


def header(stamp: int) -> Any:
    return TYPES["std_msgs/msg/Header"](
        TYPES["builtin_interfaces/msg/Time"](*divmod(stamp, SECOND)), ""
    )


def joint_state(stamp: int, names: Any, positions: Any) -> Any:
    values = np.array(positions, float), np.empty(0), np.empty(0)
    return TYPES["sensor_msgs/msg/JointState"](header(stamp), list(names), *values)


def image(stamp: int, pixels: np.ndarray, encoding: str = "rgb8", padding: int = 0) -> Any:
    height, width = pixels.shape[:2]
    rows = np.pad(
        np.ascontiguousarray(pixels).view(np.uint8).reshape(height, -1), ((0, 0), (0, padding))
    )
    fields = height, width, encoding, 0, rows.shape[1], rows.ravel()
    return TYPES["sensor_msgs/msg/Image"](header(stamp), *fields)


class Rig:
    """Each `tick` is 10 ms. Trajectories reach the controller one tick after they are made."""

    def __init__(self, profile: Profile, position: Any, settings: Settings, urdf: str = "") -> None:
        self.profile, self.time, self.clock_error = profile, START, 0
        self.urdf = urdf
        self.notices: list[str] = []
        self.supervisor = Supervisor(profile, settings, self.notices.append)
        self.supervisor.describe(urdf)
        names = [name for arm in profile.driven_arms for name in arm.joints]
        self.arm = SimulatedArm(names, position, START, profile.controller or "stiff")
        self.grippers = {gripper.joint: gripper.open for gripper in profile.grippers}
        self.grips: list[tuple[int, float]] = []
        self.references: list[np.ndarray] = []
        """Ten samples a tick of what the controller followed."""
        self.task: PolicyReport | None = PolicyReport(1, 1, "a task")
        self.joints_silent = self.frozen = False
        self._in_transit: list[Any] = []

    @property
    def now(self) -> Now:
        return Now(self.time + self.clock_error, self.time)

    @property
    def report(self) -> MotionReport:
        return self.supervisor.report(self.now)

    def joint_state(self) -> Any:
        names, positions = (
            [*self.arm.names, *self.grippers],
            [*self.arm.position, *self.grippers.values()],
        )
        return joint_state(self.now.ros, names, positions)

    def tick(self) -> None:
        self.references.append(self.arm.reference(self.time + np.arange(10) * (TICK // 10)))
        self.time += TICK
        self.arm.advance(self.time)
        for points in self._in_transit:
            offsets = STEP * np.arange(len(points.positions))
            self.arm.receive(
                self.arm.names,
                points.start,
                offsets,
                points.positions,
                points.velocities,
                self.time,
            )
        self._in_transit = []
        if not self.joints_silent:
            topic = self.profile.joint_state_topics[0]
            self.supervisor.watchdog.add_joints(topic, self.joint_state(), self.now)
        if self.task:
            self.supervisor.add_policy(self.task, self.now)
        if not self.frozen:
            self.send()

    def send(self) -> None:
        commands = self.supervisor.tick(self.now)
        self._in_transit += [commands.points] if commands.points else []
        if self.profile.driven_arms[0].output == "positions" and commands.positions is not None:
            self.arm.hold(commands.positions, self.time)
        for gripper, position in commands.grips:
            self.grippers[gripper.joint] = position
            self.grips.append((self.time, position))

    def run(self, seconds: float, each_tick: Callable[[], object] = lambda: None) -> None:
        for _ in range(nanoseconds(seconds) // TICK):
            self.tick()
            each_tick()

    def freeze(self, seconds: float) -> None:
        """The motion node does not run, and the controller carries on."""
        self.frozen = True
        self.run(seconds)
        self.frozen = False

    def start(self) -> "Rig":
        self.run(0.05)
        self.supervisor.arm(self.now)
        self.tick()
        return self


class ScriptedPolicy:
    """Answers each request after a latency, with the rows that `script` gives for a progress."""

    def __init__(self, rig: Rig, script: Callable[[float], np.ndarray], latency: float) -> None:
        self._rig, self._script, self.latency = rig, script, latency
        self._served, self.sequence = 0, 0
        self._pending: tuple[int, JointChunk] | None = None

    def chunk(self) -> JointChunk:
        rig, report = self._rig, self._rig.report
        state, self.sequence = rig.joint_state(), self.sequence + 1
        return JointChunk(
            stamp=report.stamp,
            episode_id=report.episode_id,
            sequence=self.sequence,
            instruction_id=report.instruction_id,
            joint_names=tuple(state.name),
            step_period=1 / rig.profile.control_rate,
            anchor=state.position,
            absolute=self._script(report.progress),
            hardware_allowed=True,
        )

    def __call__(self) -> None:
        rig = self._rig
        if rig.report.wanted_since not in (0, self._served):
            self._served = rig.report.wanted_since
            self._pending = rig.time + nanoseconds(self.latency), self.chunk()
        if self._pending and rig.time >= self._pending[0]:
            rig.supervisor.add_chunk(self._pending[1], rig.now)
            self._pending = None
            rig.send()
