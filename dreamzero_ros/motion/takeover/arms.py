"""What the operator's devices ask of one arm and its gripper."""

from collections.abc import Callable

import numpy as np

from dreamzero_ros.motion.gripper import GripperLogic, next_closure
from dreamzero_ros.motion.limits_loader import Described
from dreamzero_ros.motion.takeover.devices import Input, Leader, Switch, Twist
from dreamzero_ros.motion.takeover.planner import HandVelocity
from dreamzero_ros.robot.profile import Arm, Gripper
from dreamzero_ros.robot.profile.takeover import Button, Device
from dreamzero_ros.robot.urdf.kinematics import Chain
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.events import Reason, Refusal

_ORIGIN = (0, 0, 0)


class OperatedArm:
    """One driven arm, with its leader or twist, and any button for its gripper."""

    def __init__(
        self,
        device: Device,
        arm: Arm,
        gripper: Gripper | None,
        columns: slice,
        timeout: int,
        notify: Callable[[str], None],
    ) -> None:
        """`columns` says which of the driven joints are its own."""
        self._arm = arm
        self.gripper = gripper
        self.columns = columns
        self._device = (
            Leader(device, arm, gripper, timeout, notify)
            if device.leader
            else Twist(device, timeout)
        )
        self._button = (
            Switch(device.gripper, timeout) if isinstance(device.gripper, Button) else None
        )
        self.inputs: list[Input] = [self._device, *filter(None, [self._button])]
        self._described: Described | None = None
        self._frames: dict[str, Chain] = {}
        self._closure: float | None = None
        """What the operator wants of the gripper, once it has been touched in this take-over."""

    def prepare(self, described: Described) -> None:
        """Take the robot that is about to be armed. Raises Refusal if a twist cannot move it."""
        self._described = described
        self._frames = {}
        has_tip = self._arm.controller_name in described.limits.tips
        if isinstance(self._device, Twist) and not has_tip:
            text = (
                f"{self._device.topic} moves {self._arm.tip_link}, so robot_description must have "
                "that link; start robot_state_publisher, or correct the tip_link"
            )
            raise Refusal("description", text, str(self._arm.tip_link))

    def problem(self, now: int) -> Reason | None:
        """Why it cannot follow its device."""
        device = self._device
        problem = device.problem(now)
        if problem is None and isinstance(device, Twist):
            try:
                self._frame(device.frame)
            except ProfileError:
                text = (
                    f"{device.topic} is in the frame {device.frame[:80]!r}, which is no link that "
                    "robot_description places; give the device a `frame` in the profile"
                )
                return Reason("operator_device", text, device.topic)
        return problem

    def forget(self) -> None:
        """Drop what the operator has done so far."""
        if isinstance(self._device, Leader):
            self._device.take_travel()
        if self._button:
            self._button.take_presses()
        self._closure = None

    def take_motion(self, logic: GripperLogic | None) -> np.ndarray | HandVelocity:
        """A leader's travel since the last call, or a twist. The gripper is told meanwhile."""
        device = self._device
        if isinstance(device, Leader):
            travel, closing = device.take_travel()
            self._grip(logic, closing)
            return travel
        assert self._described is not None
        self._grip(logic, 0)
        tip = self._described.limits.tips[str(self._arm.controller_name)]
        return HandVelocity(self.columns, tip, self._frame(device.frame), device.velocity)

    def _grip(self, logic: GripperLogic | None, closing: float) -> None:
        """It moves only as the operator does, so an open leader drops nothing that is held."""
        toggles = self._button is not None and self._button.take_presses() % 2
        if logic is None or not (closing or toggles):
            return
        closure = logic.closure if self._closure is None else self._closure
        closure = float(closure <= 0.5) if toggles else min(max(closure + closing, 0), 1)
        self._closure = closure
        gripper = logic.gripper
        position = gripper.open + closure * (gripper.closed - gripper.open)
        wanted = next_closure(gripper, logic.closure, position)
        moved = closure - logic.closure
        # Fingers that rest on a wide object are not opened by a tremor, nor by closing the leader.
        is_meant = abs(moved) >= gripper.hysteresis or closure in (0, 1)
        if wanted is None or not is_meant or (wanted - logic.closure) * moved <= 0:
            wanted = logic.closure
        logic.request(wanted, halts=False)

    def _frame(self, link: str) -> Chain:
        assert self._described is not None
        description, held, limits = self._described
        assert description is not None
        if link not in self._frames:
            self._frames[link] = (
                Chain([], _ORIGIN, limits.names)
                if link in ("", description.root)
                else description.with_fixed(held).chain(link, _ORIGIN, limits.names)
            )
        return self._frames[link]
