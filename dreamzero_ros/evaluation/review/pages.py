"""A review's pages. Each lists all trials, and holds as many as a browser takes with ease."""

import base64
import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from tqdm import tqdm

from dreamzero_ros.data.episode import Episode, Trial
from dreamzero_ros.data.recording import File
from dreamzero_ros.data.selection import Number
from dreamzero_ros.evaluation import plots
from dreamzero_ros.evaluation.hands import add_hand_curves
from dreamzero_ros.evaluation.html import TEMPLATES, render
from dreamzero_ros.evaluation.review.causes import Surprise, marks_of
from dreamzero_ros.evaluation.review.sections import TrialSections
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.options import PolicyNodeOptions
from dreamzero_ros.schema.parameters import changed, from_values
from dreamzero_ros.utils.files import free_names, replacing

PAGE_BYTES = 48 << 20


class _Entry(NamedTuple):
    """A trial's line in the list."""

    title: str
    trial: Trial
    scene: str
    """The anchor under which it is shown beside its scene's other variants, if it is."""
    faults: list[str]
    causes: list[str]
    last_image: str
    parts: dict[str, int]
    """The page of each part, by its anchor."""

    @property
    def verdict(self) -> str:
        return self.trial.verdict or "not judged"

    @property
    def page(self) -> int:
        return min(self.parts.values())


class ReviewPages:
    """Collects trials. The sections of each page wait in a file in the folder `scratch`."""

    def __init__(self, scratch: Path, surprises: Mapping[str, Surprise], several: bool) -> None:
        """With `several` series of trials, each trial's number has that of its series before it."""
        self._surprises = surprises
        self._several = several
        self.entries: list[_Entry] = []
        self.notices: list[str] = []
        self._runs: dict[str, dict[str, object]] = {}
        self._pages = [scratch / "0"]

    def add(
        self, episode: Episode, files: Sequence[File], numbers: Sequence[Number | None]
    ) -> None:
        """`numbers` has that of each trial, or None for one that is not wanted."""
        for bag, settings in files:
            options = from_values(PolicyNodeOptions, settings.parameters)
            self._runs[bag.path.name] = changed(options, PolicyNodeOptions)
        self.notices += episode.warnings
        units = plots.units_of(episode.profile, episode.urdf)
        try:
            units = add_hand_curves(episode) | units
        except ProfileError as error:
            self.notices.append(f"{episode.name}: no poses are shown: {error}")
        marks = marks_of(episode)
        chosen = [(t, number) for t, number in zip(episode.trials, numbers, strict=True) if number]
        for trial, number in tqdm(chosen, unit=" trials", disable=None):
            self._add_trial(
                TrialSections(episode, trial, marks, self._surprises, units), trial, number
            )
        for mark in (mark for mark in marks if mark.kind == "fault"):
            if not any(t.start <= mark.time <= t.end + t.aftermath for t in episode.trials):
                name, seconds = episode.locate(mark.time)
                self.notices.append(f"{name}, at {seconds:.0f} s and in no trial: {mark.text}")

    def _add_trial(self, sections: TrialSections, trial: Trial, number: Number) -> None:
        notice = trial.notice
        title = (
            f"{'Trial' if notice else 'Task'} {f'{number.series}.' * self._several}{number.trial}"
        )
        title += f", attempt {number.attempt}" * (number.attempt > 1)
        scene = f"scene{number.series}-{notice.scene}" if notice and trial.verdict != "void" else ""
        # A scene stays on one page, unless that would become far too large.
        goes_on = scene and self.entries and self.entries[-1].scene == scene
        room = 2 * PAGE_BYTES if goes_on else PAGE_BYTES
        parts = sections.parts(f"t{len(self.entries) + 1}", title, scene)
        places = {anchor: self._place(html, room) for anchor, html in parts}
        faults = [mark.text for mark in sections.marks if mark.kind == "fault"]
        image = sections.last_image()
        self.entries.append(_Entry(title, trial, scene, faults, sections.causes, image, places))

    def write(self, out: Path) -> int:
        """Write the first page to `out` and any others beside it, and return how many there are."""
        paths = list(islice(free_names(out, partial(_is_page_of, out)), len(self._pages)))
        script = (TEMPLATES / "review.js").read_text("utf-8")
        scenes = Counter((entry.scene, entry.page) for entry in self.entries if entry.scene)
        for page, path in enumerate(paths):
            html = render(
                "review.html",
                page=page,
                pages=[each.name for each in paths],
                entries=self.entries,
                compared={scene for scene, count in scenes.items() if count > 1},
                notices=dict.fromkeys(self.notices),
                runs=self._runs,
                sections=self._pages[page].read_text("utf-8"),
                script=script,
                script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
                left=plots.LEFT,
                right=plots.RIGHT,
            )
            with replacing(path) as draft:
                draft.write_text(html + _signature(out) * bool(page), "utf-8", "replace")
        return len(paths)

    def _place(self, html: str, room: int) -> int:
        content = html.encode(errors="replace")
        last = self._pages[-1]
        if last.exists() and last.stat().st_size + len(content) > room:
            self._pages.append(last.with_name(str(len(self._pages))))
        with self._pages[-1].open("ab") as file:
            file.write(content)
        return len(self._pages) - 1


def _signature(first: Path) -> str:
    """How each further page of a review ends."""
    return f"<!-- It goes on from {quote(os.fsencode(first.name))} -->\n"


def _is_page_of(first: Path, path: Path) -> bool:
    """Whether a file is a page of the review that is being replaced."""
    return path == first or (
        path.is_file() and path.read_bytes().endswith(_signature(first).encode())
    )
