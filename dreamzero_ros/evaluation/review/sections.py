"""One trial's section of a review: its video, its marks and its plots on one time line."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from dreamzero_ros.data.story import Story
from dreamzero_ros.data.trials import Mark, RecordedTrial
from dreamzero_ros.evaluation import plots
from dreamzero_ros.evaluation.pages import at_width, data_url, jpeg_url, render
from dreamzero_ros.evaluation.plots import Panel, Pen
from dreamzero_ros.evaluation.review.screen import Screen

PART_SECONDS = 120.0
"""A longer trial is shown in parts, so that single chunks can still be made out in its plots."""

_TARGETS = Pen("#bc4c00", 1.3, (3, 1.5))
_COMMANDS = Pen("#0969da", 1.2)
_PENS = {"measured": plots.MEASURED, "commands": _COMMANDS, "the model's targets": _TARGETS}
_COLOURS = {
    "grasp": "#1a7f37",
    "release": "#1b9aa3",
    "limit": "#d4a72c",
    "restart": "#8250df",
    "stop": "#59636e",
    "fault": "#cf222e",
}
_LONGEST_GAP = 0.5
"""Seconds between two samples, beyond which no line joins them."""
_THUMBNAIL_WIDTH = 300


class TrialSections:
    """Makes the HTML for one trial. On the page, times count from the trial's start."""

    def __init__(self, story: Story, trial: RecordedTrial, units: Mapping[str, str]) -> None:
        """`units` has each joint that is plotted."""
        self._units = units
        self._story = story
        self._trial = trial
        self._screen = Screen(story, trial.chunks)
        self._end = max(story.aftermath_end(trial), trial.start + 0.1)
        self.marks = [mark for mark in story.marks if trial.start <= mark.time <= self._end]

    def last_image(self) -> str:
        """The cameras at the end, as a data URL."""
        time = self._last_image_time(self._end)
        return jpeg_url(at_width(self._screen.cameras(time), _THUMBNAIL_WIDTH))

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
        marks = [
            Mark(round(time - origin, 3), kind, text)
            for time, kind, text in self.marks
            if start <= time <= end
        ]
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
            views=list(self._story.reels),
            predicted=self._screen.has_predictions,
            video=data_url("video/webm", self._screen.video(start, end)),
            marks=marks,
            colours=_COLOURS,
            pens=_PENS,
            plot=plots.plot(panels, (start - origin, end - origin), moments),
        )

    def _last_image_time(self, end: float) -> float:
        times = (time for reel in self._story.reels.values() for time in reel.times if time <= end)
        return max(times, default=end)

    def _curves(self, joint: str, start: float, end: float) -> list[tuple[Pen, np.ndarray]]:
        story = self._story
        curves = []
        for pen, source in ((plots.MEASURED, story.measured), (_COMMANDS, story.setpoints)):
            if joint in source:
                shown = source[joint][:, (start <= source[joint][0]) & (source[joint][0] <= end)]
                curves.append((pen, plots.broken_at_gaps(shown, _LONGEST_GAP)))
        if joint in story.gripper_goals:
            curves.append((_COMMANDS, _steps(story.gripper_goals[joint], end)))
        targets = [
            np.array([chunk.times_of(np.arange(chunk.rows)), chunk.targets[joint]])
            for chunk in self._trial.chunks
            if joint in chunk.targets and chunk.observed <= end
        ]
        curves.append((_TARGETS, plots.joined(each for each in targets if each[0, -1] >= start)))
        return [(pen, curve - [[self._trial.start], [0]]) for pen, curve in curves]


def _facts(trial: RecordedTrial) -> dict[str, str]:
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
