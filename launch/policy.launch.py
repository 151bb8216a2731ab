"""The policy node, and on request the motion node and RViz."""

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.substitutions import PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from launch import LaunchContext, LaunchDescription

# An empty argument leaves the parameter to the parameter file, or to the node's default.
POLICY = {
    "checkpoint": (str, "A folder or a Hugging Face id; for DROID, the released one"),
    "revision": (str, "A branch, tag or commit of a Hugging Face checkpoint"),
    "server": (str, "ws://HOST:PORT of a server, in place of a checkpoint"),
    "token_file": (str, "A file that holds the server's token"),
    "record": (str, "A folder in which to record the model's calls and the motion"),
    "device": (str, "auto, cpu, cuda, cuda:N, or two GPUs as in cuda:0,cuda:1"),
    "quality": (str, "lossless, high, fast, or realtime for the fastest plan on this GPU"),
    "guidance": (float, "Of the video; 1 turns it off"),
    "guided_steps": (int, "Guide only so many steps, the first ones"),
    "noise_source": (str, "portable, or reference for the noise that NVIDIA's code draws"),
    "memory": (str, "auto, resident, or savings such as offload+int8+cache8"),
    "compile": (str, "auto, none, blocks or graphs"),
    "attention": (str, "auto, flash, cudnn, efficient, math or sage"),
}
MOTION = {
    "mode": (str, "stop_and_go or continuous"),
    "speed_scale": (float, "0.05 to 1"),
    "simulated": (bool, "Whether a test or demo checkpoint may move this robot"),
}
BOTH = {
    "robot": (str, "A shipped profile's name (droid by default), or a YAML file"),
    "use_sim_time": (bool, "Follow /clock"),
    "autostart": (bool, "false leaves the lifecycle transitions to you"),
}


def nodes(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    if given["execute"] == "false" and (unused := [name for name in MOTION if given[name]]):
        raise ValueError(f"{', '.join(unused)} can take effect only with execute:=true")
    if given["fixed_frame"] and given["rviz"] == "false":
        raise ValueError("fixed_frame can take effect only with rviz:=true")

    def node(command: str, arguments: dict[str, tuple[type, str]], **options: object) -> Node:
        values = {}
        for name, (kind, _) in (arguments | BOTH).items():
            if text := given[name]:
                value = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
                values[name] = ParameterValue(value, value_type=kind)
        return Node(
            package="dreamzero_ros",
            executable="dreamzero",
            exec_name=command.replace("-", "_"),
            arguments=[command],
            namespace=given["namespace"] or None,
            parameters=[*filter(None, [given["params_file"], values])],
            output="screen",
            **options,
        )

    # Without a policy the motion node only brakes, which it also does on being shut down.
    started = [node("policy-node", POLICY, on_exit=Shutdown(reason="the policy node ended"))]
    if given["execute"] == "true":
        started.append(node("motion-node", MOTION))
    if given["rviz"] == "true":
        view = PathJoinSubstitution([FindPackageShare("dreamzero_ros"), "config", "dreamzero.rviz"])
        clock = {"use_sim_time": given["use_sim_time"].lower() == "true"}
        options = {"namespace": given["namespace"] or None, "parameters": [clock]}
        arguments = ["-d", view, "-f", given["fixed_frame"] or "base"]
        started.append(Node(package="rviz2", executable="rviz2", arguments=arguments, **options))
    return started


def generate_launch_description() -> LaunchDescription:
    def argument(name: str, description: str, switch: bool = False) -> DeclareLaunchArgument:
        choices = {"default_value": "false", "choices": ["true", "false"]}
        options = choices if switch else {"default_value": ""}
        return DeclareLaunchArgument(name, description=description, **options)

    truths = ["", "true", "false", "True", "False"]
    parameters = [
        DeclareLaunchArgument(
            name, default_value="", description=text, choices=truths if kind is bool else None
        )
        for name, (kind, text) in (POLICY | BOTH | MOTION).items()
    ]
    return LaunchDescription(
        [
            *parameters,
            argument("namespace", "Moves every topic, service and node"),
            argument("params_file", "A ROS parameter file for both nodes"),
            argument("execute", "Also start the motion node, disarmed", switch=True),
            argument("rviz", "Also start RViz", switch=True),
            argument("fixed_frame", "The root link of the robot, for RViz; by default base"),
            OpaqueFunction(function=nodes),
        ]
    )
