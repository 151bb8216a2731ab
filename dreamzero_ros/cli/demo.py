"""`dreamzero demo`."""

import argparse
import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

from dreamzero_ros import demo
from dreamzero_ros.cli.common import Commands, add_block_speed_option
from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.observation import MAX_INSTRUCTION_LENGTH
from dreamzero_ros.utils.files import free_names, replacing

_LONGEST_TASK = 120.0


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("demo", help="a small trained model drives a simulated arm")
    parser.add_argument(
        "--instruction", default=demo.INSTRUCTION, help="name a red, green or blue block"
    )
    parser.add_argument("--seed", type=int, default=0, help="where the blocks are")
    add_block_speed_option(parser)
    parser.add_argument(
        "--deadline", type=float, default=_LONGEST_TASK, help="the seconds allowed for the task"
    )
    parser.add_argument("--out", type=Path, help="the GIF to write; by default a new demo.gif")
    parser.add_argument(
        "--record", type=Path, help="a folder for a recording, to replay or evaluate"
    )
    parser.add_argument("--launched", action="store_true", help=argparse.SUPPRESS)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.nodes.common.isolation import isolate

    if not arguments.launched:
        isolate()

    from dreamzero_ros.nodes.sim.demo import run_episode
    from dreamzero_ros.nodes.sim.simulator import CAMERA_RATE
    from dreamzero_ros.sim.gif import DemoGif
    from dreamzero_ros.sim.scene import COLOURS, Scene, named_colours

    instruction = arguments.instruction
    if not instruction.strip() or len(instruction) > MAX_INSTRUCTION_LENGTH or arguments.seed < 0:
        raise DreamZeroError(
            f"give an instruction of 1 to {MAX_INSTRUCTION_LENGTH} characters, and a seed of 0 or "
            "more"
        )
    if not 0 < arguments.deadline <= _LONGEST_TASK:
        raise DreamZeroError(f"--deadline must be above 0, and at most {_LONGEST_TASK:g} seconds")
    scene = Scene.random(arguments.seed, arguments.block_speed)
    print("This is a small model of a toy task, not NVIDIA's. Starting the nodes...", flush=True)
    named = named_colours(instruction)
    if len(named) != 1:
        print(f"The model was taught to go to exactly one of {listing(COLOURS)}. Expect a guess.")
    gif = DemoGif(instruction, CAMERA_RATE)
    out = arguments.out or next(free_names(Path("demo.gif")))
    with replacing(out) as draft, ExitStack() as stack:
        nodes = {} if arguments.launched else _start_nodes(stack, arguments.record)

        def check() -> None:
            for name, process in nodes.items():
                if process.poll() is not None:
                    raise DreamZeroError(f"the {name} ended with status {process.returncode}")

        touched = run_episode(scene, instruction, arguments.deadline, gif, check)
        gif.save(draft)
    success = touched is not None and (len(named) != 1 or touched in named)
    outcome = f"The arm touched {f'the {touched}' if touched else 'no'} block."
    print(f"{'Success. ' if success and len(named) == 1 else ''}{outcome} See {out}")
    return 0 if success else 1


def _start_nodes(stack: ExitStack, record: Path | None) -> dict[str, "subprocess.Popen[bytes]"]:
    from dreamzero_ros.nodes.common.processes import node_process

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the nodes end with us.
    common = ("-r", f"__ns:=/{demo.NAMESPACE}", "--log-level", "error")
    # A model this small gains nothing from more threads.
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    settings: dict[str, dict[str, object]] = {
        "policy-node": {"robot": "demo", "checkpoint": demo.CHECKPOINT, "device": "cpu"},
        "motion-node": {"robot": "demo", "simulated": True},
    }
    if record:
        settings["policy-node"]["record"] = record
    return {
        name: stack.enter_context(node_process(name, values, *common, env=environment))
        for name, values in settings.items()
    }
