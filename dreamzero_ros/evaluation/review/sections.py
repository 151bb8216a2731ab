"""One trial's section of a review: its video, its marks and its plots on one time line."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from dreamzero_ros.data.episode import Episode, Mark, Trial
from dreamzero_ros.data.series import ROUNDING
from dreamzero_ros.evaluation import plots
from dreamzero_ros.evaluation.html import data_url, jpeg_url, render
from dreamzero_ros.evaluation.plots import LineStyle, Panel
from dreamzero_ros.evaluation.review.video import VideoComposer

PART_SECONDS = 120.0
"""A longer trial is shown in parts, so that single chunks can still be made out in its plots."""

_TARGETS = LineStyle("#bc4c00", 1.3, (3, 1.5))
_COMMANDS = LineStyle("#0969da", 1.2)
_STYLES = {"measured": plots.MEASURED, "commands": _COMMANDS, "the model's targets": _TARGETS}
_COLOURS = {
    "grasp": "#1a7f37",
    "release": "#1b9aa3",
    "limit": "#d4a72c",
    "refusal": "#d4a72c",
    "restart": "#8250df",
    "stop": "#59636e",
    "fault": "#cf222e",
}
_LONGEST_GAP = 0.5
"""Seconds between two samples, beyond which no line joins them."""
_THUMBNAIL_WIDTH = 300


def marks_of(episode: Episode) -> list[Mark]:
    """The marks that are shown, in order. Grips are told by their goals, or else by the fingers."""
    marks = [mark for mark in episode.marks if mark.kind in _COLOURS]
    # Without a task a problem stops nothing, and there always is one while the node starts.
    for time, kind, text, code in episode.marks:
        if kind == "problem" and any(trial.start <= time <= trial.end for trial in episode.trials):
            marks.append(Mark(time, "fault", f"the policy node reports: {text}", code))
    for gripper in episode.profile.grippers:
        if (measured := episode.measured.get(gripper.joint)) is None:
            continue
        times, positions = episode.setpoints.get(gripper.joint, measured)
        # Fingers that are told to close stop early on a wide object.
        threshold = 0.5 if gripper.joint in episode.setpoints else 0.25
        closed = gripper.closure(np.append(measured[1, 0], positions)) > threshold
        for index in np.flatnonzero(np.diff(closed)):
            kind = "grasp" if closed[index + 1] else "release"
            marks.append(Mark(float(times[index]), kind, gripper.joint))
    return sorted(marks)


class TrialSections:
    """Makes the HTML for one trial. On the page, times count from the trial's start."""

    def __init__(
        self, episode: Episode, trial: Trial, marks: Sequence[Mark], units: Mapping[str, str]
    ) -> None:
        """`units` has each joint that is plotted."""
        self._units = units
        self._episode = episode
        self._trial = trial
        self._composer = VideoComposer(episode.cameras, trial.chunks)
        self._end = max(trial.end + trial.aftermath, trial.start + 0.1)
        self.marks = [mark for mark in marks if trial.start <= mark.time <= self._end]

    def last_image(self) -> str:
        """The cameras at the end, as a data URL."""
        time = self._last_image_time(self._end)
        return jpeg_url([self._composer.cameras(time)], _THUMBNAIL_WIDTH)

    def parts(self, anchor: str, title: str) -> Iterator[tuple[str, str]]:
        """Yield the anchor and the HTML of each part."""
        count = math.ceil((self._end - self._trial.start) / PART_SECONDS)
        edges = np.linspace(self._trial.start, self._end, count + 1).tolist()
        for number, (start, end) in enumerate(pairwise(edges), 1):
            own = f"{anchor}-{number}" if number > 1 else anchor
            heading = f"{title}, part {number} of {count}" if count > 1 else title
            yield own, self._html(own, heading, start, end)

    def _html(self, anchor: str, title: str, start: float, end: float) -> str:
        origin = self._trial.start
        marks = [mark for mark in self.marks if start <= mark.time <= end]
        marks = [mark._replace(time=round(mark.time - origin, 3)) for mark in marks]
        panels = {
            name: Panel(unit, self._curves(name, start, end)) for name, unit in self._units.items()
        }
        moments = [(mark.time, _COLOURS[mark.kind]) for mark in marks]
        return render(
            "trial.html",
            anchor=anchor,
            title=title,
            trial=self._trial,
            facts=_facts(self._trial),
            start=round(start - origin, 3),
            end=round(end - origin, 3),
            last_image_time=round(self._last_image_time(end) - origin, 3),
            views=list(self._episode.cameras),
            predicted=self._composer.has_predictions,
            video=data_url("video/webm", self._composer.video(start, end)),
            marks=marks,
            colours=_COLOURS,
            styles=_STYLES,
            plot=plots.plot(panels, (start - origin, end - origin), moments),
        )

    def _last_image_time(self, end: float) -> float:
        seen = [t[: np.searchsorted(t, end, "right")] for t, _ in self._episode.cameras.values()]
        return max((float(times[-1]) for times in seen if len(times)), default=end)

    def _curves(self, joint: str, start: float, end: float) -> list[tuple[LineStyle, np.ndarray]]:
        episode = self._episode
        is_gripper = any(gripper.joint == joint for gripper in episode.profile.grippers)
        curves = []
        for style, known in ((plots.MEASURED, episode.measured), (_COMMANDS, episode.setpoints)):
            series = known.get(joint, np.empty((2, 0)))
            if is_gripper and style is _COMMANDS:
                curves.append((style, _steps(series, end)))
            else:
                shown = series[:, slice(*np.searchsorted(series[0], [start, end + ROUNDING]))]
                curves.append((style, plots.broken_at_gaps(shown, _LONGEST_GAP)))
        targets = [
            np.array([chunk.times_of(np.arange(chunk.rows)), chunk.targets[joint]])
            for chunk in self._trial.chunks
            if joint in chunk.targets and chunk.observed <= end
        ]
        curves.append((_TARGETS, plots.joined(each for each in targets if each[0, -1] >= start)))
        return [(style, curve - [[self._trial.start], [0]]) for style, curve in curves]


def _facts(trial: Trial) -> dict[str, str]:
    """How the trial's chunks were made and how long they took, as far as that was recorded."""
    chunks = trial.chunks
    facts = {"Plan": "; ".join(dict.fromkeys(chunk.plan for chunk in chunks if chunk.plan))}
    for name, times in (
        ("Latency", [chunk.latency for chunk in chunks]),
        ("Age of the images", [chunk.image_age for chunk in chunks]),
    ):
        if known := [time for time in times if time is not None]:
            facts[name] = f"{np.median(known):.2f} s at the median, {max(known):.2f} s at worst"
    return {name: text for name, text in facts.items() if text}


def _steps(goals: np.ndarray, end: float) -> np.ndarray:
    """A curve on which each goal stands until the next."""
    times, positions = goals[:, goals[0] <= end]
    return np.array([np.append(times, end).repeat(2)[1:-1], positions.repeat(2)])
