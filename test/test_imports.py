"""A robot's computer needs no torch, and a GPU server no ROS."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest
from reference import ROOT

import dreamzero_ros


def imported_by(statement):
    code = f"{statement}; import sys; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_nodes_and_the_command_line_import_no_torch():
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    modules = imported_by(
        "import dreamzero_ros.cli, dreamzero_ros.nodes.motion, dreamzero_ros.nodes.policy"
    )
    assert "torch" not in modules


def test_the_policy_imports_no_ros():
    assert "rclpy" not in imported_by("from dreamzero_ros import Policy; import dreamzero_ros.cli")


def test_the_versions_agree():
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == dreamzero_ros.__version__
