"""The demo: the simulated arm, driven by the nodes of policy.launch.py, on this machine only."""

import sys
from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    SetEnvironmentVariable,
    Shutdown,
    UnsetEnvironmentVariable,
)
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from dreamzero_ros import demo
from dreamzero_ros.nodes.common.isolation import isolation
from dreamzero_ros.utils import launching
from launch import LaunchContext, LaunchDescription


def generate_launch_description() -> LaunchDescription:
    environment = [
        UnsetEnvironmentVariable(name) if value is None else SetEnvironmentVariable(name, value)
        for name, value in isolation().items()
    ]
    defaults = {"instruction": demo.INSTRUCTION, "seed": "0", "out": "demo.gif"}
    options = [[f"--{name}=", LaunchConfiguration(name)] for name in defaults]
    settings = {"checkpoint": str(demo.CHECKPOINT), "robot": "demo", "device": "cpu"}
    settings |= {"namespace": demo.NAMESPACE, "execute": "true", "simulated": "true"}
    settings["seed"] = ""  # Ours places the blocks, and is not that of the model's noise.
    nodes = IncludeLaunchDescription(
        str(Path(__file__).with_name("policy.launch.py")), launch_arguments=settings.items()
    )

    def check_names(context: LaunchContext) -> None:
        if launching.is_started_directly(Path(__file__), sys.argv):
            known = [*defaults, *(name for name in launching.ARGUMENTS if name not in settings)]
            launching.refuse_unknown(context.launch_configurations, known)

    return LaunchDescription(
        [
            OpaqueFunction(function=check_names),
            *(DeclareLaunchArgument(name, default_value=value) for name, value in defaults.items()),
            *environment,
            GroupAction([nodes]),
            Node(
                package="dreamzero_ros",
                executable="dreamzero",
                exec_name="demo",
                arguments=["demo", "--launched", *options],
                output="screen",
                on_exit=Shutdown(reason="the demo ended"),
            ),
        ]
    )
