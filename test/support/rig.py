"""The motion logic and a simulated arm, in simulated time and without ROS."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_typestore

from dreamzero_ros.motion.controller.link import columns_of
from dreamzero_ros.motion.controller.state import ControllerState
from dreamzero_ros.motion.graph import Graph
from dreamzero_ros.motion.limits import STEP
from dreamzero_ros.motion.supervisor import Supervisor
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.trajectory.timeline import Points
from dreamzero_ros.robot.profile import Gripper, Profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.events import Event, Reason
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import JointChunk, MotionReport, PolicyReport
from dreamzero_ros.schema.time import SECOND, nanoseconds
from dreamzero_ros.sim.arm import Rejected, SimulatedArm

TICK = SECOND // 100
START = 1_700_000_000 * SECOND
TYPES = get_typestore(Stores.ROS2_JAZZY).types
RELEASES = ("jazzy", "ur_jazzy", "ur_zero", "humble", "early")
"""The kinds of `controller_state`. Each controller obeys `scale_speed`, whatever it reports.

`jazzy` has the true factor. UR's own controller has 1 there (`ur_jazzy`), or with ros2_controllers
up to 4.38 has 0 (`ur_zero`). `humble` has neither a factor nor the scaled time, and `early` does
not even say which trajectory it follows.
"""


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


class Immediately(Executor):
    """Does the background's work on the spot, so that it takes no simulated time."""

    def submit(self, work):
        future = Future()
        try:
            future.set_result(work())
        except DreamZeroError as error:
            future.set_exception(error)
        return future


class SimulatedGripper:
    """It moves at a constant speed, as far as an object between its fingers lets it."""

    def __init__(self, gripper: Gripper) -> None:
        self.gripper = gripper
        self.position = self.goal = gripper.open
        self.stroke_time = 0.0
        self.active = True
        self.stalls_at: float | None = None

    def advance(self) -> None:
        stroke = abs(self.gripper.closed - self.gripper.open)
        most = stroke * TICK / SECOND / self.stroke_time if self.stroke_time else stroke
        self.position += np.clip(self.goal - self.position, -most, most) * self.active
        if self.stalls_at is not None:
            self.position = np.clip(self.position, *sorted([self.gripper.open, self.stalls_at]))


class Rig:
    """Each `tick` is 10 ms. Trajectories reach the controllers one tick after they are made,
    and streamed positions at once.

    The attributes in the last block of `__init__` are the ways in which a real cell goes wrong.
    """

    def __init__(
        self,
        profile: Profile,
        position: Any,
        settings: ExecutionOptions,
        urdf: str = "",
        background: Any = None,
    ) -> None:
        self.profile = profile
        self.time = START
        self.urdf = urdf
        self.notices: list[str] = []
        self.events: list[Event] = []
        self.graph = Graph()
        self.supervisor = Supervisor(
            profile, settings, lambda: self.graph, self.notices.append, background or Immediately()
        )
        self.supervisor.active = True
        self.supervisor.describe(urdf)
        self.arms = {
            name: SimulatedArm(
                list(profile.driven_joints)[part],
                np.array(position)[part],
                START,
                profile.controller or "stiff",
            )
            for name, part in columns_of(profile).items()
        }
        self.arm = next(iter(self.arms.values()))
        self.hands = {gripper.joint: SimulatedGripper(gripper) for gripper in profile.grippers}
        self.grips: list[tuple[int, float]] = []
        """The time and the position of each command that a gripper got."""
        self.references: list[np.ndarray] = []
        """For each tick, the controllers' setpoints at 1 kHz, as 10 samples × joints."""
        self.rejections: list[str] = []
        self.task: PolicyReport | None = PolicyReport(1, 1, "a task")
        """The policy node's heartbeat. With None, that node is silent."""
        self.inputs: list[Callable[[], None]] = []
        """Each gives the motion logic further messages, on every tick."""
        self._streamed = profile.driven_arms[0].output == "positions"
        self._in_transit: deque[tuple[int, str, Points | np.ndarray]] = deque()
        self._coming_back: deque[tuple[int, Any, dict[str, ControllerState]]] = deque()

        self.undriven: dict[str, float] = {}
        """The reported positions of joints that the profile does not drive."""
        self.clock_error = 0
        """How far the motion node's and the drivers' clock is off. Controllers keep true time."""
        self.joints_silent = self.frozen = False
        self.lie: Callable[[np.ndarray], np.ndarray] = lambda position: position
        """Turns the true joint positions into those that the driver reports."""
        self.commands_lost = self.feedback_lost = False
        self.command_delay = TICK
        """These three also act on streamed positions, which take one tick less."""
        self.deaf: set[str] = set()
        """The controllers that get no trajectories, while the others do."""
        self.inactive: set[str] = set()
        """The controllers that are deactivated. They stop dead, and neither listen nor report."""
        self._were_inactive: set[str] = set()
        self.feedback_delay = 0
        self.release: str | None = "jazzy"
        """What the controllers report: one of `RELEASES`, or with None nothing."""
        self.state_period = TICK
        """The time between two states of a controller, in whole ticks."""
        self.stamp_jitter: Callable[[], int] = lambda: 0
        """Gives the nanoseconds by which the next state's stamp is after its cycle's time."""

    @property
    def grippers(self) -> dict[str, float]:
        return {name: hand.position for name, hand in self.hands.items()}

    @property
    def position(self) -> np.ndarray:
        return np.concatenate([arm.position for arm in self.arms.values()])

    @property
    def now(self) -> Now:
        return Now(self.time + self.clock_error, self.time)

    @property
    def report(self) -> MotionReport:
        return self.supervisor.report(self.now)

    def reasons(self, kind: str) -> list[Reason]:
        """The reasons of all events of one kind so far."""
        self.events += self.supervisor.take_events()
        return [event.reason for event in self.events if event.kind == kind]

    def joint_state(self) -> Any:
        names = [*self.profile.driven_joints, *self.hands]
        return joint_state(self.now.ros, names, [*self.lie(self.position), *self.grippers.values()])

    def joint_states(self) -> Any:
        """The same with the undriven joints, as the driver publishes it."""
        ours = self.joint_state()
        names = [*ours.name, *self.undriven]
        return joint_state(self.now.ros, names, [*ours.position, *self.undriven.values()])

    def controller_state(self, arm: SimulatedArm) -> ControllerState:
        reference = dict(zip(arm.names, arm.setpoint(self.time).tolist(), strict=True))
        jitter = self.stamp_jitter()
        stamp = self.time + jitter
        if self.release == "early" or arm.trajectory_stamp == self.time:  # No time has elapsed.
            return ControllerState(stamp, reference)
        if self.release == "humble":
            return ControllerState(stamp, reference, arm.trajectory_stamp + jitter)
        factor = {"jazzy": arm.speed_scaling, "ur_jazzy": 1.0, "ur_zero": 0.0}[str(self.release)]
        time = arm.trajectory_time(self.time)
        return ControllerState(stamp, reference, arm.trajectory_stamp, time, factor)

    def tick(self) -> None:
        """Advance the cell by 10 ms, deliver what is due, and run the motion logic once."""
        times = self.time + np.arange(10) * (TICK // 10)
        self.references.append(np.hstack([arm.setpoint(times) for arm in self.arms.values()]))
        self.time += TICK
        for arm in self.arms.values():
            arm.advance(self.time)
        for hand in self.hands.values():
            hand.advance()
        for name in self.inactive | self._were_inactive:  # Once active, it holds where it is.
            self.arms[name].hold(self.arms[name].setpoint(self.time), self.time)
        self._deliver_due()
        self._were_inactive = set(self.inactive)
        self._feed_back()
        if self.task:
            self.supervisor.add_policy(self.task, self.now)
        for deliver in self.inputs:
            deliver()
        if not self.frozen:
            self.send()

    def send(self) -> None:
        """Run the motion logic now, and put its commands on their way."""
        commands = self.supervisor.tick(self.now)
        self.events += self.supervisor.take_events()
        if not self.commands_lost:
            for name, points in commands.trajectories.items():
                if name not in self.deaf:
                    self._in_transit.append((self.time + self.command_delay, name, points))
        if commands.positions is not None and not self.commands_lost:
            due = self.time + self.command_delay - TICK
            for name, part in columns_of(self.profile).items():
                self._in_transit.append((due, name, commands.positions[part]))
            self._deliver_due()
        for gripper in self.profile.grippers if not self.commands_lost else ():
            is_sent = gripper.name in commands.trajectories or commands.positions is not None
            if is_sent and gripper.joint in commands.fingers:
                self.hands[gripper.joint].goal = commands.fingers[gripper.joint]
        for gripper, position in commands.grips:
            if gripper.joint not in commands.fingers:
                self.hands[gripper.joint].goal = position
            self.grips.append((self.time, position))

    def _deliver_due(self) -> None:
        while self._in_transit and self._in_transit[0][0] <= self.time:
            _, name, command = self._in_transit.popleft()
            if name in self.inactive | self._were_inactive:
                continue
            if isinstance(command, Points):
                self._deliver(self.arms[name], command)
            else:
                self.arms[name].hold(command, self.time)

    def _deliver(self, arm: SimulatedArm, points: Points) -> None:
        offsets = STEP * np.arange(len(points.positions))
        try:
            arm.receive(
                arm.names, points.start, offsets, points.positions, points.velocities, self.time
            )
        except Rejected as error:
            self.rejections.append(str(error))

    def _feed_back(self) -> None:
        if not self.feedback_lost:
            due = self.release and not self._streamed and self.time % self.state_period == 0
            reporting = [name for name in self.arms if due and name not in self.inactive]
            states = {name: self.controller_state(self.arms[name]) for name in reporting}
            joints = None if self.joints_silent else self.joint_states()
            self._coming_back.append((self.time + self.feedback_delay, joints, states))
        watchdog = self.supervisor.watchdog
        while self._coming_back and self._coming_back[0][0] <= self.time:
            _, joints, states = self._coming_back.popleft()
            if joints:
                watchdog.add_joints(self.profile.joint_state_topics[0], joints, self.now)
            for name, state in states.items():
                watchdog.add_controller(name, state, self.now)

    def run(self, seconds: float, each_tick: Callable[[], object] = lambda: None) -> None:
        for _ in range(nanoseconds(seconds) // TICK):
            self.tick()
            each_tick()

    def freeze(self, seconds: float) -> None:
        """Let time pass in which the motion node does not run, and the controllers carry on."""
        self.frozen = True
        self.run(seconds)
        self.frozen = False

    def start(self) -> "Rig":
        """Let the first inputs arrive, and arm."""
        self.run(0.05)
        self.supervisor.arm(self.now)
        self.tick()
        return self


class ScriptedPolicy:
    """Answers each request after a latency, with the rows that `script` gives for a progress."""

    def __init__(self, rig: Rig, script: Callable[[float], np.ndarray], latency: float) -> None:
        self._rig = rig
        self._script = script
        self.latency = latency
        self._served = 0
        self.sequence = 0
        self._pending: tuple[int, JointChunk] | None = None

    def chunk(self) -> JointChunk:
        """Make the next chunk from an observation at this moment."""
        rig = self._rig
        report = self._rig.report
        state = rig.joint_state()
        self.sequence += 1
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
        """Observe if a chunk is wanted, and deliver one that is due. Call it on every tick."""
        rig = self._rig
        if rig.report.wanted_since not in (0, self._served):
            self._served = rig.report.wanted_since
            self._pending = rig.time + nanoseconds(self.latency), self.chunk()
        if self._pending and rig.time >= self._pending[0]:
            rig.supervisor.add_chunk(self._pending[1], rig.now)
            self._pending = None
            rig.send()
