"""`dreamzero evaluate`."""

import argparse
import copy
import gc
import json
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from dreamzero_ros.cli.common import (
    Commands,
    add_replay_options,
    model_parser,
    replacing,
)
from dreamzero_ros.schema import DreamZeroError

if TYPE_CHECKING:
    from dreamzero_ros.episodes.bag import Bag
    from dreamzero_ros.evaluation.run import Run
    from dreamzero_ros.evaluation.setup import Setup

THRESHOLD_MISSED = 3


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("evaluate", help="compare the model with recordings, in a report")
    parser.add_argument("bags", nargs="+", type=Path, metavar="BAG")
    parser.add_argument(
        "--out", type=Path, default=Path("report.html"), help="the summary goes beside it, as .json"
    )
    parser.add_argument(
        "--compare",
        action="append",
        default=[],
        metavar="OPTION=VALUE",
        help="also run with this model option changed, as in quality=fast; repeat to change more",
    )
    parser.add_argument(
        "--max-error-ratio",
        type=float,
        help=f"exit with {THRESHOLD_MISSED} above this share of the error of holding still",
    )
    parser.add_argument("--commands", help="a JointState topic; by default joint_commands, if any")
    add_replay_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.episodes.bag import Bag
    from dreamzero_ros.evaluation.report import WHY_DISTANCE, page, summarize
    from dreamzero_ros.evaluation.setup import Setup

    out = arguments.out
    limit = arguments.max_error_ratio
    if out.suffix != ".html":
        raise DreamZeroError(f"--out is {out}; give a name that ends in .html")
    if limit is not None and not limit > 0:
        raise DreamZeroError(f"--max-error-ratio is {limit}; give a number above 0")
    with ExitStack() as stack:
        html, data = (
            stack.enter_context(replacing(out.with_suffix(s))) for s in (".html", ".json")
        )
        bags = [stack.enter_context(Bag(path, arguments.namespace)) for path in arguments.bags]
        setups = {}
        for name, settings in _variants(arguments).items():
            first, *others = (Setup.of(bag, vars(settings)) for bag in bags)
            if any(other != first for other in others):
                raise DreamZeroError(
                    "the bags were recorded with different settings; give each alone"
                )
            setups[name] = first
        if len(setups) == 2 and list(setups.values()).count(first) == 2:
            raise DreamZeroError("--compare changes nothing; give another value")
        variants = {name: _evaluate(setup, bags, arguments) for name, setup in setups.items()}
        summary = summarize(variants, _lossless(setups))
        html.write_text(page(variants, summary), "utf-8", "replace")
        data.write_text(json.dumps(summary, indent=1, allow_nan=False) + "\n")
    for variant in summary["variants"]:
        if (distance := variant["distance_from_lossless"]) is not None:
            print(f"{variant['name']}: {distance:.3g} from lossless, as RMS in the robot's units")
            print(WHY_DISTANCE)
    ratios = [variant["error_ratio"] for variant in summary["variants"]]
    for name, ratio in zip(variants, ratios, strict=True):
        known = f"{ratio:.3g} × the error of holding still" if ratio is not None else ""
        print(f"{name}: {known or 'the arm did not move, so there is nothing to compare with'}")
    print(f"Wrote {out} and {out.with_suffix('.json')}")
    missed = limit is not None and any(ratio is None or ratio > limit for ratio in ratios)
    return THRESHOLD_MISSED if missed else 0


def _variants(arguments: argparse.Namespace) -> dict[str, argparse.Namespace]:
    """The flags of each way to run the model, under its name in the report."""
    variants = {arguments.checkpoint or arguments.server or "": arguments}
    if arguments.compare:
        parser = model_parser("dreamzero evaluate --compare")
        pairs = (text.partition("=") for text in arguments.compare)
        changes = [f"--{option.replace('_', '-')}={value}" for option, _, value in pairs]
        variants[f"with {', '.join(arguments.compare)}"] = parser.parse_args(
            changes, copy.copy(arguments)
        )
    return variants


def _lossless(setups: Mapping[str, "Setup"]) -> str | None:
    """If the variants run one model, the name of the one that approximates nothing."""
    if len({setup.weights for setup in setups.values()}) > 1:
        return None
    return next((name for name, setup in setups.items() if setup.lossless), None)


def _evaluate(setup: "Setup", bags: list["Bag"], arguments: argparse.Namespace) -> list["Run"]:
    from dreamzero_ros.evaluation.run import Run
    from dreamzero_ros.robot.binding import Binding

    gc.collect()  # The model before this one must be gone first.
    binding = Binding(setup.profile, setup.model.describe())
    engine = cache(setup.model.open)
    runs = [Run(bag, binding, engine, arguments.instruction, arguments.commands) for bag in bags]
    engine().close()
    return runs
