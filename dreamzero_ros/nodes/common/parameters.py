"""Declaring the options of `schema.options` as ROS parameters."""

from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter as RosParameter

from dreamzero_ros.engine.tokens import check_pairing
from dreamzero_ros.nodes.common.rclpy_internals import parameter_overrides
from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.options import MotionNodeOptions, PolicyNodeOptions
from dreamzero_ros.schema.parameters import Parameter, parameters_of
from dreamzero_ros.utils.launching import OVERRIDE

_OF_EITHER_NODE = parameters_of(PolicyNodeOptions) | parameters_of(MotionNodeOptions)
_FROM_ROS = ("use_sim_time", "start_type_description_service", "qos_overrides.")


def declare(node: Node, parameters: dict[str, Parameter]) -> None:
    """Declare these parameters, let launch arguments win over files, and refuse unknown names."""
    given = parameter_overrides(node)
    prefixed = [name for name in given if name.startswith(OVERRIDE)]
    arguments = {name.removeprefix(OVERRIDE): given.pop(name).value for name in prefixed}
    if "server" in arguments:
        check_pairing({name: entry.value for name, entry in given.items()}, arguments)
    for name, value in arguments.items():
        given[name] = RosParameter(name, value=value)
        if node.has_parameter(name):  # rclpy has declared use_sim_time already.
            node.set_parameters([given[name]])
    # The other node's names are let through, because one file may address both as /**.
    if unknown := [n for n in given if n not in _OF_EITHER_NODE and not n.startswith(_FROM_ROS)]:
        raise DreamZeroError(
            f"unknown parameter {listing(unknown)}; valid: {listing(parameters, 30)}"
        )
    for name, parameter in parameters.items():
        default = parameter.default
        limits = parameter.range
        descriptor = ParameterDescriptor(description=parameter.help)
        if limits and isinstance(default, float):
            ends = {"from_value": float(limits[0]), "to_value": float(limits[1])}
            descriptor.floating_point_range = [FloatingPointRange(**ends)]
            if name in given and type(given[name].value) is int:  # Users write 1 for 1.0.
                given[name] = RosParameter(name, value=float(given[name].value))
        elif limits:
            descriptor.integer_range = [
                IntegerRange(from_value=limits[0], to_value=limits[1], step=1)
            ]
        try:
            node.declare_parameter(name, default, descriptor)
        except ParameterException as error:
            raise DreamZeroError(f"{error} ({parameter.help})") from error


def values(node: Node, parameters: dict[str, Parameter]) -> dict[str, Any]:
    """The present value of each of these parameters, and of `use_sim_time`."""
    return {name: node.get_parameter(name).value for name in (*parameters, "use_sim_time")}
