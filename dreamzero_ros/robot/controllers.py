"""How ros2_control's controllers must be set up to follow our commands."""

from collections.abc import Mapping
from typing import Any

from dreamzero_ros.robot.profile import Arm
from dreamzero_ros.schema.errors import listing

PARAMETERS = (
    "joints",
    "interface_name",
    "interpolate_from_desired_state",
    "open_loop_control",
    "interpolation_method",
    "allow_trajectory_replacement",
)
"""The parameters that are read from an arm's controller before arming."""


def parameter_problem(arm: Arm, parameters: Mapping[str, Any], distribution: str) -> str:
    """Say what is wrong with a controller's `PARAMETERS` on a ROS `distribution`, or return ""."""
    name = arm.controller_name
    joints = parameters["joints"] or []
    streamed = arm.output == "positions"
    # A forward controller's commands have no names, so there the order counts.
    arrange = list if streamed else sorted
    if arrange(joints) != arrange(arm.joints):
        ours = listing(arm.joints)
        return f"{name} has the joints {listing(joints)}; make them the profile's: {ours}"
    if streamed:
        interface = parameters["interface_name"] or "position"
        if interface == "position":
            return ""
        return f"{name} would take positions as {interface}; name a position controller"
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


def _desired_state_switches(distribution: str) -> tuple[str, ...]:
    """The parameters with which this release starts a trajectory from its last setpoint.

    A controller reports every name in its parameter file, also one that its release ignores.
    """
    if distribution == "humble":
        return ("open_loop_control",)
    if distribution in ("iron", "jazzy", ""):
        return ("interpolate_from_desired_state", "open_loop_control")
    return ("interpolate_from_desired_state",)
