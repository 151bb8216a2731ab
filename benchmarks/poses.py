"""The solver's time, real paths of a hand sent as poses, and hostile episodes of poses."""

import argparse
import time
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np

from dreamzero_ros.schema.options import MODES
from support.cells import panda, ur5
from support.hostile_episodes import Judge
from support.pose_episodes import AIMS, hand_path, run_episode
from support.poses import CONVENTIONS, Reference, answer, as_actions, binding_for, with_poses
from support.recorded_motion import Demonstration

CELLS = {"Panda": panda, "UR5": ur5}


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def solver(chunks: int = 300) -> None:
    """In each chunk, every joint moves by up to 0.6 rad."""
    print("| Arm | Actions | Median, ms | 99th percentile | Worst, mm | Stopped short |")
    print("|---" * 6 + "|")
    for (name, make), (space, convention) in product(CELLS.items(), CONVENTIONS.items()):
        cell = make()
        profile = with_poses(cell, convention)
        binding = binding_for(profile, cell.urdf)
        reference = Reference(cell.urdf, profile.arms[0])
        generator = np.random.default_rng(0)
        seconds, errors = [], []
        for start, end in cell.home + generator.uniform(-0.3, 0.3, (chunks, 2, len(cell.home))):
            measured, *rows = reference.path(np.linspace(start, end, 25))
            path = np.array(rows)
            grips = np.zeros((24, len(profile.grippers)))
            actions = np.hstack([as_actions(profile.arms[0], path, measured), grips])
            positions = dict(zip(profile.joint_names, [*start, 0.04], strict=False))
            began = time.perf_counter()
            chunk = answer(binding, actions, positions)
            seconds.append(time.perf_counter() - began)
            if not chunk.shortfall:
                reached = reference.path(chunk.absolute[:, : len(start)])
                errors.append(np.linalg.norm((reached - path)[:, :3, 3], axis=1).max())
        times = (f"{1000 * each:.1f}" for each in np.percentile(seconds, [50, 99]))
        print_row(name, space, *times, f"{1000 * max(errors):.3f}", chunks - len(errors))


def recorded(bags: list[Path]) -> None:
    print("\n| Controller | Execution | Actions | Worst distance from the run of joints, mm |")
    print("|---" * 4 + "|")
    demonstrations = [Demonstration.read(path) for path in bags]
    for controller, mode in product(("soft", "stiff"), MODES):
        by_joints = [hand_path(each, controller, mode, None) for each in demonstrations]
        for space, convention in CONVENTIONS.items():
            distances = (
                np.linalg.norm(hand_path(each, controller, mode, convention) - path, axis=1).max()
                for each, path in zip(demonstrations, by_joints, strict=True)
            )
            print_row(controller, mode, space, " / ".join(f"{1000 * d:.2f}" for d in distances))


def hostile(episodes: int) -> None:
    print("\n| Arm | Aim | Episodes | Stopped short | Kept apart | Contacts | Faults | Peaks |")
    print("|---" * 8 + "|")
    share = episodes // len(CELLS)
    for index, (name, make) in enumerate(CELLS.items()):
        cell = make()
        judge = Judge(cell)
        outcomes = [run_episode(cell, judge, index * share + seed) for seed in range(share)]
        for aim in AIMS:
            own = [each for each in outcomes if each.aim == aim]
            counts = (
                sum(bool(getattr(each, key)) for each in own)
                for key in ("stopped_short", "was_limited", "contacts", "fault")
            )
            speed, acceleration = np.max([(each.speed, each.acceleration) for each in own], axis=0)
            print_row(name, aim, len(own), *counts, f"{speed:.2f} / {acceleration:.2f}")
        if faults := Counter(each.fault for each in outcomes if each.fault):
            print(faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bags", nargs="*", type=Path, help="with /joint_commands and /joint_states")
    parser.add_argument("--episodes", type=int, default=300)
    arguments = parser.parse_args()
    solver()
    if arguments.bags:
        recorded(arguments.bags)
    if arguments.episodes:
        hostile(arguments.episodes)


if __name__ == "__main__":
    main()
