"""Every card, in three qualities, at 14B. It needs 14 GiB of host memory.

It prints what was counted and what that projects, and fails if a count is beyond its limit.
"""

import argparse
import json
import sys
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.null_gpu.projection import RATES, Projection
from dreamzero_ros.schema.options import MODES, SamplingOptions
from support import timed_model
from support.null_gpu_limits import violations
from support.null_gpu_runs import CARDS, episode

GIB = 1 << 30
QUALITIES = ("auto", "realtime", "fastest")


def counted_row(card: str, quality: str, counted: dict[str, Any]) -> str:
    memory, chunks = counted["plan"]["memory"], counted["windows"][4:]
    parts = ("offload" * memory["offload"], memory["weights"], "cache8" * memory["cache8"])
    sizes = (counted["free_bytes"], counted["plan"]["needed"], counted["peak_bytes"])
    cells = [card, quality, "+".join(filter(None, parts)) or "resident"]
    cells += [f"{size / GIB:.1f}" for size in sizes]
    cells += [max(chunk["syncs"] for chunk in chunks), f"{chunks[0]['pinned_bytes'] / 1e9:.2f}"]
    return "| " + " | ".join(map(str, [*cells, counted["video"]])) + " |"


def projected_cell(projection: Projection, quality: str, mode: str) -> str:
    """The latencies that the motion node measures in simulated time, with these costs."""
    head_start = SamplingOptions(quality).head_start
    timing = timed_model.run(projection.model(), mode, head_start)
    if timing.fell_back:
        return "falls back"
    first, *later = timing.latencies
    ages = f", images {max(timing.image_ages[1:]):.2f}" * head_start
    return f"{fmean(later):.2f} / {max(later):.2f} / {first:.2f}{ages}"


def print_tables(results: dict[tuple[str, str], dict[str, Any]]) -> None:
    print("\nCounted. Memory is in GiB.\n")
    print("| Card | Quality | Plan | Free | Estimate | Peak | Syncs | GB at a restart | Video |")
    for (card, quality), counted in results.items():
        print(counted_row(card, quality, counted))
    cards = [card for card in RATES if (card, QUALITIES[0]) in results]
    print("\nProjected seconds from the request: mean / worst / new instruction.\n")
    print("| | " + " | ".join(cards) + " |")
    for mode, quality in product(MODES, QUALITIES):
        projections = (Projection(RATES[card], results[card, quality]) for card in cards)
        cells = (projected_cell(projection, quality, mode) for projection in projections)
        print(f"| {quality}, {mode} | " + " | ".join(cells) + " |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument("--keep", type=Path, help="a folder for the counts; those there are reused")
    arguments = parser.parse_args()
    results, problems = {}, []
    for card in arguments.cards:
        for quality in QUALITIES:
            kept = arguments.keep and arguments.keep / f"{card}-{quality}.json"
            if kept and kept.exists():
                counted = json.loads(kept.read_text())
            else:
                print(f"Counting {card} in {quality}", file=sys.stderr)
                counted = episode(CARDS[card], "--quality", quality)
            if kept:
                kept.parent.mkdir(parents=True, exist_ok=True)
                kept.write_text(json.dumps(counted))
            results[card, quality] = counted
            problems += [f"{card}, {quality}: {problem}" for problem in violations(counted)]
    print_tables(results)
    print(*problems, sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
