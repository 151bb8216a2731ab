"""The demo: the simulated arm, driven by the nodes of policy.launch.py, on this machine only."""

from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    IncludeLaunchDescription,
    SetEnvironmentVariable,
    Shutdown,
    UnsetEnvironmentVariable,
)
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from dreamzero_ros import demo
from dreamzero_ros.nodes.isolation import isolation
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    environment = [
        UnsetEnvironmentVariable(name) if value is None else SetEnvironmentVariable(name, value)
        for name, value in isolation().items()
    ]
    defaults = {"instruction": demo.INSTRUCTION, "seed": "0", "out": "demo.gif"}
    options = [[f"--{name}=", LaunchConfiguration(name)] for name in defaults]
    settings = {"checkpoint": str(demo.CHECKPOINT), "robot": "demo", "device": "cpu"}
    settings |= {"namespace": demo.NAMESPACE, "execute": "true", "simulated": "true"}
    return LaunchDescription(
        [
            *(DeclareLaunchArgument(name, default_value=value) for name, value in defaults.items()),
            *environment,
            IncludeLaunchDescription(
                str(Path(__file__).with_name("policy.launch.py")), launch_arguments=settings.items()
            ),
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
