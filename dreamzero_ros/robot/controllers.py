"""How ros2_control's controllers must be set up to follow our commands."""

from collections.abc import Mapping, Sequence
from typing import Any

from dreamzero_ros.robot.profile import Arm, Gripper
from dreamzero_ros.schema.errors import listing

PARAMETERS = (
    "joints",
    "interface_name",
    "command_interfaces",
    "interpolate_from_desired_state",
    "open_loop_control",
    "interpolation_method",
    "allow_trajectory_replacement",
)
"""The parameters that are read from an arm's controller before arming."""


def gain_parameter(joint: str) -> str:
    """The parameter that holds a joint's proportional gain, in an arm's or a gripper's PID."""
    return f"gains.{joint}.p"


def parameter_problem(
    arm: Arm, parameters: Mapping[str, Any], distribution: str, grippers: Sequence[str] = ()
) -> str:
    """Say what is wrong with a controller's `PARAMETERS` and gains, or return "".

    `grippers` are the joints that it commands beside the arm's.
    """
    name = arm.controller_name
    joints = parameters["joints"] or []
    streamed = arm.output == "positions"
    # A forward controller's commands have no names, so there the order counts.
    arrange = list if streamed else sorted
    ours = [*arm.joints, *grippers]
    if arrange(joints) != arrange(ours):
        more = ", or give its gripper `output: arm_controller`" * (set(joints) > set(ours))
        fix = f"make them the profile's: {listing(ours)}{more}"
        return f"{name} has the joints {listing(joints)}; {fix}"
    if streamed:
        interface = parameters["interface_name"] or "position"
        if interface == "position":
            return ""
        return f"{name} would take positions as {interface}; name a position controller"
    by_velocity = list(parameters["command_interfaces"] or ()) == ["velocity"]
    if by_velocity and (problem := _feedback_problem(arm, parameters, distribution)):
        return problem
    switches = _desired_state_switches(distribution)
    if not any(parameters[switch] for switch in switches):
        return (
            f"{name} would restart each trajectory from the measured state; set "
            f"`{switches[0]}: true` in its parameter file, and load it again"
        )
    if parameters["interpolation_method"] == "none":
        return f"{name} would step from point to point; set `interpolation_method: splines`"
    if parameters["allow_trajectory_replacement"]:
        # Blending begins a trajectory at its arrival, and ours begin in the past.
        return (
            f"{name} would blend each trajectory into the last, which steps its reference back; "
            "set `allow_trajectory_replacement: false` for it"
        )
    return ""


def effort_parameters(gripper: Gripper) -> tuple[str, ...]:
    """The parameters that tell whether a gripper's controller passes `max_effort` on."""
    return "stall_timeout", "max_effort_interface", gain_parameter(gripper.joint)


def effort_problem(gripper: Gripper, parameters: Mapping[str, Any], parallel: bool) -> str:
    """Say so if a gripper's controller would ignore the profile's `max_effort`, or return "".

    `parallel` says that it serves ParallelGripperCommand.
    """
    # Only ros2_control's gripper controllers have a stall_timeout.
    if not gripper.max_effort or parameters["stall_timeout"] is None:
        return ""
    # Of those for GripperCommand, only the one that commands efforts has gains.
    if parameters["max_effort_interface" if parallel else gain_parameter(gripper.joint)]:
        return ""
    fix = "set its `max_effort_interface`, or " if parallel else ""
    return (
        f"the controller of {gripper.name} ignores max_effort, so {gripper.max_effort:g} would not "
        f"limit the grip; {fix}set the force in the gripper's driver (a Robotiq's is "
        "gripper_force_multiplier) and give the profile's gripper `max_effort: 0`"
    )


def _feedback_problem(arm: Arm, parameters: Mapping[str, Any], distribution: str) -> str:
    """Say why a controller that commands only velocities would run without its PID, or ""."""
    name = arm.controller_name
    if distribution == "humble":
        return (
            f"{name} commands only velocities, and on Humble it cannot both keep its PID and "
            "start a trajectory from its setpoint; set `command_interfaces: [position]`, or use "
            "Jazzy or later"
        )
    if parameters["open_loop_control"]:
        return (
            f"{name} commands only velocities, and `open_loop_control` turns its PID off; remove "
            "that, set `interpolate_from_desired_state: true`, and load it again"
        )
    if zero := [gain for gain in map(gain_parameter, arm.joints) if parameters.get(gain) == 0]:
        return (
            f"{name} commands only velocities, and would never correct a position; set "
            f"{listing(zero)} above 0"
        )
    return ""


def _desired_state_switches(distribution: str) -> tuple[str, ...]:
    """The parameters with which this release starts a trajectory from its last setpoint.

    A controller reports every name in its parameter file, also one that its release ignores.
    """
    if distribution == "humble":
        return ("open_loop_control",)
    if distribution in ("iron", "jazzy", ""):
        return ("interpolate_from_desired_state", "open_loop_control")
    return ("interpolate_from_desired_state",)
