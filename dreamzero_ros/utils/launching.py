"""What policy.launch.py makes of its arguments. It is apart, to be tested without `launch`."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.options import ExecutionOptions, MotionNodeOptions, PolicyNodeOptions
from dreamzero_ros.schema.parameters import Parameter, Value, parameters_of

OVERRIDE = "launch_argument."
"""A node puts a parameter with this prefix in the place of the one without.

rclpy itself lets a file's section for one node win over what a launch file gives to `/**`.
"""

_POLICY = parameters_of(PolicyNodeOptions)
_MOTION = parameters_of(MotionNodeOptions)
_CLOCK = {"use_sim_time": Parameter(False, "Follow /clock")}
_LAUNCH_ONLY = {
    "namespace": Parameter("", "Moves every topic, service and node"),
    "params_file": Parameter("", "A parameter file for both nodes, such as config/dreamzero.yaml"),
    "execute": Parameter(False, "Also start the motion node, disarmed"),
    "rviz": Parameter(False, "Also start RViz"),
    "fixed_frame": Parameter("", "RViz's fixed frame, if not the root link of the robot"),
}
ARGUMENTS = _POLICY | _MOTION | _CLOCK | _LAUNCH_ONLY
"""An argument that is empty is left to the parameter file, or to its default."""

_OF_NODE = {"policy-node": _POLICY | _CLOCK, "motion-node": _MOTION | _CLOCK}
_READ_BY_LAUNCH = (
    "launch-prefix",
    "launch-prefix-filter",
    "emulate_tty",
    "sigterm_timeout",
    "sigkill_timeout",
    "ros_namespace",
)
_SCREEN_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
# By difflib's ratio, `robot_ip` is alike `robot`, and `guidence` is very alike `guidance`.
_ALIKE = 0.6
_VERY_ALIKE = 0.8


def read_arguments(configurations: Mapping[str, str]) -> dict[str, Value]:
    """Our launch arguments that were given, each checked and converted to its type."""
    given = {
        name: parameter.parse(name, configurations[name])
        for name, parameter in ARGUMENTS.items()
        if configurations.get(name)
    }
    unused = [name for name in parameters_of(ExecutionOptions) if name in given]
    if unused and not given.get("execute"):
        raise DreamZeroError(f"{listing(unused)} can take effect only with execute:=true")
    if "fixed_frame" in given and not given.get("rviz"):
        raise DreamZeroError("fixed_frame can take effect only with rviz:=true")
    if "params_file" in given:
        # launch_ros would only warn, and start the nodes with their defaults.
        path = Path(str(given["params_file"])).expanduser()
        if not path.is_file():
            raise DreamZeroError(f"params_file is {path}, which is no file; check the path")
        given["params_file"] = str(path)
    return given


def node_parameters(command: str, given: Mapping[str, Value]) -> dict[str, Value]:
    """The ROS parameters that pass the `given` arguments on to `policy-node` or `motion-node`."""
    return {OVERRIDE + name: given[name] for name in _OF_NODE[command] if name in given}


def fixed_frame(namespace: str) -> str:
    """The frame that the policy node in `namespace` puts at the robot's root link, for RViz."""
    return "/".join([*filter(None, namespace.split("/")), "dreamzero"])


def check_rviz(packages: Collection[str], environment: Mapping[str, str]) -> None:
    """Refuse `rviz:=true` where RViz could not open, given the ROS `packages` that are there."""
    if "rviz2" not in packages:
        distribution = environment.get("ROS_DISTRO", "$ROS_DISTRO")
        raise DreamZeroError(f"rviz:=true needs rviz2; run `apt install ros-{distribution}-rviz2`")
    if not any(environment.get(name) for name in _SCREEN_VARIABLES):
        raise DreamZeroError(
            "rviz:=true needs a screen, and DISPLAY is not set; leave it out, and run rviz2 on "
            "another computer, as docs/first-motion.md shows"
        )


def is_started_directly(launch_file: Path, command_line: Sequence[str]) -> bool:
    """Whether `ros2 launch` was given this file, so that no other has arguments of its own."""
    for before, word in pairwise(command_line):
        if (before, word) == ("dreamzero_ros", launch_file.name):
            return True
        if before == "launch" and Path(word).resolve() == launch_file.resolve():
            return True
    return False


def refuse_unknown(configurations: Mapping[str, object], known: Sequence[str]) -> None:
    """Refuse an unknown argument. It is for a file that was started directly, not included."""
    for name in _others(configurations, known):
        if alike := _alike(name, known, _ALIKE):
            raise DreamZeroError(f"there is no argument {name}; did you mean {' or '.join(alike)}?")
        raise DreamZeroError(f"there is no argument {name}; valid: {listing(known, len(known))}")


def near_misses(configurations: Mapping[str, object]) -> Iterator[str]:
    """Warnings for a file that was included.

    The including file's own arguments look just like ours, so they pass. One is mentioned if it
    resembles an argument that was left out, and its value would suit that argument. If that is
    `speed_scale` it is refused, since the arm would move at full speed.
    """
    for name in _others(configurations, list(ARGUMENTS)):
        text = configurations[name]
        for meant in _alike(name, list(ARGUMENTS), _VERY_ALIKE)[:1]:
            if not configurations.get(meant) and isinstance(text, str) and _suits(meant, text):
                warning = f"dreamzero_ros does not read the argument {name}; did you mean {meant}?"
                if meant == "speed_scale" and str(configurations.get("execute")).lower() == "true":
                    raise DreamZeroError(f"{warning} If not, give {meant} too")
                yield warning


def _others(configurations: Mapping[str, object], known: Sequence[str]) -> list[str]:
    """The names that are neither ours nor those of `ros2 launch`, whose extensions use _names."""
    return [
        name
        for name in configurations
        if name not in (*known, *_READ_BY_LAUNCH) and not name.startswith("_")
    ]


def _alike(name: str, known: Sequence[str], ratio: float) -> list[str]:
    return difflib.get_close_matches(name.lower().replace("-", "_"), known, 2, ratio)


def _suits(name: str, text: str) -> bool:
    try:
        ARGUMENTS[name].parse(name, text)
    except DreamZeroError:
        return False
    return bool(text)
