"""The results as a table for the terminal, and as CSV files."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from dreamzero_ros.trials.results import Attempt, Results
from dreamzero_ros.trials.statistics import Comparison, Tally, comparisons, tally
from dreamzero_ros.utils.files import replacing
from dreamzero_ros.utils.text import printable

SUMMARY_FILE = "summary.csv"
TRIALS_FILE = "trials.csv"

_HEADINGS = ("Variant", "Success", "95 % interval", "Partial", "Void", "Faults", "Time", "Latency")
_FORMULA_SIGNS = ("=", "+", "-", "@")


def table(results: Results) -> str:
    instructions = results.plan.instructions
    lines = []
    for instruction in _groups(results):
        rows = [_cells(tally(results, variant, instruction)) for variant in results.plan.variants]
        title = instruction or (instructions[0] if len(instructions) == 1 else "All instructions")
        lines += [printable(title), *_aligned([_HEADINGS, *rows]), ""]
    lines.append("Time is the median of the successes. Latency is the median and the worst chunk.")
    lines += _remarks(results)
    first = next(iter(results.plan.variants))
    for variant, comparison in comparisons(results).items():
        lines.append(printable(_sentence(variant, first, comparison)))
    if remaining := len(results.order) - len(results.counted()):
        lines.append(f"{remaining} of {len(results.order)} trials are still to be run.")
    return "\n".join(lines)


def write_csv_files(results: Results, folder: Path) -> None:
    compared = comparisons(results)
    summary = []
    for instruction in _groups(results):
        for variant in results.plan.variants:
            row = tally(results, variant, instruction)._asdict()
            row |= dict.fromkeys([*Comparison._fields, "beyond_chance"])
            if not instruction and (comparison := compared.get(variant)):
                row |= comparison._asdict() | {"beyond_chance": comparison.beyond_chance}
            summary.append(row)
    _write(folder / SUMMARY_FILE, summary)
    _write(folder / TRIALS_FILE, [_attempt_row(results, attempt) for attempt in results.attempts])


def _remarks(results: Results) -> list[str]:
    """What ran for each variant, and which attempts the latencies leave out."""
    plans = {variant: tally(results, variant).model_plan for variant in results.plan.variants}
    lines = [
        printable(f"The model's plan in {name}: {plan}.") for name, plan in plans.items() if plan
    ]
    counted = results.counted().values()
    if earlier := [time for attempt in counted for time in attempt.inference_times]:
        lines.append(
            "Latency leaves out the trials of an earlier release, which timed only the model: "
            f"{median(earlier):.2f} s at the median, and {max(earlier):.2f} s at worst."
        )
    return lines


def _groups(results: Results) -> list[str]:
    """Each instruction if there are several, and then "" for all of them."""
    instructions = results.plan.instructions
    return [*instructions, ""] if len(instructions) > 1 else [""]


def _cells(own: Tally) -> list[str]:
    def seconds(value: float | None, decimals: int) -> str:
        return "–" if value is None else f"{value:.{decimals}f} s"

    interval = f"{own.interval_low:.0%} to {own.interval_high:.0%}" if own.trials else "–"
    return [
        printable(own.variant),
        f"{own.successes} of {own.trials}",
        interval,
        *map(str, (own.partial, own.void, own.faults)),
        seconds(own.median_seconds_to_success, 1),
        f"{seconds(own.median_latency, 2)}, {seconds(own.worst_latency, 2)}",
    ]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _sentence(variant: str, first: str, comparison: Comparison) -> str:
    wins = comparison.only_this_succeeded
    losses = comparison.only_first_succeeded
    if comparison.beyond_chance:
        finding = (
            f"{variant} is {'better' if wins > losses else 'worse'} than {first}, beyond chance"
        )
    else:
        finding = f"The difference between {variant} and {first} could be chance"
    return (
        f"{finding} (p = {comparison.p_value:.2g}). Of {comparison.scenes} scenes, "
        f"only {variant} succeeded in {wins}, and only {first} in {losses}."
    )


def _attempt_row(results: Results, attempt: Attempt) -> dict[str, object]:
    trial = results.trial_of(attempt)
    latencies = attempt.latencies
    return {
        "trial": trial.number,
        **trial.model_dump(exclude={"number"}),
        **attempt.model_dump(include={"verdict", "judge", "note", "began"}),
        **attempt.model_dump(include={"ended_by", "fault", "seconds"}),
        "chunks": len(latencies or attempt.inference_times),
        "median_latency": median(latencies) if latencies else None,
        "worst_latency": max(latencies, default=None),
        "worst_image_age": max(attempt.image_ages, default=None),
        "model_plan": attempt.model_plan,
    }


def _write(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    # Without the byte order mark, Excel would take the file for another encoding.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerows(list(row) for row in rows[:1])
        writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: object) -> object:
    """Round a number, and keep a spreadsheet from running text as a formula."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_SIGNS):
        return f"'{value}"
    return value
