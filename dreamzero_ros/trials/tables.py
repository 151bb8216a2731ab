"""The results as a table for the terminal, and as CSV files."""

import csv
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from statistics import median

from dreamzero_ros.trials.inference import SIGNIFICANCE, WANTED_POWER, Difference, power
from dreamzero_ros.trials.plan import TrialPlan
from dreamzero_ros.trials.results import Attempt, Results
from dreamzero_ros.trials.statistics import Comparison, Tally, comparisons, tally
from dreamzero_ros.utils.files import replacing
from dreamzero_ros.utils.text import printable

SUMMARY_FILE = "summary.csv"
TRIALS_FILE = "trials.csv"

_MEASURES = ("success", "progress", "preference")
_FORMULA_SIGNS = ("=", "+", "-", "@")


def table(results: Results) -> str:
    instructions = results.plan.instructions
    lines = []
    for instruction in _groups(results):
        rows = [
            _cells(results, tally(results, name, instruction)) for name in results.plan.variants
        ]
        title = instruction or (instructions[0] if len(instructions) == 1 else "All instructions")
        lines += [printable(title), *_aligned(rows), ""]
    first = next(iter(results.plan.variants))
    if compared := comparisons(results):
        rows = [
            _difference_cells(variant, measure, difference)
            for variant, comparison in compared.items()
            for measure, difference in comparison.differences.items()
        ]
        lines += [printable(f"Against {first}, in percentage points"), *_aligned(rows), ""]
    lines.append("Time is the median of the successes. Latency is the median and the worst chunk.")
    lines += _remarks(results)
    for variant, comparison in compared.items():
        lines.append(printable(_sentence(variant, first, comparison)))
    if remaining := len(results.order) - len(results.counted()):
        lines.append(f"{remaining} of {len(results.order)} trials are still to be run.")
    return "\n".join(lines)


def outlook(plan: TrialPlan) -> str:
    """Say what difference in success a plan could find. It is "" for a plan with one variant."""
    compared = len(plan.variants) - 1
    if not compared:
        return ""
    sizes = (
        points
        for points in range(2, 101, 2)
        if power(plan.scenes, 0.5 - points / 200, 0.5 + points / 200, compared) >= WANTED_POWER
    )
    least = next(sizes, None)
    finds = "cannot find any difference in success, however large"
    if least:
        rates = f"from {50 - least // 2} % to {50 + least // 2} %"
        finds = f"finds a difference in success of {least} points, as {rates}, four times in five"
    chance = power(plan.scenes, 0.5, 0.8, compared)
    enough = next(
        scenes for scenes in count(1) if power(scenes, 0.5, 0.8, compared) >= WANTED_POWER
    )
    advice = f"; four times in five takes {enough} scenes" if plan.scenes < enough else ""
    return (
        f"With {plan.scenes} scenes, this plan {finds}. It finds a gain from 50 % to 80 % with a "
        f"chance of {100 * chance:.0f} %{advice}."
    )


def write_csv_files(results: Results, folder: Path) -> None:
    compared = comparisons(results)
    summary = []
    for instruction in _groups(results):
        for variant in results.plan.variants:
            row = tally(results, variant, instruction)._asdict()
            summary.append(row | _comparison_row(None if instruction else compared.get(variant)))
    _write(folder / SUMMARY_FILE, summary)
    _write(folder / TRIALS_FILE, [_attempt_row(results, attempt) for attempt in results.attempts])


def _comparison_row(comparison: Comparison | None) -> dict[str, object]:
    names = ("scenes", "only_this_succeeded", "only_first_succeeded", "p_value", "beyond_chance")
    row: dict[str, object] = {name: comparison and getattr(comparison, name) for name in names}
    for measure in _MEASURES:
        values = (comparison and comparison.differences.get(measure)) or [None] * 4
        parts = ("difference", "difference_low", "difference_high", "p_value")
        row |= {f"{measure}_{part}": value for part, value in zip(parts, values, strict=True)}
    return row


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
    if results.extensions:
        lines.append(
            "The plan was given more trials on the way. If that was for what its table showed, "
            "each p is too small."
        )
    return lines


def _groups(results: Results) -> list[str]:
    """Each instruction if there are several, and then "" for all of them."""
    instructions = results.plan.instructions
    return [*instructions, ""] if len(instructions) > 1 else [""]


def _cells(results: Results, own: Tally) -> dict[str, str]:
    def seconds(value: float | None, decimals: int) -> str:
        return "–" if value is None else f"{value:.{decimals}f} s"

    interval = f"{own.interval_low:.0%} to {own.interval_high:.0%}" if own.trials else "–"
    cells = {
        "Variant": printable(own.variant),
        "Success": f"{own.successes} of {own.trials}",
        "95 % interval": interval,
    }
    if results.plan.stages:
        cells["Progress"] = "–" if own.progress is None else f"{own.progress:.0%}"
    cells["Take-overs"] = str(own.takeovers)
    if any(attempt.takeovers for attempt in results.attempts):
        cells["Rescued"] = str(own.rescued)
    return cells | {
        "Partial": str(own.partial),
        "Void": str(own.void),
        "Faults": str(own.faults),
        "Time": seconds(own.median_seconds_to_success, 1),
        "Latency": f"{seconds(own.median_latency, 2)}, {seconds(own.worst_latency, 2)}",
    }


def _difference_cells(variant: str, measure: str, own: Difference) -> dict[str, str]:
    direction = "better" if own.mean > 0 else "worse"
    return {
        "Variant": printable(variant),
        "In": measure,
        "Difference": f"{100 * own.mean:+.0f}",
        "95 % interval": f"{100 * own.low:+.0f} to {100 * own.high:+.0f}",
        "p": f"{own.p_value:.2g}",
        "Finding": direction if own.p_value < SIGNIFICANCE else "could be chance",
    }


def _aligned(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """A table whose headings are the rows' keys."""
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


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
    preferred = results.preferences.get(trial.scene) if attempt.verdict != "void" else None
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
        **attempt.model_dump(include={"motion_seconds", "takeovers", "stage"}),
        "progress": results.progress(attempt),
        "preferred": None if preferred is None else preferred == trial.variant,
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
