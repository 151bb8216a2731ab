"""`dreamzero evaluate`."""

import argparse
import copy
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dreamzero_ros.cli.common import (
    Commands,
    add_commands_option,
    add_framing_options,
    add_replay_options,
    given_urdf,
    model_parser,
)
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.utils.files import check_writable, named_or_new, write_results

if TYPE_CHECKING:
    from dreamzero_ros.data.source import Source
    from dreamzero_ros.evaluation.scores import Variant

THRESHOLD_MISSED = 3

_OUT = "report.html"
_BYTES_A_SOURCE = 16 << 10
"""The room that is asked for before the work. It is a rough guess."""


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("evaluate", help="judge a checkpoint on bags or a data set")
    parser.add_argument(
        "--out", type=Path, help=f"by default {_OUT}; the summary goes beside it, as .json"
    )
    parser.add_argument(
        "--compare",
        action="append",
        default=[],
        metavar="OPTION=VALUE,...",
        help="also run a variant with these options changed, as in quality=fast,robot=FILE",
    )
    parser.add_argument(
        "--max-error-ratio",
        type=float,
        help=f"exit with {THRESHOLD_MISSED} above this share of the error of holding still",
    )
    add_commands_option(parser)
    add_replay_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.data.formats import open_all
    from dreamzero_ros.evaluation.batch import refuse

    out = named_or_new(arguments.out, _OUT)
    limit = arguments.max_error_ratio
    if out.suffix != ".html":
        raise DreamZeroError(f"--out is {out}; give a name that ends in .html")
    if limit is not None and not limit > 0:
        raise DreamZeroError(f"--max-error-ratio is {limit}; give a number above 0")
    check_writable(out)
    _check_summary(out.with_suffix(".json"), may_replace=bool(arguments.out))
    summary = None
    with ExitStack() as stack:
        sources, problems = open_all(
            arguments.sources, arguments.namespace, arguments.episodes, stack
        )
        variants = _variants(sources, arguments)
        check_writable(out, _BYTES_A_SOURCE * sum(len(each.batch.replays) for each in variants))
        refuse([*problems, *(text for variant in variants for text in variant.problems())])
        try:
            for variant in variants:
                variant.evaluate()
        finally:  # What is finished is kept, whatever ends the run.
            if any(variant.scores for variant in variants):
                summary = _report(variants, out)
    if summary is None or summary["failures"]:
        return 1
    ratios = [variant["error_ratio"] for variant in summary["variants"]]
    missed = limit is not None and any(ratio is None or ratio > limit for ratio in ratios)
    return THRESHOLD_MISSED if missed else 0


def _variants(sources: Sequence["Source"], arguments: argparse.Namespace) -> list["Variant"]:
    from dreamzero_ros.engine.factory import LocalModel
    from dreamzero_ros.evaluation.batch import Batch
    from dreamzero_ros.evaluation.report import MAX_VARIANTS
    from dreamzero_ros.evaluation.scores import Variant
    from dreamzero_ros.evaluation.setup import Setup

    flags = _flags_of_variants(arguments)
    if len(flags) > MAX_VARIANTS:
        raise DreamZeroError(f"--compare gives {len(flags)} variants; {MAX_VARIANTS} is the most")
    if arguments.commands and all(source.profile_for for source in sources):
        raise DreamZeroError("a data set has its own actions; leave --commands out")
    variants: list[Variant] = []
    for name, own in flags:
        setup = Setup.of(sources, vars(own))
        if any(setup == variant.batch.setup for variant in variants):
            raise DreamZeroError(f"--compare changes nothing {name}; give another value")
        if variants and isinstance(setup.model, LocalModel):
            setup.model.read(setup.model.branches)  # Its turn may come only after hours.
        batch = Batch(
            sources, setup, arguments.instruction, arguments.commands, given_urdf(arguments)
        )
        variants.append(Variant(name, batch))
    return variants


def _flags_of_variants(arguments: argparse.Namespace) -> list[tuple[str, argparse.Namespace]]:
    """The flags of each way to run the model, with its name in the report."""
    parser = model_parser("dreamzero evaluate --compare")
    parser.add_argument("--robot")
    add_framing_options(parser)
    variants = [(arguments.checkpoint or arguments.server or "", arguments)]
    for text in arguments.compare:
        settings = re.split(r",(?=[a-z_-]+=)", text)
        pairs = (setting.partition("=") for setting in settings)
        values = {option.replace("_", "-"): value for option, _, value in pairs}
        if "server" in values:
            values.setdefault("token-file", "")  # That token is for the first server.
        elif "token-file" in values:
            raise DreamZeroError("give a token with its server, as in server=URL,token_file=FILE")
        changes = [f"--{option}={value}" for option, value in values.items()]
        name = f"with {', '.join(settings)}"
        variants.append((name, parser.parse_args(changes, copy.copy(arguments))))
    return variants


def _check_summary(path: Path, may_replace: bool) -> None:
    """The user has not named this file, so only an earlier summary may be in its place."""
    check_writable(path)
    if path.exists():
        with path.open("rb") as file:
            is_summary = re.match(rb'{\s*"version": \d+,\s*"dreamzero_ros"', file.read(100))
        if not (may_replace and is_summary):
            raise DreamZeroError(
                f"the summary would replace {path}; move it, or give another --out"
            )


def _report(variants: Sequence["Variant"], out: Path) -> dict[str, Any]:
    """Print and write the results, and return the summary."""
    from dreamzero_ros.evaluation.report import page, summarize

    summary = summarize(variants)
    _print(summary)
    text = json.dumps(summary, indent=1, allow_nan=False) + "\n"
    html = page(variants, summary)
    write_results({out.with_suffix(".json"): text.encode(), out: html.encode(errors="replace")})
    lacking = f"; unfinished sources: {len(summary['failures'])}" if summary["failures"] else ""
    print(f"Wrote {out} and {out.with_suffix('.json')}{lacking}")
    return summary


def _print(summary: Mapping[str, Any]) -> None:
    from dreamzero_ros.evaluation.report import WHY_DISTANCE

    variants = summary["variants"]
    distances = {each["name"]: each["distance_from_lossless"] for each in variants}
    distances = {name: distance for name, distance in distances.items() if distance is not None}
    for name, distance in distances.items():
        print(f"{name}: {distance:.3g} from lossless, as RMS in the robot's units")
    if distances:
        print(WHY_DISTANCE)
    elif variants[1:]:
        print("There is no distance from lossless: that needs an exact run of the same weights.")
    for variant in variants:
        print(f"{variant['name']}: the plan is {variant['plan']}")
        if (ratio := variant["error_ratio"]) is not None:
            print(f"{variant['name']}: {ratio:.3g} × the error of holding still")
        else:
            why = "the arm did not move, or no action is a position of its joints"
            print(f"{variant['name']}: there is nothing to compare with, since {why}")
        for tip, errors in variant["hands"].items():
            if errors["millimetres"] is not None:
                error = f"{errors['millimetres']:.1f} mm and {errors['degrees']:.1f}°"
                print(f"{variant['name']}: {tip} is off by {error}, as RMS")
