"""Numbering the trials of recordings, and choosing among them."""

import re
from collections.abc import Collection
from typing import NamedTuple

from dreamzero_ros.data.episode import Trial
from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.trial import TrialNotice

_RANGE = re.compile(r"(?:(\d{1,9})\.)?(\d{1,9})(?:[-–](?:\1\.)?(\d{1,9}))?", re.ASCII)


def ranges_in(text: str) -> list[tuple[int | None, range]]:
    """Read a list such as `0,3,5-9`, in which `2.5-9` has the prefix 2. Other text gives none."""
    ranges = []
    for part in re.sub(r"\s*([-–])\s*", r"\1", text).strip("[] ").replace(",", " ").split():
        match = _RANGE.fullmatch(part)
        numbers = range(int(match[2]), int(match[3] or match[2]) + 1) if match else None
        if not (match and numbers):
            return []
        ranges.append((int(match[1]) if match[1] else None, numbers))
    return ranges


class Number(NamedTuple):
    """A trial's place among all that a command reads."""

    series: int
    """Each plan is a series, and so are all tasks outside of plans. They count from 1."""
    trial: int
    attempt: int


class Selection:
    """Numbers the trials that it is shown, in order, and applies `--trials` and `--variant`."""

    def __init__(self, trials: str | None = None, variants: Collection[str] = ()) -> None:
        self._text = trials
        self._ranges = None if trials is None else ranges_in(trials)
        if self._ranges == []:
            raise DreamZeroError(f"--trials is {trials!r}; give numbers and ranges, as in 1,3,5-9")
        self._variants = variants
        self.start_over()

    def start_over(self) -> None:
        self._series: dict[object, int] = {}
        self._attempts: dict[tuple[int, int], dict[int, int]] = {}
        """For each series and trial, the number of each attempt by its episode's id."""
        self._tasks = 0
        self._seen_variants: dict[str, None] = {}
        self._unnamed_plans = 0
        self._judged: dict[int, int] = {}
        """In the newest plan without a name, the episode that counts for each trial."""

    @property
    def has_several_series(self) -> bool:
        return len(self._series) > 1

    def choose(self, trial: Trial) -> Number | None:
        """The trial's number, or None if it is not wanted."""
        notice = trial.notice
        self._tasks += notice is None
        series = self._series.setdefault(notice and self._plan_of(notice), len(self._series) + 1)
        place = series, notice.trial if notice else self._tasks
        attempts = self._attempts.setdefault(place, {})
        attempt = attempts.setdefault(notice.episode_id if notice else 0, len(attempts) + 1)
        variant = trial.variant
        self._seen_variants[variant] = None
        if self._variants and variant not in self._variants:
            return None
        ranges = self._ranges
        if ranges and not any((s or 1) == series and place[1] in own for s, own in ranges):
            return None
        return Number(*place, attempt)

    def check(self) -> None:
        """After the last trial, refuse a choice that is ambiguous or names what is not there."""
        if unknown := [name for name in self._variants if name not in self._seen_variants]:
            known = listing(filter(None, self._seen_variants))
            raise DreamZeroError(f"there is no variant {listing(unknown)}; there are: {known}")
        for series, numbers in self._ranges or ():
            if series is None and self.has_several_series:
                raise DreamZeroError(
                    f"--trials {self._text} is ambiguous, since there are {len(self._series)} "
                    f"series of trials; give the numbers that `review` shows, as in 2.{numbers[0]}"
                )
            if not any(own == (series or 1) and trial in numbers for own, trial in self._attempts):
                name = f"{series}.{numbers[0]}" if series else numbers[0]
                raise DreamZeroError(f"there is no trial {name}; `review` shows the numbers")

    def _plan_of(self, notice: TrialNotice) -> object:
        """Earlier releases named no plan. Another has begun if a trial that counts is run again."""
        if notice.plan:
            return notice.plan
        if self._judged.get(notice.trial, notice.episode_id) != notice.episode_id:
            self._unnamed_plans += 1
            self._judged = {}
        if notice.verdict not in (None, "void"):
            self._judged[notice.trial] = notice.episode_id
        return self._unnamed_plans
