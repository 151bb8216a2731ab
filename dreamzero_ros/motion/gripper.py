"""One gripper: what it is told and when, and whether it did it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from dreamzero_ros.robot.profile import Arm, Gripper
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.time import SECOND, nanoseconds

_ARRIVED = 0.05
"""A gripper that is within this share of its stroke from its command has arrived."""
_MOVED = 0.02
"""A change by this share of the stroke counts as motion."""
_MUST_MOVE = 0.25
"""Ignoring a command is a fault if the command is at least this share of the stroke away."""

_STALLED_AFTER = nanoseconds(0.3)
"""A gripper that has moved, and then stands still for this long, has ended its stroke."""
_SLOW_AFTER = SECOND
"""The arm waits for a binary gripper that takes longer than this.

DROID's gripper takes about 0.8 s for its stroke, and the model allows for that by itself.
"""
_MUST_START_WITHIN = nanoseconds(1.5)
_MUST_END_WITHIN = 10 * SECOND


class GoalResult(NamedTuple):
    """How the newest goal of a gripper's action ended."""

    outcome: str
    """One of `succeeded`, `rejected`, `aborted` and `canceled`."""
    stalled: bool = False
    lets_go: bool = False
    """Whether this gripper stops pressing when it aborts a grasp, as the Franka Hand does."""


@dataclass
class _Stroke:
    """A command that has not been carried out yet. Times are steady."""

    halts: bool
    """Whether the arm stands still until it is carried out."""
    sent_at: int
    began: float
    """The closure from which it began."""
    last: float
    """The closure at which it was last seen to move."""
    moved_at: int | None = None
    stall: GoalResult | None = None
    """A result that called it stalled, which counts only if the fingers stop short."""

    def observe(self, closure: float, now: int) -> None:
        if abs(closure - self.last) >= _MOVED:
            self.last = closure
            self.moved_at = now


def next_closure(gripper: Gripper, closure: float, target: float) -> float | None:
    """The closure to command for `target`, or None if the gripper is to stay at `closure`.

    `target` is in the units of the gripper's joint. The gripper's mode and hysteresis are applied.
    """
    if math.isnan(target):  # The grip is withheld.
        return None
    wanted = min(max(gripper.closure(target), 0.0), 1.0)
    if gripper.mode == "binary":
        changed = abs(wanted - 0.5) >= gripper.hysteresis
        wanted = float(wanted > 0.5)
    else:
        changed = abs(wanted - closure) >= gripper.hysteresis or wanted in (0.0, 1.0)
    return wanted if changed and wanted != closure else None


class GripperLogic:
    """Spaces out one gripper's commands, and checks that each is carried out.

    A closure is 0 when open and 1 when closed. Times are steady, in nanoseconds.
    """

    def __init__(
        self, gripper: Gripper, arm: Arm | None, position: float, notify: Callable[[str], None]
    ) -> None:
        """It starts from the measured `position`, so that it is not told what it already does."""
        self.gripper = gripper
        self.arm = arm
        self._notify = notify
        self._measured = self._closure_at(position)
        self._rested = self._measured
        """The closure at which its last stroke ended."""
        end = float(self._measured > 0.5)
        self.closure = end if abs(self._measured - end) <= _ARRIVED else self._measured
        """The closure that it was last commanded."""
        self.problem: Reason | None = None
        self._deferred: tuple[float, bool] | None = None
        """The closure that is waiting to be sent, and whether the arm halts for it."""
        self._stroke: _Stroke | None = None
        self._not_before = 0

    @property
    def grasp(self) -> float | None:
        """The closure at which it came to rest after it was told to close fully, or None."""
        finished = self._stroke is None and not self.problem
        return self._rested if finished and self.closure == 1 else None

    @property
    def has_yet_to_move(self) -> bool:
        """Whether it has been told something, and shows no sign of having heard that."""
        return self._stroke is not None and self._stroke.moved_at is None

    def take_over(self, earlier: "GripperLogic") -> None:
        """Keep a grasp from before this arming. A Franka Hand fails one that is repeated."""
        grasp = earlier.grasp
        if grasp is not None and abs(self._measured - grasp) < _MOVED:
            self.closure = 1.0

    def seconds_until_free(self, now: int) -> float:
        """How long `min_interval` still holds back the next command."""
        return max(self._not_before - now, 0) / SECOND

    def request(self, closure: float, halts: bool) -> None:
        """Have `command` send a closure, in place of one that `min_interval` still holds back."""
        self._deferred = None if closure == self.closure else (closure, halts)

    def forget_deferred(self) -> None:
        self._deferred = None

    def command(self, now: int) -> float | None:
        """The position to send now, if any. It is always within the gripper's range."""
        if self._deferred is None or now < self._not_before:
            return None
        self.closure, halts = self._deferred
        self._deferred = None
        self._not_before = now + nanoseconds(self.gripper.min_interval)
        # New commands do not excuse a gripper that has ignored those before.
        ignored = self._stroke if self._stroke and self._stroke.moved_at is None else None
        sent_at = ignored.sent_at if ignored and self.gripper.mode == "proportional" else now
        self._stroke = _Stroke(halts, sent_at, self._measured, self._measured)
        return (1 - self.closure) * self.gripper.widest + self.closure * self.gripper.closed

    def holds_arm(self, now: int) -> bool:
        """Whether the arm must wait for this gripper."""
        if self._deferred and self._deferred[1]:
            return True
        if self._stroke is None:
            return False
        overdue = self.gripper.mode == "binary" and now - self._stroke.sent_at > _SLOW_AFTER
        return self._stroke.halts or overdue

    def observe(self, position: float, now: int) -> None:
        """Follow a stroke by the measured position, and note any problem. Call it on every tick."""
        measured = self._closure_at(position)
        self._measured = measured
        stroke = self._stroke
        if stroke is None:
            return
        self._rested = measured
        stroke.observe(measured, now)
        closing = self.closure > stroke.began
        if abs(measured - self.closure) <= _ARRIVED:
            self._stroke = None
        elif stroke.moved_at and now - stroke.moved_at > _STALLED_AFTER:
            self._stroke = None  # It has met an object, or opens no further.
        elif stroke.moved_at is None and now - stroke.sent_at > _MUST_START_WITHIN:
            self._stroke = None
            holding = closing and self._is_partly_closed()
            if abs(measured - self.closure) >= _MUST_MOVE and not holding:
                self._fail(
                    f"{self.gripper.joint} did not move when {self.gripper.name} was told to "
                    f"{'close' if closing else 'open'}; is its controller active?"
                )
        elif now - stroke.sent_at > _MUST_END_WITHIN:
            self._fail(f"{self.gripper.joint} does not come to rest; check its driver")
        if stroke.stall and self._stroke is None and not self.problem:
            self.goal_ended(stroke.stall)

    def goal_ended(self, result: GoalResult) -> None:
        """Take the result of an action's goal. A failure is a problem, unless it met an object."""
        if result.outcome == "succeeded":
            return  # Some drivers say so at once, so the joint decides when it is done.
        aborted = result.outcome == "aborted"
        if aborted and result.stalled and self._stroke and not result.lets_go:
            # A Robotiq reports no velocity, so its controller says this of moving fingers too.
            self._stroke.stall = result
            return
        closing = self.closure > 0 and self.closure >= self._measured - _ARRIVED
        if aborted and result.stalled and abs(self._measured - self.closure) <= _ARRIVED:
            return  # It is at its end stop, a little outside its controller's tolerance.
        if aborted and closing and result.lets_go:
            self._fail(
                f"{self.gripper.name} gave up a grasp, so it holds nothing; restart its driver if "
                "its tolerance was changed, and open it before arming"
            )
        elif aborted and closing and (result.stalled or self._is_partly_closed()):
            self._stroke = None
            self._rested = self._measured
            self._notify(f"{self.gripper.name} aborted a grasp that stalled on an object")
        else:
            self._fail(
                f"a goal of {self.gripper.name} was {result.outcome}; is the gripper active and "
                "homed, and is something else commanding it?"
            )

    def _fail(self, text: str) -> None:
        self.problem = Reason("gripper_failed", text, self.gripper.joint)

    def _is_partly_closed(self) -> bool:
        return self._measured > _ARRIVED

    def _closure_at(self, position: float) -> float:
        gripper = self.gripper
        return min(max((position - gripper.widest) / (gripper.closed - gripper.widest), 0.0), 1.0)
