"""Counts contacts, and motion after a stop, under hostile chunks on flawed set-ups and links."""

import argparse
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from support.hostile_episodes import Outcome
from support.hostile_setups import SetUp

_STILL = 1e-9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    groups: dict[str, list[Outcome | None]] = defaultdict(list)
    with TemporaryDirectory() as folder:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.episodes):
            setup = SetUp.drawn(seed)
            outcome = setup.run(seed, Path(folder))
            if outcome and (outcome.contacts or outcome.after_stop > _STILL):
                print(seed, setup, outcome, flush=True)
            mistake = "a mistake" if setup.mistake else "no mistake"
            for group in ("all", setup.cell, setup.controller, mistake, setup.troubled or "sound"):
                groups[group].append(outcome)
    print("| Set-ups | Episodes | Refused | Faults | Contacts | Moved after a stop | Travel, rad |")
    print("|---" * 7 + "|")
    for name, outcomes in sorted(groups.items()):
        ran = [outcome for outcome in outcomes if outcome]
        counts = np.sum([(bool(o.fault), bool(o.contacts), o.after_stop > _STILL) for o in ran], 0)
        cells = name, len(outcomes), len(outcomes) - len(ran), *counts
        print(f"| {' | '.join(map(str, cells))} | {np.median([o.travel for o in ran]):.1f} |")


if __name__ == "__main__":
    main()
