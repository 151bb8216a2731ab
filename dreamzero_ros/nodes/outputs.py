"""The publishers and clients that command the controllers, and what must hold before arming."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from action_msgs.msg import GoalStatus
from rcl_interfaces.srv import GetParameters
from rclpy.action import ActionClient
from rclpy.duration import Duration
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import QoSProfile
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from dreamzero_ros.motion.execution import Commands
from dreamzero_ros.motion.gripper import GoalResult
from dreamzero_ros.nodes.managed import ManagedNode
from dreamzero_ros.nodes.messages import doubles, trajectory_message
from dreamzero_ros.robot.profile import Arm, Gripper
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.errors import listing

try:
    from control_msgs import action as control_actions
    from control_msgs.msg import JointTrajectoryControllerState as ControllerStateMessage
except ImportError:
    control_actions = ControllerStateMessage = None

NO_CONTROL_MSGS = "control_msgs is not installed; run `apt install ros-$ROS_DISTRO-control-msgs`"

_ASKED = ("joints", "interpolate_from_desired_state", "open_loop_control", "interpolation_method")
_ASK_EVERY, _ANSWER_LASTS = 0.5, 3.0
_LIFESPAN = Duration(seconds=0.1)
_OUTCOMES = {GoalStatus.STATUS_SUCCEEDED: "succeeded", GoalStatus.STATUS_CANCELED: "canceled"}


class ArmOutput:
    def __init__(
        self, node: ManagedNode, arm: Arm, columns: slice, use_sim_time: bool, stack: ExitStack
    ) -> None:
        self.name, self._joints, self._columns = str(arm.controller_name), list(arm.joints), columns
        self.streamed = arm.output == "positions"
        kind, topic = (
            (Float64MultiArray, "commands")
            if self.streamed
            else (JointTrajectory, "joint_trajectory")
        )
        self.topic = f"{self.name}/{topic}"
        # After a dropout DDS would send an old command again to a reliable subscriber.
        qos = QoSProfile(depth=1) if use_sim_time else QoSProfile(depth=1, lifespan=_LIFESPAN)
        self._publisher = node.publisher(kind, self.topic, stack, qos)
        self._client = node.create_client(GetParameters, f"{self.name}/get_parameters")
        stack.callback(node.destroy_client, self._client)
        self._settings: dict[str, Any] = {}
        self._answered = dict.fromkeys(_ASKED, -_ANSWER_LASTS)
        self._asking: list[Any] = []
        node.every(_ASK_EVERY, self._ask, stack)

    def message(self, commands: Commands) -> Any:
        if self.streamed and commands.positions is not None:
            return Float64MultiArray(data=doubles(commands.positions[self._columns]))
        if points := commands.trajectories.get(self.name):
            return trajectory_message(points, self._joints)
        return None

    def publish(self, message: Any) -> None:
        self._publisher.publish(message)

    def deafness(self) -> str:
        if self._publisher.get_subscription_count():
            return ""
        topic = self._publisher.topic_name
        return f"nothing listens on {topic}; start the controller, or correct controller_name"

    def problem(self) -> str:
        """Why the controller would not do what it is told."""
        settings = self._settings
        if deafness := self.deafness():
            return deafness
        if time.monotonic() - min(self._answered.values()) > _ANSWER_LASTS:
            return f"{self.name} has not told its parameters; try again, or correct controller_name"
        # A forward controller's commands have no names, so there the order counts.
        arrange = list if self.streamed else sorted
        if arrange(theirs := settings["joints"] or []) != arrange(self._joints):
            ours = listing(self._joints)
            return f"{self.name} has the joints {listing(theirs)}; make them the profile's: {ours}"
        if self.streamed:
            return ""
        if not (settings["interpolate_from_desired_state"] or settings["open_loop_control"]):
            return (
                f"{self.name} would restart each trajectory from the measured state; set "
                "`interpolate_from_desired_state: true` (Humble: `open_loop_control: true`) for it"
            )
        if settings["interpolation_method"] == "none":
            return (
                f"{self.name} would step from point to point; set `interpolation_method: splines`"
            )
        return ""

    def _ask(self) -> None:
        """One name a request, because one unknown name empties a whole reply."""
        for future in self._asking:
            if not future.done():
                self._client.remove_pending_request(future)
        ready = self._client.service_is_ready()
        self._asking = [
            self._client.call_async(GetParameters.Request(names=[n])) for n in _ASKED if ready
        ]
        for name, future in zip(_ASKED, self._asking, strict=False):
            future.add_done_callback(partial(self._note, name))

    def _note(self, name: str, future: Any) -> None:
        if reply := future.result():
            self._settings[name] = (
                parameter_value_to_python(reply.values[0]) if reply.values else None
            )
            self._answered[name] = time.monotonic()


class GripperOutput:
    """It never blocks on a gripper, which may take a second or never finish a grasp."""

    def __init__(
        self,
        node: ManagedNode,
        gripper: Gripper,
        on_result: Callable[[GoalResult], None],
        stack: ExitStack,
    ) -> None:
        """`on_result` hears of the newest goal alone, because a new goal ends the one before."""
        self._gripper, self._on_result = gripper, on_result
        self._goals = 0
        self._listens: Callable[[], object]
        if gripper.output == "topic":
            self._publisher = node.publisher(Float64MultiArray, str(gripper.name), stack, qos=1)
            self._listens = self._publisher.get_subscription_count
            return
        if control_actions is None:
            raise DreamZeroError(
                f"{gripper.joint} is commanded by an action, but {NO_CONTROL_MSGS}"
            )
        self._parallel = gripper.output == "parallel_gripper_action"
        self._kind = (
            control_actions.ParallelGripperCommand
            if self._parallel
            else control_actions.GripperCommand
        )
        self._client = ActionClient(node, self._kind, gripper.name)
        stack.callback(self._client.destroy)
        self._listens = self._client.server_is_ready

    def problem(self) -> str:
        return (
            ""
            if self._listens()
            else f"nothing listens on {self._gripper.name}; start the gripper's driver"
        )

    def send(self, position: float) -> None:
        gripper = self._gripper
        if gripper.output == "topic":
            self._publisher.publish(Float64MultiArray(data=[position]))
            return
        goal = self._kind.Goal()
        if self._parallel:
            effort = [gripper.max_effort] if gripper.max_effort else []
            goal.command = JointState(name=[gripper.joint], position=[position], effort=effort)
        else:
            goal.command.position, goal.command.max_effort = position, float(gripper.max_effort)
        self._goals += 1
        self._client.send_goal_async(goal).add_done_callback(partial(self._answered, self._goals))

    def forget_goals(self) -> None:
        """Those from before an arming say nothing about the motion after it."""
        self._goals += 1

    def _answered(self, number: int, future: Any) -> None:
        if (handle := future.result()).accepted:
            handle.get_result_async().add_done_callback(partial(self._ended, number))
        elif number == self._goals:
            self._on_result(GoalResult("rejected"))

    def _ended(self, number: int, future: Any) -> None:
        if number == self._goals:
            reply = future.result()
            self._on_result(
                GoalResult(_OUTCOMES.get(reply.status, "aborted"), reply.result.stalled)
            )
