"""The policy node's loop beside a `Rig`, in simulated time."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import Embodiment
from dreamzero_ros.schema.reports import Receipt
from dreamzero_ros.schema.time import SECOND, nanoseconds
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.decoding import Frames
from dreamzero_ros.sensing.observer import Observer
from support.rig import TICK, Rig

_STATUS_PERIOD = 4 * TICK
"""The motion node reports this often, and at once when it asks for a chunk."""


class Model(Protocol):
    """An engine that says how long its work takes."""

    def prepare(self, frames: Frames) -> Iterable[float]:
        """Do the steps of a look-ahead, and give the seconds of each before it is done."""

    def infer(self, capture: Capture, now: int) -> tuple[Any, float]:
        """A chunk, and the seconds from now until it is ready."""


class PolicyLoop:
    """Has one worker compute chunks and look ahead, by the same calls as the node."""

    def __init__(self, rig: Rig, embodiment: Embodiment, model: Model, head_start: bool) -> None:
        self._rig = rig
        self._model = model
        self.observer = Observer(Binding(rig.profile, embodiment), rig.notices.append)
        self.observer.forecast.head_start = head_start
        self.captures: list[Capture] = []
        self.receipts: list[Receipt] = []
        """One for each capture whose chunk the motion node accepted."""
        self._work: Iterator[float] = iter(())
        self._busy_until = 0

    def tick(self, images: dict[str, Any]) -> None:
        """Advance the rig by one tick, in which these topics deliver an image."""
        rig = self._rig
        observer = self.observer
        rig.tick()
        observer.add(rig.profile.joint_state_topics[0], rig.joint_state(), rig.time)
        for topic, message in images.items():
            observer.add(topic, message, rig.time)
        report = rig.report
        if report.wanted_since == rig.time or rig.time % _STATUS_PERIOD == 0:
            observer.follow(report)
        self._run_worker()
        if observer.inputs.are_fresh(rig.time):
            rig.task = observer.report(rig.time)

    def _run_worker(self) -> None:
        now = self._rig.time
        free_since = max(self._busy_until, now - TICK)  # So that a short step costs no whole tick.
        while self._busy_until <= now:
            if (seconds := next(self._work, None)) is not None:
                self._busy_until = free_since = free_since + nanoseconds(seconds)
                continue
            free_since = now
            if capture := self.observer.poll(now):
                self._work = self._infer(capture)
            elif (frames := self.observer.look_ahead()) is not None:
                self._work = self._prepare(frames)
            else:
                return

    def _infer(self, capture: Capture) -> Iterator[float]:
        rig = self._rig
        chunk, seconds = self._model.infer(capture, rig.time)
        yield max(seconds, 0)
        if not self.observer.complete(capture):
            return
        if receipt := rig.supervisor.add_chunk(capture.answer(chunk, seconds), rig.now):
            self.observer.follow(rig.report)
            self.observer.expect(receipt)
            self.captures.append(capture)
            self.receipts.append(receipt)

    def _prepare(self, frames: Frames) -> Iterator[float]:
        started = self._rig.time
        steps = iter(self._model.prepare(frames))
        while (seconds := next(steps, None)) is not None:
            yield seconds
            if not self.observer.may_look_ahead():
                break
        if frames:
            self.observer.forecast.note_look_ahead((self._rig.time - started) / SECOND)
