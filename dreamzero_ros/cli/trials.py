"""`dreamzero trials`."""

import argparse
import sys
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dreamzero_ros.cli.common import Commands, check_namespace, node_arguments
from dreamzero_ros.schema import DreamZeroError

if TYPE_CHECKING:
    from dreamzero_ros.trials.results import Results

UNFINISHED = 3


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("trials", help="run and score a plan of trials on the robot")
    parser.add_argument("plan", type=Path, metavar="PLAN.yaml", help="see docs/trials.md")
    parser.add_argument(
        "--out", type=Path, help="the folder of results; by default PLAN_results, beside the plan"
    )
    parser.add_argument("--namespace", default="", help="of the policy and motion nodes")
    manner = parser.add_mutually_exclusive_group()
    manner.add_argument(
        "--unattended",
        action="store_true",
        help="for a simulator: arm without a key, and take the verdicts from dreamzero/verdict",
    )
    manner.add_argument(
        "--table", action="store_true", help="run nothing, and show the results so far"
    )
    manner.add_argument(
        "--correct",
        nargs=2,
        metavar=("TRIAL", "VERDICT"),
        help="run nothing, and change a verdict, as in 7 'partial 2: a note', or 7 preferred",
    )
    parser.add_argument(
        "--record", help="with --correct: the recording's folder if it has moved, or none"
    )
    parser.add_argument(
        "--unchanged",
        action="store_true",
        help="resume on your word that weights and profile are the same, where that cannot be told",
    )
    parser.set_defaults(run=run, takes_ros_arguments=True)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.trials.plan import load_plan
    from dreamzero_ros.trials.results import claimed, read_results
    from dreamzero_ros.trials.tables import SUMMARY_FILE, TRIALS_FILE, table, write_csv_files
    from dreamzero_ros.trials.verdicts import correct

    check_namespace(arguments.namespace)
    plan = load_plan(arguments.plan)
    folder = arguments.out or arguments.plan.with_name(f"{arguments.plan.stem}_results")
    if arguments.record and not arguments.correct:
        raise DreamZeroError("--record has no effect without --correct")
    if arguments.table or arguments.correct:
        if arguments.unchanged:
            raise DreamZeroError("nothing is run, so --unchanged has no effect")
        if not read_results(folder, plan).attempts:
            raise DreamZeroError(f"{folder} holds no results yet; run the plan, or give its --out")
    with nullcontext() if arguments.table else claimed(folder):
        results = read_results(folder, plan)
        if arguments.correct:
            number, verdict = arguments.correct
            correct(results, number, verdict, arguments.record)
            results.save(folder)
            print(f"Corrected trial {number}.")
        elif not (arguments.table or results.is_finished):
            _run_trials(results, folder, arguments)
    if not (arguments.table or results.is_finished):  # The table would end the blinding.
        if arguments.correct and (folder / SUMMARY_FILE).exists():
            write_csv_files(results, folder)
        done = f"{len(results.counted())} of {len(results.order)}"
        with suppress(OSError):  # The terminal may be gone.
            print(f"\n{done} trials are done. Run the plan again to go on from there.", flush=True)
        return 0 if arguments.correct else UNFINISHED
    write_csv_files(results, folder)
    print(f"\n{table(results)}\nWrote {folder / SUMMARY_FILE} and {folder / TRIALS_FILE}")
    return 0


def _run_trials(results: "Results", folder: Path, arguments: argparse.Namespace) -> None:
    from dreamzero_ros.nodes.clients.trials import connected
    from dreamzero_ros.nodes.common.isolation import avoid_shared_memory
    from dreamzero_ros.trials.console import Console, Leaving
    from dreamzero_ros.trials.runner import TrialRunner
    from dreamzero_ros.trials.tables import outlook

    avoid_shared_memory()  # If this process is killed, that must not hold up the nodes.
    with ExitStack() as stack, suppress(Leaving):
        console = Console(None if arguments.unattended else sys.stdin.fileno(), stack)
        if statement := outlook(results.plan):
            console.say(statement)
        console.say("Waiting for the policy and motion nodes...")
        with connected(node_arguments(arguments), console.check, console.attended) as robot:
            TrialRunner(results, folder, robot, console).run(arguments.unchanged)
