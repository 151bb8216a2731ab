"""Deciding when a gripper is told something new."""

from dreamzero_ros.robot.profile import Gripper
from dreamzero_ros.schema.time import nanoseconds


class GripperLogic:
    def __init__(self, gripper: Gripper) -> None:
        self.gripper = gripper
        self._sent: float | None = None
        """0 is open and 1 closed."""
        self._not_before = 0

    def command(self, target: float, steady: int) -> float | None:
        """The position to send now, if any. It is always within the gripper's range."""
        gripper = self.gripper
        closure = min(max(gripper.closure(target), 0.0), 1.0)
        if gripper.mode == "binary":
            changed = abs(closure - 0.5) >= gripper.hysteresis
            closure = float(closure > 0.5)
        else:
            far = self._sent is None or abs(closure - self._sent) >= gripper.hysteresis
            changed = far or closure in (0.0, 1.0)
        if not changed or closure == self._sent or steady < self._not_before:
            return None
        self._sent, self._not_before = closure, steady + nanoseconds(gripper.min_interval)
        return (1 - closure) * gripper.widest + closure * gripper.closed
