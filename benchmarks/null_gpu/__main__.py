"""Every card, with no flags and in real time, at 14B. It needs 14 GiB of host memory.

It prints what was counted and what that projects, and fails if a count is beyond its limit.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.null_gpu.projection import RATES, Projection
from support.null_gpu_limits import violations
from support.null_gpu_runs import CARDS, episode

GIB = 1 << 30
QUALITIES = ("lossless", "realtime")


def counted_row(card: str, quality: str, counted: dict[str, Any]) -> str:
    memory, chunks = counted["plan"]["memory"], counted["windows"][4:]
    parts = ("offload" * memory["offload"], memory["weights"], "cache8" * memory["cache8"])
    sizes = (counted["free_bytes"], counted["plan"]["needed"], counted["peak_bytes"])
    cells = [card, quality, "+".join(filter(None, parts)) or "resident"]
    cells += [f"{size / GIB:.1f}" for size in sizes]
    cells += [max(chunk["syncs"] for chunk in chunks), f"{chunks[0]['pinned_bytes'] / 1e9:.2f}"]
    return "| " + " | ".join(map(str, [*cells, counted["video"]])) + " |"


def projected_cell(projection: Projection) -> str:
    window = projection.window()
    return f"{fmean(window):.2f} / {max(window):.2f} / {projection.new_instruction():.2f}"


def print_tables(results: dict[tuple[str, str], dict[str, Any]]) -> None:
    print("\nCounted. Memory is in GiB.\n")
    print("| Card | Quality | Plan | Free | Estimate | Peak | Syncs | GB at a restart | Video |")
    for (card, quality), counted in results.items():
        print(counted_row(card, quality, counted))
    cards = [card for card in RATES if (card, QUALITIES[0]) in results]
    print("\nProjected seconds: mean / worst of a window / new instruction.\n")
    print("| | " + " | ".join(cards) + " |")
    for quality, attention8 in (("lossless", False), ("realtime", False), ("realtime", True)):
        cells = (
            projected_cell(Projection(RATES[c], results[c, quality], attention8)) for c in cards
        )
        print(f"| {quality}{', 8-bit attention' * attention8} | " + " | ".join(cells) + " |")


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
