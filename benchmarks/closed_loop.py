"""Success of the demo's task on unseen scenes, through the nodes' own logic, in simulated time."""

import argparse
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import binomtest

from dreamzero_ros import demo
from dreamzero_ros.cli.common import add_model_options
from dreamzero_ros.demo.cameras import photograph
from dreamzero_ros.demo.scene import COLOURS, Scene
from dreamzero_ros.engine import Engine
from dreamzero_ros.engine.options import EngineOptions
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.loading import load_profile
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.parameters import MODES
from dreamzero_ros.schema.time import SECOND, nanoseconds
from dreamzero_ros.sensing.observer import Observer
from support.rig import TICK, Rig, image

MAX_ROWS = 8 * 24
"""An episode fails after this much motion, whatever the latency."""

_CAMERA_PERIOD = 4 * TICK


@dataclass(frozen=True)
class Outcome:
    touched: str | None
    seconds: float
    chunks: int
    fault: str
    continuous: bool


def run_episode(
    engine: Engine, scene: Scene, instruction: str, mode: str, latency: float, black: bool = False
) -> Outcome:
    profile = load_profile("demo")
    rig = Rig(
        profile, scene.start, ExecutionOptions(mode, simulated=True), demo.DESCRIPTION.read_text()
    ).start()
    observer, started = Observer(Binding(profile, engine.embodiment), rig.notices.append), rig.time
    observer.instruct(instruction, started)
    due, chunks, touched = 0, 0, None
    while touched is None and rig.supervisor.armed and rig.report.progress < MAX_ROWS:
        rig.tick()
        observer.add(profile.joint_state_topics[0], rig.joint_state(), rig.time)
        if rig.time % _CAMERA_PERIOD == 0:
            for view, picture in photograph(scene, rig.arm.position).items():
                observer.add(
                    profile.cameras[view], image(rig.time, picture * (not black)), rig.time
                )
        observer.follow(rig.report)
        if observer.poll(rig.time):
            due = rig.time + nanoseconds(latency)
        if (request := observer.pending) and rig.time >= due:
            chunk = engine.infer(request.observation(), request.restart)
            observer.complete(request)
            rig.supervisor.add_chunk(request.answer(chunk, latency), rig.now)
            chunks += 1
        rig.task = observer.report(rig.time) if observer.inputs.are_fresh(rig.time) else rig.task
        touched = scene.touched(rig.arm.position)
    fault = "" if rig.supervisor.armed else rig.report.reason
    return Outcome(touched, (rig.time - started) / SECOND, chunks, fault, rig.report.continuous)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--mode", choices=MODES, default=MODES[0])
    parser.add_argument("--latency", type=float, default=0.6, help="seconds")
    parser.add_argument("--black", action="store_true", help="cover the cameras")
    parser.add_argument("--shift", type=int, default=0, help="name another block in each scene")
    add_model_options(parser)
    parser.set_defaults(checkpoint=str(demo.CHECKPOINT))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    engine = EngineOptions.from_settings(vars(arguments), None).open()
    times, wrong, chunks, faults = [], 0, [], 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.episodes):
        colour = COLOURS[(seed + arguments.shift) % len(COLOURS)]
        settings = arguments.mode, arguments.latency, arguments.black
        outcome = run_episode(engine, Scene.random(seed), f"touch the {colour} block", *settings)
        faults += bool(outcome.fault)
        wrong += outcome.touched not in (colour, None)
        if outcome.touched == colour:
            times.append(outcome.seconds)
            chunks.append(outcome.chunks)
    low, high = binomtest(len(times), arguments.episodes).proportion_ci(method="wilson")
    print(
        f"{len(times)} of {arguments.episodes} succeeded (95 % interval {low:.0%} to {high:.0%}), "
        f"in a median of {np.median(times):.1f} s and {np.median(chunks):g} chunks "
        f"(at least {min(chunks, default=0)}); "
        f"{wrong} touched another block and {faults} ended in a fault"
    )


if __name__ == "__main__":
    main()
