"""What the ROS graph shows of the drivers and of other nodes, and when that forbids motion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dreamzero_ros.robot.controllers import effort_problem, parameter_problem
from dreamzero_ros.robot.profile import Arm, Gripper
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.events import Code, Reason, first

GRIPPER_COMMAND = "control_msgs/action/GripperCommand"
PARALLEL_GRIPPER_COMMAND = "control_msgs/action/ParallelGripperCommand"
GRASP_TOLERANCE = "default_grasp_epsilon.outer"
"""Only the Franka Hand's driver has this parameter. It is in metres of width."""

_PARAMETERS_WITHIN = 3.0
"""A gripper's driver may have no parameter services, so its silence counts only for so long."""


class ListedController(NamedTuple):
    """A controller as its manager lists it. One that is inactive keeps its topics and action."""

    name: str
    state: str
    manager: str


def inactivity(controller: ListedController | None, code: Code) -> Reason | None:
    """One that no manager lists is no problem, because not every driver is ros2_control's."""
    if controller is None or controller.state == "active":
        return None
    name, state, manager = controller
    fix = f"run `ros2 control switch_controllers -c {manager} --activate {name}`"
    return Reason(code, f"{name} is {state}; {fix}", name)


@dataclass(frozen=True)
class ArmDriver:
    """An arm's controller, as it shows itself."""

    arm: Arm
    topic: str
    """The full name of the topic on which it is commanded."""
    listening: bool
    parameters: Mapping[str, Any] | None
    """None until it has told them."""
    listed: ListedController | None = None
    distribution: str = ""
    """The release of ROS, on which the meaning of its parameters depends."""
    must_report: bool = False
    """Whether its state is subscribed to. A forward controller has none."""
    alternatives: Sequence[str] = ()
    """Controllers of its kind that do listen, as a hint at the right `controller_name`."""
    other_commanders: Sequence[str] = ()
    """The other nodes that could publish to it, whether or not they do."""
    goal_clients: Sequence[str] | None = None
    """The clients of its action, while it runs a FollowJointTrajectory goal."""
    grippers: Sequence[str] = ()
    """The joints of the grippers that it commands too."""

    @property
    def name(self) -> str:
        return str(self.arm.controller_name)

    def outage(self) -> Reason | None:
        """Why a command would have no effect at all."""
        if self.listening:
            return inactivity(self.listed, "controller_unavailable")
        text = f"nothing listens on {self.topic}; start the controller, or correct controller_name"
        hint = f" (these listen: {listing(self.alternatives)})" if self.alternatives else ""
        return Reason("controller_unavailable", text + hint, self.name)

    def problem(self) -> Reason | None:
        """Why it would not do what it is told."""
        if outage := self.outage():
            return outage
        if self.parameters is None:
            text = f"{self.name} has not told its parameters; try again, or correct controller_name"
            return Reason("controller_unavailable", text, self.name)
        text = parameter_problem(self.arm, self.parameters, self.distribution, self.grippers)
        return Reason("controller_parameters", text, self.name) if text else None

    def silence(self) -> Reason:
        """What to say if its state has not been heard."""
        text = f"{self.name} does not report its state; is it active?"
        return Reason("controller_unavailable", text, self.name)

    def foreign_goal(self) -> Reason | None:
        if self.goal_clients is None:
            return None
        text = (
            f"{self.name} is running a FollowJointTrajectory goal (its clients: "
            f"{listing(self.goal_clients)}); wait for it, or cancel it"
        )
        return Reason("foreign_goal", text, self.name)


@dataclass(frozen=True)
class GripperDriver:
    """A gripper's driver, as it shows itself. One behind a topic has no `servers`."""

    gripper: Gripper
    listening: bool
    listed: ListedController | None = None
    servers: Sequence[tuple[str, str]] = ()
    """The node and the type of each that serves its action."""
    parameters: Mapping[str, Any] | None = None
    connected_for: float = 0.0
    """The seconds since its server was found."""

    def outage(self) -> Reason | None:
        """Why a command would have no effect at all."""
        name = self.gripper.name
        if self.servers and action_type(self.servers) is None:
            servers = listing(f"{kind} by {node}" for node, kind in self.servers)
            text = (
                f"{name} is served as {servers}; it needs one server, of GripperCommand or "
                "ParallelGripperCommand"
            )
            return self._reason("gripper_unavailable", text)
        # A gripper controller makes its action only when it is first activated.
        inactive = inactivity(self.listed, "gripper_unavailable")
        if inactive or self.listening:
            return inactive
        text = f"nothing listens on {name}; start the gripper's driver"
        return self._reason("gripper_unavailable", text)

    def problem(self) -> Reason | None:
        """Why it would not grip as the profile says."""
        gripper = self.gripper
        if outage := self.outage():
            return outage
        if self.parameters is None:
            awaited = self.servers and self.connected_for < _PARAMETERS_WITHIN
            text = f"the driver of {gripper.name} has not told its parameters; try again"
            return self._reason("gripper_unavailable", text) if awaited else None
        tolerance = self.parameters[GRASP_TOLERANCE]
        if tolerance is not None and tolerance < 2 * abs(gripper.widest - gripper.closed):
            text = (
                f"the Franka Hand would let go of anything over {tolerance:g} m thick; set "
                f"{GRASP_TOLERANCE} to 0.08 in franka_gripper_node.yaml, and restart its driver"
            )
        else:
            parallel = action_type(self.servers) == PARALLEL_GRIPPER_COMMAND
            text = effort_problem(gripper, self.parameters, parallel)
        return self._reason("gripper_parameters", text) if text else None

    def _reason(self, code: Code, text: str) -> Reason:
        return Reason(code, text, self.gripper.joint)


def action_type(servers: Sequence[tuple[str, str]]) -> str | None:
    """The type of a gripper's action, if it has one server and we can command that."""
    kind = servers[0][1] if len(servers) == 1 else None
    return kind if kind in (GRIPPER_COMMAND, PARALLEL_GRIPPER_COMMAND) else None


@dataclass(frozen=True)
class Graph:
    """All that the motion node sees around it, apart from the messages that it is given."""

    arms: Sequence[ArmDriver] = ()
    grippers: Sequence[GripperDriver] = ()
    has_clock: bool = True
    """False with simulated time that nothing publishes."""
    motion_nodes: Sequence[str] = ()
    """The names of all motion nodes, while a second one is heard."""
    policy_nodes: Sequence[str] = ()
    lease_problem: str = ""
    """Why this node still has settings whose lease has lapsed."""

    def foreign_goal(self) -> Reason | None:
        return first(arm.foreign_goal() for arm in self.arms)

    def fault(self) -> Reason | None:
        """Why an armed robot must stop."""
        return self._conflict() or first(driver.outage() for driver in self._drivers)

    def refusal(self) -> Reason | None:
        """Why the robot must not be armed."""
        problems = (driver.problem() for driver in self._drivers)
        return self._conflict() or self.foreign_goal() or first(problems)

    def with_culprits(self, reason: Reason) -> Reason:
        """Add to a reason which nodes may have caused it."""
        if reason.code == "second_policy_node":
            text = f"{reason} (they are {listing(self.policy_nodes)})"
            return Reason(reason.code, text, *self.policy_nodes)
        for arm in self.arms:
            if reason.code == "foreign_command" and arm.name in reason.subjects:
                others = arm.other_commanders
                hint = f" ({listing(others)} can publish to the arm's controller)" if others else ""
                return reason.saying(reason.text + hint)
        return reason

    @property
    def _drivers(self) -> list[ArmDriver | GripperDriver]:
        return [*self.arms, *self.grippers]

    def _conflict(self) -> Reason | None:
        if self.motion_nodes:
            text = (
                f"two motion nodes are running ({listing(self.motion_nodes)}); stop one, or give "
                "each robot a namespace"
            )
            return Reason("second_motion_node", text, *self.motion_nodes)
        return Reason("lease", self.lease_problem) if self.lease_problem else None
