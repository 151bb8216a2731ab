"""A review's pages. Each lists all trials, and holds as many as a browser takes with ease."""

import base64
import hashlib
import os
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from tqdm import tqdm

from dreamzero_ros.data.episode import Episode, Mark, Trial
from dreamzero_ros.data.recording import File
from dreamzero_ros.evaluation import plots
from dreamzero_ros.evaluation.hands import add_hand_curves
from dreamzero_ros.evaluation.html import TEMPLATES, render
from dreamzero_ros.evaluation.review.sections import TrialSections, marks_of
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.options import PolicyNodeOptions
from dreamzero_ros.schema.parameters import changed, from_values
from dreamzero_ros.utils.files import free_names, replacing

PAGE_BYTES = 48 << 20


class _Entry(NamedTuple):
    """A trial's line in the list."""

    title: str
    trial: Trial
    faults: list[str]
    last_image: str
    parts: dict[str, int]
    """The page of each part, by its anchor."""


class ReviewPages:
    """Collects trials. The sections of each page wait in a file in the folder `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self.entries: list[_Entry] = []
        self.notices: list[str] = []
        self._runs: dict[str, dict[str, object]] = {}
        self._pages = [scratch / "0"]

    def add(self, episode: Episode, files: Sequence[File]) -> None:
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
        shown: set[Mark] = set()
        for trial in tqdm(episode.trials, unit=" trials", disable=None):
            sections = TrialSections(episode, trial, marks, units)
            number = len(self.entries) + 1
            title = f"Trial {trial.notice.trial}" if trial.notice else f"Task {number}"
            parts = {own: self._place(html) for own, html in sections.parts(f"t{number}", title)}
            faults = [mark.text for mark in sections.marks if mark.kind == "fault"]
            self.entries.append(_Entry(title, trial, faults, sections.last_image(), parts))
            shown.update(sections.marks)
        for mark in marks:
            if mark.kind == "fault" and mark not in shown:
                name, seconds = episode.locate(mark.time)
                self.notices.append(f"{name}, at {seconds:.0f} s and in no trial: {mark.text}")

    def write(self, out: Path) -> int:
        """Write the first page to `out` and any others beside it, and return how many there are."""
        paths = list(islice(free_names(out, partial(_is_page_of, out)), len(self._pages)))
        script = (TEMPLATES / "review.js").read_text("utf-8")
        for page, path in enumerate(paths):
            html = render(
                "review.html",
                page=page,
                pages=[each.name for each in paths],
                entries=self.entries,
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

    def _place(self, html: str) -> int:
        content = html.encode(errors="replace")
        last = self._pages[-1]
        if last.exists() and last.stat().st_size + len(content) > PAGE_BYTES:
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
