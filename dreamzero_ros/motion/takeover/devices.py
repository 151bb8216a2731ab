"""An operator's pedal, leader arm and twist, as far as they can be believed. Times are steady."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dreamzero_ros.robot.joints import MAX_JOINTS_A_MESSAGE
from dreamzero_ros.robot.profile import Arm, Gripper
from dreamzero_ros.robot.profile.takeover import Button, Device, LeaderGripper
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.events import Reason

_LONGEST_STROKE = 1.5
"""A trigger may go from one end to the other at once. More than that is a leap."""


class Input:
    """A topic that must keep delivering usable messages."""

    def __init__(self, topic: str, kind: str, timeout: int) -> None:
        self.topic = topic
        self.kind = kind
        """The name of its type of message."""
        self._timeout = timeout
        self._heard: int | None = None
        self._flaw = ""
        """What was wrong with the newest message."""

    def add(self, message: Any, now: int) -> None:
        raise NotImplementedError

    def silent_for(self, now: int) -> float:
        """The nanoseconds since its last usable message."""
        return math.inf if self._heard is None else now - self._heard

    def problem(self, now: int) -> Reason | None:
        if self._flaw:
            return Reason("operator_device", f"{self.topic} {self._flaw}", self.topic)
        if self.silent_for(now) <= self._timeout:
            return None
        text = f"{self.topic} is silent; it must repeat its {self.kind} within timeouts.operator"
        return Reason("operator_device", text, self.topic)

    def _judge(self, flaw: str, now: int) -> None:
        self._flaw = flaw
        if not flaw:
            self._heard = now


class Switch(Input):
    """A pedal or a button."""

    def __init__(self, button: Button, timeout: int) -> None:
        super().__init__(button.topic, "Bool" if button.button is None else "Joy", timeout)
        self._index = button.button
        self.pressed = False
        self._presses = 0

    def add(self, message: Any, now: int) -> None:
        index = self._index
        if index is not None and index >= len(message.buttons):
            self._judge(f"has no button {index}, only {len(message.buttons)} from 0 on", now)
            return
        self._judge("", now)
        pressed = bool(message.data if index is None else message.buttons[index])
        self._presses += pressed and not self.pressed
        self.pressed = pressed

    def take_presses(self) -> int:
        """How often it was pressed since the last call."""
        presses, self._presses = self._presses, 0
        return presses


class Leader(Input):
    """A leader arm. Only its changes count, so it may stand anywhere."""

    def __init__(
        self,
        device: Device,
        arm: Arm,
        gripper: Gripper | None,
        timeout: int,
        notify: Callable[[str], None],
    ) -> None:
        super().__init__(str(device.leader), "JointState", timeout)
        self._notify = notify
        self._names = list(device.joints or arm.joints)
        self._scales = list(device.scale or [1.0] * len(arm.joints))
        self._leaps = [joint.max_jump for joint in arm.joints.values()]
        trigger = gripper if device.gripper is None else device.gripper
        if isinstance(trigger, Gripper | LeaderGripper):
            self._names.append(trigger.joint)
            self._scales.append(1 / (trigger.closed - trigger.open))
            self._leaps.append(_LONGEST_STROKE)
        self._last: dict[int, tuple[float, int]] = {}
        """For each of its joints, the newest position and when that came."""
        self._travel = np.zeros(len(arm.joints) + 1)

    def add(self, message: Any, now: int) -> None:
        """Its gripper's joint may come in messages of its own."""
        given = dict(zip(message.name[:MAX_JOINTS_A_MESSAGE], message.position, strict=False))
        own = {index: given[name] for index, name in enumerate(self._names) if name in given}
        if not all(map(math.isfinite, own.values())):
            self._last.clear()
            self._judge("has a position that is not finite; check its driver", now)
            return
        for index, position in own.items():
            if self._is_fresh(index, now):  # What it did while it was silent is not made up for.
                self._move(index, position - self._last[index][0])
            self._last[index] = position, now
        lacking = [name for index, name in enumerate(self._names) if not self._is_fresh(index, now)]
        fix = "in the profile, give its names as the device's `joints` and `gripper`"
        self._judge(f"has no position of {listing(lacking)}; {fix}" if lacking else "", now)

    def take_travel(self) -> tuple[np.ndarray, float]:
        """How far the robot's joints are to go for the moves since the last call, and to close."""
        travel = self._travel
        self._travel = np.zeros_like(travel)
        return travel[:-1], float(travel[-1])

    def _is_fresh(self, index: int, now: int) -> bool:
        return index in self._last and now - self._last[index][1] <= self._timeout

    def _move(self, index: int, change: float) -> None:
        change *= self._scales[index]
        if abs(change) <= self._leaps[index]:
            self._travel[index] += change
        else:  # An encoder that wraps around does so.
            name = self._names[index]
            self._notify(f"{name} leapt on {self.topic}, which is not followed; check its `scale`")


class Twist(Input):
    """A space mouse or a gamepad."""

    def __init__(self, device: Device, timeout: int) -> None:
        super().__init__(str(device.twist), "TwistStamped", timeout)
        self._device = device
        self.velocity = np.zeros(6)
        """The hand's, in metres and radians a second."""
        self.frame = ""
        """The link along whose axes that is meant, or "" for the URDF's root."""

    def add(self, message: Any, now: int) -> None:
        parts = [(each.x, each.y, each.z) for each in (message.twist.linear, message.twist.angular)]
        if not np.isfinite(parts).all():
            self._judge("has a value that is not finite; check its driver", now)
            return
        self._judge("", now)
        self.frame = self._device.frame or message.header.frame_id
        self.velocity = np.concatenate(list(map(_scaled, parts, self._device.speed)))


def _scaled(vector: Sequence[float], speed: float) -> np.ndarray:
    return np.array(vector) / max(1, math.hypot(*vector)) * speed
