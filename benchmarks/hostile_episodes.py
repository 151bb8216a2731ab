"""Counts forbidden contacts under hostile chunks, with and without collision checking."""

import argparse
from collections import Counter

import numpy as np

from support.cells import CELLS
from support.hostile_episodes import Judge, run_episode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.episodes)
    print("| Cell | Checked | Episodes | With a forbidden contact | Faults | Median travel, rad |")
    print("|---" * 6 + "|")
    for index, (name, make) in enumerate(CELLS.items()):
        cell = make()
        judge = Judge(cell)
        for checked in (True, False):
            profile = cell.profile(checked)
            outcomes = {s: run_episode(cell, profile, judge, s) for s in seeds[index :: len(CELLS)]}
            touched = {seed: o.contacts for seed, o in outcomes.items() if o.contacts}
            faults = Counter(o.fault for o in outcomes.values() if o.fault)
            travel = np.median([o.travel for o in outcomes.values()])
            cells = name, "yes" if checked else "no", len(outcomes), len(touched), faults.total()
            print(f"| {' | '.join(map(str, cells))} | {travel:.1f} |", flush=True)
            if checked and (touched or faults):
                print(touched, faults)


if __name__ == "__main__":
    main()
