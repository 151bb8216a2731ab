"""Counts jumps, exceeded limits and forbidden contacts under a hostile operator."""

import argparse
from collections import Counter

import numpy as np

from support.cells import CELLS
from support.hostile_episodes import Judge, aims
from support.operators import hostile_profile, run_episode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--unchecked", action="store_true", help="without collision checking")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.episodes)
    for index, (name, make) in enumerate(CELLS.items()):
        cell = make()
        judge = Judge(cell)
        outcomes = {}
        for seed in seeds[index :: len(CELLS)]:
            profile = hostile_profile(cell, seed, not arguments.unchecked)
            poses = aims(cell, judge, np.random.default_rng(seed))
            outcomes[seed] = run_episode(cell, profile, judge, seed, poses)
        every = outcomes.values()
        shares = np.max([outcome.shares for outcome in every], axis=0)
        print(
            f"{name}: {len(every)} episodes, {sum(o.takeovers for o in every)} take-overs, and "
            f"{np.median([o.followed for o in every]):.1f} rad for the operator at the median\n"
            f"  largest share of the limits of velocity, acceleration and jerk: {shares.round(4)}\n"
            f"  with a contact: {[seed for seed, o in outcomes.items() if o.contacts]}\n"
            f"  out of range: {[seed for seed, o in outcomes.items() if not o.in_range]}\n"
            f"  moved while held: {[seed for seed, o in outcomes.items() if o.unbidden > 1e-9]}\n"
            f"  faults: {dict(Counter(code for o in every for code in o.faults))}",
            flush=True,
        )


if __name__ == "__main__":
    main()
