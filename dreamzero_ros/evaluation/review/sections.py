"""One trial's section of a review: its video, its marks and its plots on one time line."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from dreamzero_ros.data.chunks import chunk_name
from dreamzero_ros.data.episode import Episode, Mark, Trial
from dreamzero_ros.data.series import ROUNDING
from dreamzero_ros.evaluation import plots
from dreamzero_ros.evaluation.html import data_url, jpeg_url, render
from dreamzero_ros.evaluation.plots import LineStyle, Panel
from dreamzero_ros.evaluation.review import causes
from dreamzero_ros.evaluation.review.causes import MARK_COLOURS, Surprise, label_of
from dreamzero_ros.evaluation.review.video import VideoComposer

PART_SECONDS = 120.0
"""A longer trial is shown in parts, so that single chunks can still be made out in its plots."""

_TARGETS = LineStyle("#bc4c00", 1.3, (3, 1.5))
_COMMANDS = LineStyle("#0969da", 1.2)
_STYLES = {"measured": plots.MEASURED, "commands": _COMMANDS, "the model's targets": _TARGETS}
_SURPRISE = LineStyle("#8250df", 0, marker="o")
_USUAL = LineStyle("#59636e", 0, marker="_")
_LONGEST_GAP = 0.5
"""Seconds between two samples, beyond which no line joins them."""
_THUMBNAIL_WIDTH = 300


class TrialSections:
    """Makes the HTML for one trial. On the page, times count from the trial's start."""

    def __init__(
        self,
        episode: Episode,
        trial: Trial,
        marks: Sequence[Mark],
        surprises: Mapping[str, Surprise],
        units: Mapping[str, str],
    ) -> None:
        """`units` has each joint that is plotted."""
        self._units = units
        self._episode = episode
        self._trial = trial
        names = map(chunk_name, trial.chunks)
        self._surprises = {name: surprises[name] for name in names if name in surprises}
        self._composer = VideoComposer(episode.cameras, trial.chunks)
        self._end = max(trial.end + trial.aftermath, trial.start + 0.1)
        self.marks = [mark for mark in marks if trial.start <= mark.time <= self._end]
        self._bands = causes.bands_of(episode, trial)
        self.causes = list(causes.summary(trial, self.marks, self._bands, self._surprises.values()))

    def last_image(self) -> str:
        """The cameras at the end, as a data URL."""
        time = self._last_image_time(self._end)
        return jpeg_url([self._composer.cameras(time)], _THUMBNAIL_WIDTH)

    def parts(self, anchor: str, title: str, scene: str) -> Iterator[tuple[str, str]]:
        """Yield the anchor and the HTML of each part. The first has the anchor `scene` too."""
        count = math.ceil((self._end - self._trial.start) / PART_SECONDS)
        edges = np.linspace(self._trial.start, self._end, count + 1).tolist()
        for number, (start, end) in enumerate(pairwise(edges), 1):
            own = f"{anchor}-{number}" if number > 1 else anchor
            heading = f"{title}, part {number} of {count}" if count > 1 else title
            yield own, self._html(own, heading, scene * (number == 1), start, end)

    def _html(self, anchor: str, title: str, scene: str, start: float, end: float) -> str:
        origin = self._trial.start
        marks = [mark for mark in self.marks if start <= mark.time <= end]
        marks = [mark._replace(time=round(mark.time - origin, 3)) for mark in marks]
        bands = [
            band._replace(start=max(band.start, start) - origin, end=min(band.end, end) - origin)
            for band in self._bands
            if band.start < end and start < band.end
        ]
        moments = [(m.time, label_of(m), MARK_COLOURS[m.kind], m.text) for m in marks]
        moments += [
            (round(band.start, 3), band.label, band.colour, "")
            for band in bands
            if band.end - band.start >= causes.LONG_WAIT
        ]
        panels = self._surprise_panel() | {
            name: Panel(unit, self._curves(name, start, end)) for name, unit in self._units.items()
        }
        lines = [(mark.time, MARK_COLOURS[mark.kind]) for mark in marks]
        return render(
            "trial.html",
            anchor=anchor,
            title=title,
            scene=scene,
            trial=self._trial,
            facts=_facts(self._trial),
            causes=self.causes,
            start=round(start - origin, 3),
            end=round(end - origin, 3),
            last_image_time=round(self._last_image_time(end) - origin, 3),
            views=list(self._episode.cameras),
            rate=self._composer.rate(start, end),
            video=data_url("video/webm", self._composer.video(start, end)),
            marks=marks,
            label_of=label_of,
            bands=bands,
            moments=sorted(moments),
            colours=MARK_COLOURS,
            styles=_STYLES,
            plot=plots.plot(panels, (start - origin, end - origin), lines, bands),
            calls=list(self._calls(start, end)),
        )

    def _surprise_panel(self) -> dict[str, Panel]:
        if not self._surprises:
            return {}
        times, values, usual = np.transpose(list(self._surprises.values()))
        times -= self._trial.start
        curves = [(_USUAL, np.array([times, usual])), (_SURPRISE, np.array([times, values]))]
        return {f"{plots.SURPRISE} (● this trial, – the usual)": Panel("", curves, from_zero=True)}

    def _calls(self, start: float, end: float) -> Iterator[dict[str, object]]:
        """For each chunk, what the model received, what it predicted, and what came of that."""
        chunks = self._trial.chunks
        for index, chunk in enumerate(chunks):
            if not (start <= max(chunk.observed, self._trial.start) <= end):
                continue
            received, predicted = self._composer.canvases(index)
            is_last = index + 1 == len(chunks)
            following = b"" if is_last else self._composer.canvases(index + 1).received
            files = {"received": received, "predicted": b"".join(predicted[-1:]), "next": following}
            no_surprise = (
                "none before a restart" if not is_last and chunks[index + 1].restarted else "–"
            )
            yield {name: file and data_url("image/jpeg", file) for name, file in files.items()} | {
                "time": round(max(chunk.observed - self._trial.start, 0), 3),
                "no_prediction": chunk.no_prediction,
                "surprise": self._surprises.get(chunk_name(chunk), no_surprise),
            }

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
    reasons = Counter(chunk.no_prediction for chunk in chunks if not chunk.predicted)
    facts["No prediction"] = "; ".join(f"for {count}, {why}" for why, count in reasons.items())
    return {name: text for name, text in facts.items() if text}


def _steps(goals: np.ndarray, end: float) -> np.ndarray:
    """A curve on which each goal stands until the next."""
    times, positions = goals[:, goals[0] <= end]
    return np.array([np.append(times, end).repeat(2)[1:-1], positions.repeat(2)])
