"""What the user is told about the motion. Nothing here has any effect on the arm."""

from collections.abc import Callable

from dreamzero_ros.motion.execution import Execution
from dreamzero_ros.motion.limits import Constraint
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.trajectory.plan import LimitLog
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.events import Event
from dreamzero_ros.schema.reports import MotionState
from dreamzero_ros.schema.time import SECOND

_LATENESS_SHOWN = 2 * SECOND
"""For how long a late tick counts as recent."""


class LimitNotices:
    """Tells how the limits changed each chunk or an operator's motion, and counts such chunks."""

    def __init__(self) -> None:
        self._log = LimitLog()
        """That of the last plan, also after its end."""
        self._is_chunk = False
        self._told = 0
        self.limited_chunks = 0
        self.withheld_grips = 0

    @property
    def avoided(self) -> dict[str, Constraint]:
        """The constraints that the last plan would have met, by name."""
        return self._log.avoided

    def watch(self, log: LimitLog, is_chunk: bool) -> None:
        """Turn to a plan, if it is a new one."""
        if log is not self._log:
            self._log = log
            self._is_chunk = is_chunk
            self._told = 0

    def take_news(self) -> list[Event]:
        """What the plan has run into since the last call."""
        news = self._log.limited[self._told :]
        self.limited_chunks += self._is_chunk and bool(news) and not self._told
        self.withheld_grips += sum(reason.code == "grip" for reason in news)
        self._told += len(news)
        return [Event("limit", reason) for reason in news]


class LateTicks:
    """Counts the ticks that came late, and warns when one follows soon after another."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._last: int | None = None
        self.count = 0

    def add(self, now: Now) -> None:
        if self.any_recent(now):
            self._notify("the motion node's ticks are late; keep a core free for it")
        self.count += 1
        self._last = now.steady

    def any_recent(self, now: Now) -> bool:
        return self._last is not None and now.steady - self._last < _LATENESS_SHOWN


def armed_state(execution: Execution, awaited: str, now: Now) -> tuple[MotionState, str]:
    """Whether an armed robot moves or holds, and the reason that `MotionStatus` gives for it."""
    if execution.link.paused:
        return MotionState.HOLDING, "the controller is paused: its speed scaling is 0"
    if execution.plan and execution.waiting_for:
        return MotionState.MOVING, f"waiting for {listing(execution.waiting_for)}"
    if not execution.at_rest(now):
        return MotionState.MOVING, "moving" if execution.plan else "braking"
    return MotionState.HOLDING, f"waiting for {awaited}"
