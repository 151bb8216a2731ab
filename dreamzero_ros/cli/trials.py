"""`dreamzero trials`."""

import argparse
import sys
from contextlib import ExitStack, suppress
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

    check_namespace(arguments.namespace)
    plan = load_plan(arguments.plan)
    folder = arguments.out or arguments.plan.with_name(f"{arguments.plan.stem}_results")
    if arguments.table:
        if arguments.unchanged:
            raise DreamZeroError("--table runs nothing, so --unchanged has no effect")
        results = read_results(folder, plan)
        if not results.attempts:
            raise DreamZeroError(f"{folder} holds no results yet; run the plan, or give its --out")
    else:
        with claimed(folder):
            results = read_results(folder, plan)
            if results.next_trial():
                _run_trials(results, folder, arguments)
        if results.next_trial():  # The table would end the blinding.
            done = f"{len(results.counted())} of {len(results.order)}"
            with suppress(OSError):  # The terminal may be gone.
                print(f"\n{done} trials are done. The same command goes on from there.", flush=True)
            return UNFINISHED
    write_csv_files(results, folder)
    print(f"\n{table(results)}\nWrote {folder / SUMMARY_FILE} and {folder / TRIALS_FILE}")
    return 0


def _run_trials(results: "Results", folder: Path, arguments: argparse.Namespace) -> None:
    from dreamzero_ros.nodes.clients.trials import connected
    from dreamzero_ros.nodes.common.isolation import avoid_shared_memory
    from dreamzero_ros.trials.console import Console, Leaving
    from dreamzero_ros.trials.runner import TrialRunner

    avoid_shared_memory()  # If this process is killed, that must not hold up the nodes.
    with ExitStack() as stack, suppress(Leaving):
        console = Console(None if arguments.unattended else sys.stdin.fileno(), stack)
        console.say("Waiting for the policy and motion nodes...")
        with connected(node_arguments(arguments), console.check, console.attended) as robot:
            TrialRunner(results, folder, robot, console).run(arguments.unchanged)
