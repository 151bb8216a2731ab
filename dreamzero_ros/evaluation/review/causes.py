"""What a review points out: the marks, the spans and the summary of each trial."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dreamzero_ros.data.chunks import chunk_name
from dreamzero_ros.data.episode import Episode, Mark, Trial
from dreamzero_ros.evaluation.plots import Band
from dreamzero_ros.schema.errors import listing

MARK_COLOURS = {
    "grasp": "#1a7f37",
    "release": "#1b9aa3",
    "limit": "#d4a72c",
    "refusal": "#d4a72c",
    "restart": "#8250df",
    "hold": "#bc4c00",
    "stop": "#59636e",
    "fault": "#cf222e",
}
LONG_WAIT = 2.0
"""The seconds from which a wait is pointed out, and not only drawn."""

_WAIT_COLOUR = "#d0d7de"
_OPERATOR_COLOUR = "#ffc680"
_ONLY_SLOWING = ("velocity", "acceleration")
_LEAST_ALIKE = 3
"""So many chunks make a usual surprise."""


class Surprise(NamedTuple):
    """That of one chunk's prediction."""

    time: float
    """When the frames were observed that it is judged by."""
    value: float
    usual: float
    """The median of like chunks, or NaN if those are too few."""

    def __str__(self) -> str:
        ratio = f", {self.value / self.usual:.1f} × the usual" if self.usual > 0 else ""
        return f"{self.value:.2f}{ratio}"


def marks_of(episode: Episode) -> list[Mark]:
    """The marks that are shown, in order. Grips are told by their goals, or else by the fingers."""
    marks = [mark for mark in episode.marks if mark.kind in MARK_COLOURS]
    for mark in episode.marks:
        # Without a task a problem stops nothing, and there always is one while the node starts.
        if mark.kind == "problem" and any(t.start <= mark.time <= t.end for t in episode.trials):
            marks.append(mark._replace(kind="fault", text=f"the policy node reports: {mark.text}"))
        elif mark.kind == "notice" and mark.code == "operator_device":
            marks.append(mark._replace(kind="hold"))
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


def label_of(mark: Mark) -> str:
    """A limit is named by its code and its subjects, whatever the release's sentence was."""
    if mark.kind == "limit" and mark.subjects and mark.code not in ("grip", "given_up"):
        return f"{mark.code} limit: {listing(mark.subjects)}"
    return f"{mark.kind}: {mark.text}"


def bands_of(episode: Episode, trial: Trial) -> list[Band]:
    """The times in a trial for which the arm waited, or an operator had it."""
    spans = [(max(a, trial.start), min(b, trial.end), label) for a, b, label in episode.waits]
    bands = [Band(a, b, f"{label}, {b - a:.1f} s", _WAIT_COLOUR) for a, b, label in spans if a < b]
    for start, end, _ in trial.takeovers:
        bands.append(Band(start, end, f"the operator, {end - start:.1f} s", _OPERATOR_COLOUR))
    return sorted(bands)


def surprises_of(episodes: Sequence[Episode]) -> dict[str, Surprise]:
    """By chunk name. The usual level depends on the settings, and rises through a window."""
    alike = defaultdict[object, dict[str, tuple[float, float]]](dict)
    for trial in (trial for episode in episodes for trial in episode.trials):
        place = 0
        for chunk, following in zip(trial.chunks, trial.chunks[1:], strict=False):
            place = 0 if chunk.restarted else place + 1
            if chunk.surprise is not None:
                kind = place, repr(sorted(trial.settings.items()))
                alike[kind][chunk_name(chunk)] = following.observed, chunk.surprise
    surprises: dict[str, Surprise] = {}
    for own in alike.values():
        values = [value for _, value in own.values()]
        usual = float(np.median(values)) if len(values) >= _LEAST_ALIKE else np.nan
        surprises |= {name: Surprise(*each, usual) for name, each in own.items()}
    return surprises


def summary(
    trial: Trial, marks: Sequence[Mark], bands: Sequence[Band], surprises: Collection[Surprise]
) -> Iterator[str]:
    """What may explain a trial's outcome, beside its faults."""
    if black := trial.settings.get("black_views"):
        yield f"blacked out for the model: {black}"
    waits = [band for band in bands if band.colour == _WAIT_COLOUR]
    longest = max(waits, key=lambda band: band.end - band.start, default=None)
    if longest and longest.end - longest.start >= LONG_WAIT:
        yield longest.label
    limits = (mark for mark in marks if mark.kind == "limit" and mark.code not in _ONLY_SLOWING)
    counts = Counter[str]()
    for mark in limits:  # The subjects of any other limit are a pair.
        parts = (
            [(joint,) for joint in mark.subjects] if mark.code == "position" else [mark.subjects]
        )
        counts.update(label_of(mark._replace(subjects=subjects)) for subjects in parts)
    yield from (label + f", {count} ×" * (count > 1) for label, count in counts.most_common())
    if trial.takeovers:
        seconds = sum(each.end - each.start for each in trial.takeovers)
        yield f"the operator took over {len(trial.takeovers)} ×, for {seconds:.1f} s"
    highest = max(surprises, key=lambda each: each.value, default=None)
    unusual = [each for each in surprises if each.value > each.usual > 0]
    oddest = max(unusual, key=lambda each: each.value / each.usual, default=None)
    for name, each in (
        ("highest", highest),
        ("most unusual", oddest if oddest is not highest else None),
    ):
        if each:
            yield f"the {name} surprise, at {each.time - trial.start:.1f} s: {each}"
