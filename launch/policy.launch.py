"""The policy node, and on request the motion node and RViz."""

import sys
from pathlib import Path

from ament_index_python import get_packages_with_prefixes
from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction, Shutdown
from launch.logging import get_logger
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare
from launch_ros.utilities import prefix_namespace

from dreamzero_ros.utils import launching
from launch import LaunchContext, LaunchDescription


def check_names(context: LaunchContext) -> None:
    if launching.is_started_directly(Path(__file__), sys.argv):
        launching.refuse_unknown(context.launch_configurations, list(launching.ARGUMENTS))
    for warning in launching.near_misses(context.launch_configurations):
        get_logger("launch.user").warning(warning)


def nodes(context: LaunchContext) -> list[Node]:
    given = launching.read_arguments(context.launch_configurations)
    namespace = given.get("namespace")

    def node(command: str, **options: object) -> Node:
        values = {
            name: ParameterValue(value, value_type=type(value))
            for name, value in launching.node_parameters(command, given).items()
        }
        return Node(
            package="dreamzero_ros",
            executable="dreamzero",
            exec_name=command.replace("-", "_"),
            arguments=[command],
            namespace=namespace,
            parameters=[*filter(None, [given.get("params_file"), values])],
            output="screen",
            **options,
        )

    # Without a policy the motion node only brakes, which it also does on being shut down.
    ending = Shutdown(reason="the policy node ended")
    # Unloading torch on a busy computer takes longer than the 5 s that launch would allow.
    patience = LaunchConfiguration("sigterm_timeout", default="20")
    started = [node("policy-node", on_exit=ending, sigterm_timeout=patience)]
    if given.get("execute"):
        started.append(node("motion-node"))
    if given.get("rviz"):
        launching.check_rviz(get_packages_with_prefixes(), context.environment)
        view = PathJoinSubstitution([FindPackageShare("dreamzero_ros"), "config", "dreamzero.rviz"])
        pushed = context.launch_configurations.get("ros_namespace")
        own_frame = launching.fixed_frame(prefix_namespace(pushed, namespace) or "")
        rviz = Node(
            package="rviz2",
            executable="rviz2",
            arguments=["-d", view, "-f", given.get("fixed_frame", own_frame)],
            namespace=namespace,
            parameters=[{"use_sim_time": given.get("use_sim_time", False)}],
        )
        started.append(rviz)
    return started


def generate_launch_description() -> LaunchDescription:
    arguments = []
    for name, parameter in launching.ARGUMENTS.items():
        if_empty = f". If empty, {parameter.default}" if parameter.default != "" else ""
        arguments.append(
            DeclareLaunchArgument(name, default_value="", description=parameter.help + if_empty)
        )
    steps = [OpaqueFunction(function=check_names), OpaqueFunction(function=nodes)]
    # In a group, or our empty defaults would replace those of a file that is included after this.
    return LaunchDescription([GroupAction([*arguments, *steps])])
