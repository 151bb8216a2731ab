"""Simulates plans of trials: how often the intervals cover, and how often a difference is found."""

import argparse
from itertools import product

import numpy as np

from dreamzero_ros.trials.inference import power
from support.simulated_trials import coverage_of_scores, coverage_of_shares, share_found

_SCENES = (5, 10, 20, 50, 200)
_RATES = (0.02, 0.1, 0.3, 0.5, 0.8, 0.95)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", type=int, default=2000, help="for each case")
    plans = parser.parse_args().plans
    generator = np.random.default_rng(0)
    cases = list(product(_RATES, _RATES, (0, 0.8)))
    print("| Scenes | Success: least, mean | Progress: least, mean | 50 to 80 %: said, found |")
    print("|---" * 4 + "|")
    for scenes in _SCENES:
        cells = []
        for coverage in (coverage_of_shares, coverage_of_scores):
            shares = [coverage(generator, plans, scenes, *case) for case in cases]
            cells.append(f"{min(shares):.1%}, {np.mean(shares):.1%}")
        found = share_found(generator, plans, scenes, 0.5, 0.8)
        cells.append(f"{power(scenes, 0.5, 0.8):.1%}, {found:.1%}")
        print(f"| {scenes} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
