"""A robot's computer needs no torch, a GPU server no ROS, and an install brings all the rest."""

import ast
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import dreamzero_ros
from support.reference import ROOT

MANIFEST = ElementTree.parse(ROOT / "package.xml")
DISTRIBUTION_OF = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "ruamel": "ruamel.yaml",
    "urdf_parser_py": "urdf-parser-py",
    "yaml": "pyyaml",
}
EXTRAS = {"coal", "pinocchio", "sageattention", "torchao"}


def imported_by(statement):
    code = f"{statement}; import sys; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


@pytest.mark.heavy
def test_the_nodes_and_the_command_line_import_no_torch():
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    modules = imported_by(
        "import dreamzero_ros.cli, dreamzero_ros.nodes.motion.node, dreamzero_ros.nodes.policy.node"
    )
    assert "torch" not in modules


@pytest.mark.heavy
def test_the_policy_imports_no_ros():
    assert "rclpy" not in imported_by("from dreamzero_ros import Policy; import dreamzero_ros.cli")


def test_the_versions_agree():
    assert MANIFEST.findtext("version") == dreamzero_ros.__version__


def test_the_code_and_the_generated_messages_are_one_package(tmp_path):
    """From another folder, where under `colcon test` only the installed package can be found."""
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    code = (
        "from dreamzero_ros import Observation, action, msg; "
        "from rclpy.serialization import serialize_message; "
        "serialize_message(msg.ActionChunk()); "
        "serialize_message(action.ExecuteInstruction.Goal()); "
        "print(Observation.__name__)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.split() == ["Observation"]


def packages_imported_at_the_top_of(file):
    for statement in ast.parse(file.read_text()).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield statement.module.partition(".")[0]


def ros_dependencies(*kinds):
    return {element.text for kind in kinds for element in MANIFEST.findall(kind)}


def test_rosdep_or_pip_installs_whatever_the_code_imports():
    files = [*(ROOT / "dreamzero_ros").rglob("*.py"), *(ROOT / "launch").glob("*.py")]
    imported = {name for file in files for name in packages_imported_at_the_top_of(file)}
    foreign = imported - sys.stdlib_module_names - EXTRAS - {"dreamzero_ros"}
    requirements = (ROOT / "requirements" / "runtime.txt").read_text()
    from_pip = set(re.findall(r"^[\w.-]+", requirements, re.MULTILINE))
    declared = from_pip | ros_dependencies("depend", "exec_depend")
    assert {"rclpy", "torch"} <= foreign
    assert {DISTRIBUTION_OF.get(name, name) for name in foreign} - declared == set()


@pytest.mark.heavy
def test_what_colcon_tests_is_collected_with_only_what_a_workspace_installs():
    cmake = (ROOT / "test" / "colcon.cmake").read_text()
    units = re.search(r"set\(wanted_unit_tests([^)]+)", cmake)[1].split()
    files = ["test/dds", *(f"test/unit/test_{name}.py" for name in units)]
    command = [sys.executable, "-m", "pytest", "-p", "support.workspace_only", "--co", "-q", *files]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "test_own_robot.py::" in run.stdout


def test_rosdep_puts_no_rviz_on_a_robot():
    dependencies = ros_dependencies("depend", "exec_depend", "test_depend")
    assert [name for name in dependencies if name.startswith("rviz")] == []
