"""A review's pages. Each lists all trials, and holds as many as a browser takes with ease."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from dreamzero_ros.data.reels import Spool
from dreamzero_ros.data.story import Story
from dreamzero_ros.data.trials import Mark, RecordedTrial
from dreamzero_ros.evaluation import plots
from dreamzero_ros.evaluation.pages import TEMPLATES, render
from dreamzero_ros.evaluation.review.sections import TrialSections
from dreamzero_ros.schema.options import PolicyNodeOptions
from dreamzero_ros.schema.parameters import changed, from_values

PAGE_BYTES = 48 << 20


class _Leaf(NamedTuple):
    """Where one part of a trial is."""

    anchor: str
    page: int


class _Listed(NamedTuple):
    """A trial's line in the list."""

    title: str
    trial: RecordedTrial
    faults: list[str]
    last_image: str
    parts: list[_Leaf]


class Book:
    """Collects trials. Their HTML is in a temporary file until `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        self.entries: list[_Listed] = []
        self.notices: list[str] = []
        self._runs: dict[str, dict[str, object]] = {}
        self._spool = Spool(stack)
        self._pages: list[list[int]] = [[]]
        """For each page, the keys of its sections in the spool."""
        self._room = PAGE_BYTES

    @property
    def page_count(self) -> int:
        return len(self._pages)

    def add(self, story: Story) -> Iterator[RecordedTrial]:
        """Add a recording's trials, and yield each when it is done."""
        options = from_values(PolicyNodeOptions, story.settings.parameters)
        self._runs[story.name] = changed(options, PolicyNodeOptions)
        self.notices += story.warnings
        units = plots.units_of(story.settings.profile, story.urdf)
        shown: set[Mark] = set()
        for trial in story.trials:
            sections = TrialSections(story, trial, units)
            number = len(self.entries) + 1
            title = f"Trial {trial.notice.trial}" if trial.notice else f"Task {number}"
            parts = [self._place(*part) for part in sections.parts(f"t{number}", title)]
            faults = [mark.text for mark in sections.marks if mark.kind == "fault"]
            self.entries.append(_Listed(title, trial, faults, sections.last_image(), parts))
            shown.update(sections.marks)
            yield trial
        self.notices += [
            f"{story.name}, at {mark.time:.0f} s and in no trial: {mark.text}"
            for mark in story.marks
            if mark.kind == "fault" and mark not in shown
        ]

    def html(self, page: int, file_names: Sequence[str]) -> str:
        script = (TEMPLATES / "review.js").read_text("utf-8")
        return render(
            "review.html",
            page=page,
            pages=file_names,
            entries=self.entries,
            notices=self.notices,
            runs=self._runs,
            sections=(self._spool.get(key).decode() for key in self._pages[page]),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            left=plots.LEFT,
            right=plots.RIGHT,
        )

    def _place(self, anchor: str, html: str) -> _Leaf:
        content = html.encode(errors="replace")
        if len(content) > self._room and self._pages[-1]:
            self._pages.append([])
            self._room = PAGE_BYTES
        self._room -= len(content)
        self._pages[-1].append(self._spool.put(content))
        return _Leaf(anchor, len(self._pages) - 1)
