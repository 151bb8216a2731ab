"""The two nodes as `dreamzero trials` uses them, through their public interfaces alone."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import rclpy
from action_msgs.msg import GoalStatus
from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.action import ActionClient
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String
from std_srvs.srv import Trigger

from dreamzero_ros.action import ExecuteInstruction
from dreamzero_ros.msg import ChunkInfo, ChunkReceipt, Event, MotionStatus, PolicyStatus
from dreamzero_ros.nodes.clients.calling import Caller, Heartbeat, ros_running
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.lease import LEASE_SECONDS
from dreamzero_ros.nodes.common.subscriptions import EVENTS_QOS, AdaptiveQosSubscription
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.fingerprints import NodeSetUp
from dreamzero_ros.schema.options import MOTION_SETTINGS, POLICY_SETTINGS
from dreamzero_ros.schema.parameters import Value
from dreamzero_ros.schema.reports import MotionState
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.schema.trial import TrialNotice
from dreamzero_ros.trials.plan import TimeLimits
from dreamzero_ros.trials.results import TrialOutcome

_SETTINGS = {names.POLICY_NODE: POLICY_SETTINGS, names.MOTION_NODE: MOTION_SETTINGS}
_MOST_CHUNKS = 100_000

# All of these are seconds.
_DISCOVERY = 30.0
_KEEP_ALIVE_EVERY = 0.05
_RENEW_EVERY = LEASE_SECONDS / 10
_ARMING = 2.0
"""How long a refusal to arm is waited out. After that, nobody expects the arm to move."""
_SETTLING = 10.0
"""How long the policy node may take to end a task, or to lose a problem."""


class RosRobot:
    """Arms the robot, and keeps it alive only while this process runs. It is a trial's `Robot`."""

    def __init__(self, caller: Caller, arming_seconds: float) -> None:
        node = caller.node
        self._caller = caller
        self._arming_seconds = arming_seconds
        self._policy = Heartbeat(node, PolicyStatus, names.POLICY_STATUS, "the policy node")
        self._motion = Heartbeat(node, MotionStatus, names.MOTION_STATUS, "the motion node")
        self._receipts = deque[ChunkReceipt](maxlen=_MOST_CHUNKS)
        node.create_subscription(ChunkReceipt, names.CHUNK_RECEIPT, self._on_receipt, 10)
        self._infos = deque[ChunkInfo](maxlen=_MOST_CHUNKS)
        node.create_subscription(ChunkInfo, names.CHUNK_INFO, self._on_info, 10)
        self._verdicts = deque[str](maxlen=100)
        self._judge = AdaptiveQosSubscription(node, String, names.VERDICT, self._on_verdict, 10)
        self._arrival = Event()
        """The motion node's last word of an arm that has come home."""
        self._takeovers = deque[int](maxlen=_MOST_CHUNKS)
        """The stamp of each."""
        self._began = 0
        node.create_subscription(Event, names.EVENTS, self._on_event, EVENTS_QOS)
        latched = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._notices = node.create_publisher(String, names.TRIAL, latched)
        self._triggers = {
            name: node.create_client(Trigger, name)
            for name in (
                names.ARM,
                names.STOP,
                names.HOME,
                names.RELEASE_AND_HOME,
                names.KEEP_ALIVE,
            )
        }
        self._goals = ActionClient(node, ExecuteInstruction, names.EXECUTE_INSTRUCTION)
        self._leases = {
            name: node.create_client(SetParametersAtomically, f"{name}/{names.LEASE_SETTINGS}")
            for name in _SETTINGS
        }
        self._renewals = {
            name: node.create_client(Trigger, f"{name}/{names.RENEW_LEASE}") for name in _SETTINGS
        }
        self._applied: Mapping[str, Value] = {}
        # These come last, so that a node which answers them knows of all the others.
        self._getters = {
            name: node.create_client(GetParameters, f"{name}/get_parameters") for name in _SETTINGS
        }

    def connect(self) -> None:
        """Wait for both nodes, and for as long as the model takes to load."""

        def absent() -> list[str]:
            return [name for name, client in self._getters.items() if not client.service_is_ready()]

        self._caller.wait(lambda: not absent(), _DISCOVERY)
        self._caller.wait(lambda: absent() or (self._policy.count and self._motion.count))
        if missing := absent():
            raise DreamZeroError(
                f"there is no node {self._caller.node.resolve_topic_name(missing[0])}; launch with "
                "execute:=true, and check --namespace and ROS_DOMAIN_ID"
            )
        for name, client in self._renewals.items():
            if not self._caller.wait(client.service_is_ready, _DISCOVERY):
                raise DreamZeroError(f"the node {name} is of another release; update both alike")

    def idle(self) -> None:
        self._caller.spin()

    @contextmanager
    def renewing_leases(self) -> Iterator[None]:
        """If this process dies, the nodes go back to their own settings."""
        with ExitStack() as stack:
            for client in self._renewals.values():
                stack.enter_context(self._caller.repeating(client, Trigger.Request(), _RENEW_EVERY))
            yield

    def parameters(self) -> dict[str, Value]:
        policy, motion = self._set_ups()
        return policy.own | motion.own

    def fingerprints(self) -> dict[str, str]:
        policy, motion = self._set_ups()
        if policy.leased | motion.leased != self._applied:
            raise DreamZeroError("a node has lost its settings, after a restart or a suspension")
        own = {f"motion node's {name}": value for name, value in motion.fingerprints.items()}
        return policy.fingerprints | own

    def apply(self, settings: Mapping[str, Value]) -> None:
        policy = self._policy
        if not self._caller.wait(lambda: not policy.newest.instruction, _SETTLING):
            raise DreamZeroError("the policy has an instruction; publish an empty one")
        episode_id = policy.newest.episode_id
        self._set(settings)
        # The node begins a new episode for new settings, so a status of that one knows of them.
        self._wait_for_fresh(policy)
        self._caller.wait(lambda: policy.newest.episode_id != episode_id, _SETTLING)
        while "applying_settings" in self._policy_problems():
            self._caller.wait(lambda: False, _RENEW_EVERY / 10)
        if not self._caller.wait(lambda: not policy.newest.problem, _SETTLING):
            raise DreamZeroError(f"the policy node reports: {policy.newest.problem}")

    def release(self) -> None:
        with self._caller.undisturbed():
            self._caller.wait(lambda: not self._policy.newest.instruction, _SETTLING)
            self._set({})

    def announce(self, notice: TrialNotice) -> None:
        self._judge.refresh()
        self._notices.publish(String(data=notice.model_dump_json()))

    def recording_problem(self) -> str:
        return self._policy_problems().get("recording_ended", "")

    def has_judge(self) -> bool:
        node = self._caller.node
        topic = node.resolve_topic_name(names.VERDICT)
        return self._caller.wait(lambda: node.count_publishers(topic), _SETTLING)

    def take_verdicts(self) -> list[str]:
        texts = list(self._verdicts)
        self._verdicts.clear()
        return texts

    def takeovers(self) -> int:
        return sum(stamp >= self._began for stamp in self._takeovers)

    def go_home(self, stop_for: Callable[[], str], release: bool = False) -> bool:
        service = names.RELEASE_AND_HOME if release else names.HOME
        with self._armed(stop_for):
            began = stamp_of(self._motion.newest.header.stamp)
            reply = self._triggers[service].call_async(Trigger.Request())
            while not reply.done():
                self._motion.check()
                if reason := stop_for():
                    raise DreamZeroError(f"the way home was stopped by {reason}")
                self._caller.spin()
        if not reply.result().success:
            raise DreamZeroError(f"the arm did not get home: {reply.result().message}")
        if not self._caller.wait(lambda: stamp_of(self._arrival.header.stamp) >= began, _SETTLING):
            raise DreamZeroError(f"the motion node is not heard on {names.EVENTS}")
        return bool(self._arrival.code == "left_closed")

    def perform(
        self,
        instruction: str,
        limits: TimeLimits,
        on_start: Callable[[int], None],
        stop_for: Callable[[], str],
    ) -> TrialOutcome:
        outcome = TrialOutcome()
        goal = ExecuteInstruction.Goal(instruction=instruction, time_limit=float(limits.total))
        self._takeovers.clear()
        self._began = stamp_of(self._motion.newest.header.stamp)
        with self._armed(stop_for):
            self._receipts.clear()
            self._infos.clear()
            began = stamp_of(self._motion.newest.header.stamp)
            running = _Goal(self._goals, goal)
            moved = 0.0
            while not (ended_by := stop_for() or self._ending(running, moved >= limits.motion)):
                before = self._motion.last
                self._caller.spin()
                moved += _seconds_of_motion(before, self._motion.last)
                self._follow(outcome, instruction, on_start)
            outcome.ended_by = ended_by
            outcome.seconds = (stamp_of(self._motion.last.header.stamp) - began) / SECOND
            outcome.motion_seconds = round(moved, 3)
        outcome.latencies = [round(receipt.latency, 4) for receipt in self._receipts]
        outcome.image_ages = [round(info.image_age, 4) for info in self._infos]
        outcome.model_plan = self._infos[-1].plan if self._infos else ""
        with self._caller.undisturbed():
            outcome.fault = self._fault()
        outcome.takeovers = self.takeovers()
        if outcome.fault:
            outcome.ended_by = f"a fault: {outcome.fault}"
        return outcome

    def _on_receipt(self, receipt: ChunkReceipt) -> None:
        self._receipts.append(receipt)

    def _on_info(self, info: ChunkInfo) -> None:
        self._infos.append(info)

    def _on_event(self, event: Event) -> None:
        if event.code in ("at_home", "left_closed"):
            self._arrival = event
        elif event.code == "taken_over":
            self._takeovers.append(stamp_of(event.header.stamp))

    def _on_verdict(self, message: String) -> None:
        self._verdicts.append(message.data)

    def _follow(
        self, outcome: TrialOutcome, instruction: str, on_start: Callable[[int], None]
    ) -> None:
        policy = self._policy.last
        if not outcome.episode_id and policy.instruction == instruction:
            outcome.episode_id = policy.episode_id
            on_start(policy.episode_id)
        outcome.executed |= self._motion.last.state == MotionStatus.MOVING

    def _ending(self, goal: "_Goal", has_moved_enough: bool) -> str:
        """What has ended the run, or ""."""
        motion = self._motion.last
        if self._motion.silence():
            return "the motion node's silence"
        if not MotionState(motion.state).armed:
            return f"a stop: {motion.reason}"
        return "the motion limit" if has_moved_enough else goal.ending()

    def _fault(self) -> str:
        try:
            self._wait_for_fresh(self._motion)
        except DreamZeroError as silence:
            return str(silence)
        motion = self._motion.last
        return motion.reason if motion.state == MotionStatus.FAULT else ""

    @contextmanager
    def _armed(self, stop_for: Callable[[], str]) -> Iterator[None]:
        """Arm, and stop again whatever happens. If this process dies, the motion node stops."""
        keep_alive = self._triggers[names.KEEP_ALIVE]
        with self._caller.repeating(keep_alive, Trigger.Request(), _KEEP_ALIVE_EVERY):
            try:
                self._caller.call(keep_alive, Trigger.Request())
                self._arm(stop_for)
                yield
            finally:
                # If that gets no answer, keep_alive's silence stops the arm.
                with self._caller.undisturbed(), suppress(DreamZeroError):
                    self._caller.call(self._triggers[names.STOP], Trigger.Request())

    def _arm(self, stop_for: Callable[[], str]) -> None:
        deadline = time.monotonic() + self._arming_seconds
        while True:
            if self._policy.newest.instruction:
                raise DreamZeroError("the policy has an instruction; publish an empty one")
            reply = self._caller.call(self._triggers[names.ARM], Trigger.Request())
            if reply.success:
                self._wait_for_fresh(self._motion)
                return
            if time.monotonic() > deadline or stop_for():
                raise DreamZeroError(f"the robot refused to arm: {reply.message}")
            self._caller.wait(lambda: False, 0.2)

    def _set_ups(self) -> list[NodeSetUp]:
        replies = [self._caller.call(c, Trigger.Request()) for c in self._renewals.values()]
        return [NodeSetUp.model_validate_json(reply.message) for reply in replies]

    def _policy_problems(self) -> dict[str, str]:
        return self._set_ups()[0].problems

    def _set(self, settings: Mapping[str, Value]) -> None:
        for name, client in self._leases.items():
            own = [Parameter(k, value=v) for k, v in settings.items() if k in _SETTINGS[name]]
            request = SetParametersAtomically.Request(
                parameters=[parameter.to_parameter_msg() for parameter in own]
            )
            result = self._caller.call(client, request).result
            if not result.successful:
                raise DreamZeroError(result.reason)
        self._applied = settings

    def _wait_for_fresh(self, heartbeat: Heartbeat) -> None:
        """Wait for a status that was made after now. The first to come may have been on its way."""
        count = heartbeat.count + 2
        while heartbeat.count < count:
            heartbeat.check()
            self._caller.spin()


def _seconds_of_motion(before: MotionStatus, after: MotionStatus) -> float:
    """For how long the policy moved the arm between two statuses. An operator's time is not its."""
    if before.state != MotionStatus.MOVING or not before.episode_id:
        return 0.0
    return max(stamp_of(after.header.stamp) - stamp_of(before.header.stamp), 0) / SECOND


class _Goal:
    """A goal on its way. It needs no canceling, because stopping the arm aborts it."""

    def __init__(self, client: ActionClient, goal: ExecuteInstruction.Goal) -> None:
        self._accepted = client.send_goal_async(goal)
        self._sent_at = time.monotonic()
        self._result: Any = None

    def ending(self) -> str:
        """Why the goal has ended, or ""."""
        if not self._accepted.done():
            overdue = time.monotonic() - self._sent_at > _SETTLING
            return "the policy node, which did not answer the goal" if overdue else ""
        handle = self._accepted.result()
        if not handle.accepted:
            return "the policy node, which rejected the goal"
        if self._result is None:
            self._result = handle.get_result_async()
        if not self._result.done():
            return ""
        ended = self._result.result()
        if ended.status == GoalStatus.STATUS_SUCCEEDED:
            return "the time limit"
        return f"the policy node: {ended.result.message}"


@contextmanager
def connected(
    arguments: Sequence[str], check: Callable[[], None], attended: bool
) -> Iterator[RosRobot]:
    """Connect to the nodes. `check` is called in every wait, and may raise to give up."""
    with ros_running(["dreamzero", *arguments]):
        caller = Caller(rclpy.create_node("dreamzero_trials"), check)
        robot = RosRobot(caller, _ARMING if attended else _SETTLING)
        robot.connect()
        with robot.renewing_leases():
            yield robot
