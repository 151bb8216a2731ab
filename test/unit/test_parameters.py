"""Parameters, launch arguments, flags, the parameter file and the manual have one declaration."""

import re
import subprocess
import sys
from dataclasses import asdict

import pytest
import yaml

from dreamzero_ros import DreamZeroError
from dreamzero_ros.cli.common import model_parser
from dreamzero_ros.engine.factory import choose_model
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema import options
from dreamzero_ros.schema.parameters import from_values, parameters_of
from dreamzero_ros.utils import launching
from dreamzero_ros.utils.launching import ARGUMENTS, OVERRIDE
from support.reference import ROOT

POLICY = parameters_of(options.PolicyNodeOptions)
MOTION = parameters_of(options.MotionNodeOptions)
ALL = POLICY | MOTION
FLAGS = parameters_of(options.EngineOptions)
PARAMETER_FILE = ROOT / "config" / "dreamzero.yaml"
LAUNCH_FILE = ROOT / "launch" / "policy.launch.py"
RELEASED_ARGUMENTS = (
    "checkpoint revision server token_file robot device quality guidance guided_steps noise_source "
    "memory compile attention record use_sim_time autostart execute mode speed_scale simulated "
    "params_file namespace rviz fixed_frame"
)


def other_value(parameter):
    """One that is valid, and is not the default."""
    if isinstance(parameter.default, bool):
        return not parameter.default
    if parameter.range:
        return type(parameter.default)(sum(parameter.range) / 2)
    return next(text for text in (*parameter.choices[1:], "007") if text != parameter.default)


@pytest.mark.parametrize("name", ALL)
def test_each_parameter_is_a_launch_argument_that_reaches_its_nodes(name):
    value = other_value(ALL[name])
    given = launching.read_arguments({name: str(value), "execute": "true"})
    for command, table in (("policy-node", POLICY), ("motion-node", MOTION)):
        passed = launching.node_parameters(command, given)
        assert passed == ({OVERRIDE + name: value} if name in table else {})
        assert all(type(got) is type(ALL[name].default) for got in passed.values())


def test_no_released_argument_is_gone():
    assert set(RELEASED_ARGUMENTS.split()) <= ARGUMENTS.keys()


def test_the_launch_file_names_no_parameter_itself():
    literals = set(re.findall(r'"(\w+)"', LAUNCH_FILE.read_text()))
    assert "execute" in literals
    assert not literals & ALL.keys()


def test_the_launch_file_needs_only_what_a_stock_ros_has():
    """`ros2 launch` runs in the system's Python, without the packages that pip installed."""
    code = "import sys, numpy; before = set(sys.modules); import dreamzero_ros.utils.launching; "
    code += "print(*{name.partition('.')[0] for name in sys.modules.keys() - before})"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert set(imported) - sys.stdlib_module_names <= {"dreamzero_ros", "numpy"}


def test_the_flags_are_the_parameters_of_the_model_and_the_server():
    values = {name: other_value(parameter) for name, parameter in FLAGS.items()}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
    assert vars(model_parser().parse_args(flags)) == values


@pytest.mark.parametrize("name", parameters_of(options.ModelOptions))
def test_a_flag_and_its_parameter_have_the_same_effect_and_have_one(name):
    profile, value = load_profile("droid"), other_value(ALL[name])
    value = "int8" if name == "memory" else 0.5 if name == "video_final_noise" else value
    defaults = {key: parameter.default for key, parameter in FLAGS.items()} | {"checkpoint": "c"}
    flags = model_parser().parse_args(["--checkpoint=c", f"--{name.replace('_', '-')}={value}"])

    def model(values):
        return choose_model(from_values(options.EngineOptions, values), profile)

    assert model(vars(flags)) == model(defaults | {name: value}) != model(defaults)


def test_the_values_that_stand_for_none_in_ros_go_no_further():
    defaults = {name: parameter.default for name, parameter in POLICY.items()}
    typed = from_values(options.PolicyNodeOptions, defaults | {"video_final_noise": -0.5})
    assert typed == options.PolicyNodeOptions()
    assert {typed.checkpoint, typed.device, typed.guided_steps, typed.video_final_noise} == {None}


def test_zero_is_a_value_and_not_a_missing_one():
    typed = from_values(options.EngineOptions, {"video_final_noise": 0.0, "seed": 0, "guidance": 0})
    sampling = typed.sampling
    assert (sampling.video_final_noise, sampling.seed, sampling.guidance) == (0, 0, 0)


def test_the_motion_node_has_the_declared_defaults_and_limits():
    defaults = {
        name: parameter.default
        for name, parameter in parameters_of(options.ExecutionOptions).items()
    }
    assert asdict(options.ExecutionOptions()) == defaults | {"use_sim_time": False}
    assert ALL["mode"].choices == options.MODES
    assert ALL["speed_scale"].range == (options.MIN_SPEED_SCALE, 1)


def test_the_parameter_file_has_each_default_under_its_description():
    text = PARAMETER_FILE.read_text()
    values = yaml.safe_load(text)["/**"]["ros__parameters"]
    assert {n: (v, type(v)) for n, v in values.items()} == {
        n: (p.default, type(p.default)) for n, p in ALL.items()
    }
    flowing = " ".join(text.replace("#", " ").split())
    for name, parameter in ALL.items():
        assert f"{parameter.help} {name}: " in flowing


def test_the_manual_names_every_argument():
    manual = (ROOT / "docs" / "interfaces.md").read_text()
    assert [name for name in ARGUMENTS if not re.search(f"`{name}(`|:=)", manual)] == []


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"guidance": "high"}, "guidance is 'high'; give a number from 0 to 100"),
        ({"guidance": "nan"}, "give a number"),
        ({"seed": "1.5"}, "give an integer"),
        ({"quality": "best"}, "choose one of auto, lossless"),
        ({"execute": "yes"}, "give true or false"),
        ({"speed_scale": "0.1"}, "speed_scale can take effect only with execute:=true"),
        ({"simulated": "false", "execute": "false"}, "only with execute:=true"),
        ({"fixed_frame": "world"}, "only with rviz:=true"),
        ({"params_file": "absent.yaml"}, "absent.yaml, which is no file"),
    ],
)
def test_an_argument_that_cannot_take_effect_is_refused(given, words):
    with pytest.raises(DreamZeroError, match=words):
        launching.read_arguments(given)


def test_rviz_is_refused_where_it_could_not_open():
    launching.check_rviz(["rviz2"], {"WAYLAND_DISPLAY": "wayland-0"})
    with pytest.raises(DreamZeroError, match="apt install ros-kilted-rviz2"):
        launching.check_rviz(["rclpy"], {"ROS_DISTRO": "kilted", "DISPLAY": ":0"})
    with pytest.raises(DreamZeroError, match="needs a screen"):
        launching.check_rviz(["rviz2"], {"DISPLAY": ""})


def test_each_namespace_has_its_own_fixed_frame_and_rvizs_file_has_that_of_none():
    view = yaml.safe_load((ROOT / "config" / "dreamzero.rviz").read_text())
    frame = view["Visualization Manager"]["Global Options"]["Fixed Frame"]
    assert frame == launching.fixed_frame("/") == launching.fixed_frame("")
    assert launching.fixed_frame("/lab/left") == launching.fixed_frame("lab/left/") != frame


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("guidence", "did you mean guidance"),
        ("speed-scale", "did you mean speed_scale"),
        ("bsae", "did you mean base"),
        ("Checkpoint", "did you mean checkpoint"),
        ("xyz", "valid: robot, .*fixed_frame$"),
    ],
)
def test_an_unknown_argument_is_refused_where_nothing_else_could_read_it(name, words):
    given = {"launch-prefix": "gdb", "emulate_tty": "true", "robot": "fr3"}
    launching.refuse_unknown(given, list(ARGUMENTS))
    with pytest.raises(DreamZeroError, match=f"no argument {name}; {words}"):
        launching.refuse_unknown(given | {name: "1"}, list(ARGUMENTS))


@pytest.mark.parametrize(
    ("command", "directly"),
    [
        ("ros2 launch dreamzero_ros policy.launch.py robot:=fr3", True),
        (f"ros2 launch {LAUNCH_FILE}", True),
        ("ros2 launch my_lab policy.launch.py", False),
        ("ros2 launch my_lab/policy.launch.py", False),
        ("ros2 launch dreamzero_ros demo.launch.py", False),
    ],
)
def test_a_launch_file_knows_whether_it_was_included(command, directly):
    assert launching.is_started_directly(LAUNCH_FILE, command.split()) == directly


def test_an_including_files_own_arguments_pass_in_silence_but_a_near_miss_does_not():
    theirs = {
        "robot_ip": "127.0.0.1",
        "robot_type": "fr3",
        "model": "burger",
        "speed": "0.5",
        "use_rviz": "true",
        "global_params": [("use_sim_time", True)],
        "checkpoints": "/data",
        "checkpoint": "/data/one",
    }
    assert list(launching.near_misses(theirs)) == []
    assert launching.read_arguments(theirs) == {"checkpoint": "/data/one"}
    (warning,) = launching.near_misses(theirs | {"speed_scal": "0.1"})
    assert warning.endswith("speed_scal; did you mean speed_scale?")
    moving = theirs | {"execute": "true", "speed_scal": "0.1"}
    with pytest.raises(DreamZeroError, match="did you mean speed_scale"):
        list(launching.near_misses(moving))
    assert list(launching.near_misses(moving | {"speed_scale": "1"})) == []
