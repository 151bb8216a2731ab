"""`dreamzero init`."""

import argparse
import shlex
import sys
from pathlib import Path

from dreamzero_ros.cli.common import (
    Commands,
    add_framing_options,
    add_listening_options,
    check_listening_options,
)
from dreamzero_ros.cli.doctor import surveyor
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import EngineOptions
from dreamzero_ros.schema.parameters import from_values, parameters_of
from dreamzero_ros.utils.files import check_writable, replacing
from dreamzero_ros.utils.text import printable

_MODEL_FLAGS = ("checkpoint", "revision", "server", "token_file")
"""Those of a model's options that bear on what it needs from a robot."""


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "init",
        help="write a robot profile, without moving anything",
        description="It marks what it is unsure of, and asks if there is a terminal.",
    )
    parser.add_argument("--out", type=Path, default=Path("robot.yaml"), help="the file to write")
    for name in _MODEL_FLAGS:
        described = parameters_of(EngineOptions)[name].description
        parser.add_argument(f"--{name.replace('_', '-')}", help=described)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DATASET",
        help="training's, for the home, lag, units, jumps and poses",
    )
    add_framing_options(parser)
    add_listening_options(parser)
    parser.add_argument("--namespace", default="", help="in which the robot's topics are")
    parser.set_defaults(run=run, takes_ros_arguments=True)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.bringup.init.builder import ProfileBuilder
    from dreamzero_ros.bringup.init.document import Document
    from dreamzero_ros.bringup.init.faults import mark_faults
    from dreamzero_ros.bringup.init.training_set import read_training_set
    from dreamzero_ros.engine.factory import choose_model

    out = arguments.out
    check_listening_options(arguments)
    if out.exists():
        raise DreamZeroError(f"{out} exists, and may hold your limits; give another --out")
    check_writable(out)
    if arguments.prompt is not None and "{instruction}" not in arguments.prompt:
        raise DreamZeroError("--prompt must have {instruction} where the instruction goes")
    flags = vars(arguments)
    model = choose_model(from_values(EngineOptions, flags), None, arguments.embodiment)
    embodiment = model.describe()
    prompt = arguments.prompt or ("" if model.lacks_prompt() else None)
    training = model.training_data()
    data = arguments.data and read_training_set(arguments.data, embodiment, training)
    survey_of = surveyor(arguments, "dreamzero_init")
    survey = survey_of(None)
    for finding in survey.findings:
        print(f"warning: {finding.text}", file=sys.stderr)
    content = ProfileBuilder(embodiment, training, survey, _ask, data).build(prompt)
    mark_faults(content, survey_of, embodiment, training, arguments.data)
    document = Document(content)
    with replacing(out) as file:
        file.write_text(document.text, "utf-8")
    for point in document.open_points():
        print(printable(point))
    doctor = ["dreamzero", "doctor", "--robot", str(out)]
    for name in (*_MODEL_FLAGS, "bag", "namespace"):
        doctor += [f"--{name.replace('_', '-')}", str(flags[name])] if flags[name] else []
    print(f"Wrote {out}. Next: {shlex.join(doctor)}")
    return 0


def _ask(question: str) -> str:
    if not (sys.stdin and sys.stdin.isatty()):
        return ""
    try:
        return input(f"{question} (Enter to decide later): ").strip()
    except EOFError:
        return ""
