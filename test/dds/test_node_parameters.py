"""A real node takes its parameters from files and launch arguments in the right order."""

import pytest
import yaml

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

import rclpy

from dreamzero_ros import DreamZeroError
from dreamzero_ros.nodes.common.parameters import declare, values
from dreamzero_ros.schema.options import MotionNodeOptions, PolicyNodeOptions
from dreamzero_ros.schema.parameters import parameters_of
from dreamzero_ros.utils import launching
from support.reference import ROOT

POLICY = parameters_of(PolicyNodeOptions)
MOTION = parameters_of(MotionNodeOptions)
PARAMETER_FILE = ROOT / "config" / "dreamzero.yaml"


def test_a_node_takes_the_shipped_file_and_an_argument_wins_over_any_section(tmp_path):
    given = launching.read_arguments(
        {"execute": "true", "speed_scale": "0.1", "guidance": "2", "use_sim_time": "true"}
    )
    own = {"speed_scale": 0.9, "guidance": 9.0, "use_sim_time": False, "robot": "fr3"}
    for command, table in (("policy-node", POLICY), ("motion-node", MOTION)):
        arguments = ["--ros-args", "--params-file", str(PARAMETER_FILE)]
        for key, content in (("/node", own), ("/**", launching.node_parameters(command, given))):
            file = tmp_path / f"{len(arguments)}.yaml"
            file.write_text(yaml.safe_dump({key: {"ros__parameters": content}}))
            arguments += ["--params-file", str(file)]
        context = rclpy.Context()
        context.init(args=arguments, initialize_logging=False)
        node = rclpy.create_node("node", context=context)
        try:
            declare(node, table)
            expected = {name: p.default for name, p in table.items()} | {"robot": "fr3"}
            expected |= {name: given[name] for name in given if name in table}
            assert values(node, table) == expected | {"use_sim_time": True}
            assert node.get_clock().ros_time_is_active
        finally:
            node.destroy_node()
            context.shutdown()


def test_a_server_that_is_an_argument_does_not_get_the_token_of_the_files_server(tmp_path):
    own = {"server": "ws://localhost:1", "token_file": "secret"}
    given = launching.node_parameters("policy-node", {"server": "ws://localhost:2"})
    file = tmp_path / "parameters.yaml"
    file.write_text(yaml.safe_dump({"/**": {"ros__parameters": own | given}}))
    context = rclpy.Context()
    context.init(args=["--ros-args", "--params-file", str(file)], initialize_logging=False)
    node = rclpy.create_node("node", context=context)
    try:
        with pytest.raises(DreamZeroError, match="the token_file is for ws://localhost:1"):
            declare(node, POLICY)
    finally:
        node.destroy_node()
        context.shutdown()
