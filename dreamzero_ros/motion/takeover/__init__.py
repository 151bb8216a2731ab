"""An operator takes the arm from the policy while a pedal is held, and hands it back."""

from collections.abc import Callable

import numpy as np

from dreamzero_ros.motion.controller.link import columns_of
from dreamzero_ros.motion.execution import Execution
from dreamzero_ros.motion.limits_loader import Described
from dreamzero_ros.motion.takeover.arms import OperatedArm
from dreamzero_ros.motion.takeover.devices import Input, Switch
from dreamzero_ros.motion.takeover.planner import HandVelocity, OperatorPlan
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.robot.profile import DROID_LAG, Profile
from dreamzero_ros.schema.events import Reason, Refusal, first, refuse_for
from dreamzero_ros.schema.time import SECOND, nanoseconds

TAKEN_OVER = Reason("taken_over", "the operator has taken over")
FOLLOWING = Reason("following", "following the operator")
HANDED_BACK = Reason("handed_back", "the operator has let go")

_PEDAL_LOST_AFTER = 2 * SECOND
"""After a longer silence, nobody would expect the arm to go on by itself when the pedal returns."""
_TRAIL_SHARE = 0.8


class Takeover:
    """The arm first brakes to rest. From there it moves as the devices have since the press."""

    def __init__(self, profile: Profile, notify: Callable[[str], None]) -> None:
        assert profile.takeover is not None
        timeout = nanoseconds(profile.timeouts.operator)
        self._pedal = Switch(profile.takeover.pedal, timeout)
        parts = profile.takeover.devices, profile.driven_hands, columns_of(profile).values()
        self._arms = [
            OperatedArm(device, arm, gripper, columns, timeout, notify)
            for device, (arm, gripper), columns in zip(*parts, strict=True)
        ]
        self.inputs: list[Input] = [self._pedal, *(i for arm in self._arms for i in arm.inputs)]
        self._trackable = np.full(len(profile.driven_joints), np.inf)
        """The speeds at which a soft arm stays within its tracking error."""
        if profile.controller == "soft":
            allowed = _TRAIL_SHARE * np.array(profile.tracking_limits)
            self._trackable = allowed / max(profile.lag, DROID_LAG)
        self._pressed = False
        self._hindrance: Reason | None = None
        """The pedal or the device for which the arm is held."""
        self.plan: OperatorPlan | None = None
        self._is_news = False
        """Whether a device has spoken since the plan was last told."""

    @property
    def state(self) -> Reason | None:
        """Why the arm is kept from the policy, if it is."""
        following = FOLLOWING if self.plan else TAKEN_OVER
        return self._hindrance or (following if self._pressed else None)

    def add(self, topic: str, message: object, now: Now) -> None:
        for each in self.inputs:
            if each.topic == topic:
                each.add(message, now.steady)
                self._is_news |= each is not self._pedal

    def prepare(self, described: Described, now: Now) -> None:
        """Raise Refusal unless the robot may be armed. Whoever has a pedal relies on it."""
        refuse_for(self._pedal.problem(now.steady))
        if self._pedal.pressed:
            text = f"{self._pedal.topic} is pressed; let go, and press it once the robot is armed"
            raise Refusal("operator_device", text, self._pedal.topic)
        for arm in self._arms:
            arm.prepare(described)
        self._pedal.take_presses()

    def fault(self, now: Now) -> Reason | None:
        is_lost = self._pedal.silent_for(now.steady) > _PEDAL_LOST_AFTER
        return self._pedal.problem(now.steady) if is_lost else None

    def end(self) -> list[Reason]:
        """Note that the robot was disarmed, and return the news."""
        news = [HANDED_BACK] if self._pressed else []
        self._pressed = False
        self._hindrance = None
        self.plan = None
        return news

    def advance(self, execution: Execution, now: Now) -> list[Reason]:
        """Brake or steer, and return the news. Call it on every tick while the robot is armed."""
        news = []
        # A tap within one tick is a press too, and a pedal that fell silent stays as it was.
        pressed = bool(self._pedal.take_presses()) or self._pedal.pressed
        hindrance = self._pedal.problem(now.steady)
        if pressed:
            hindrance = hindrance or first(arm.problem(now.steady) for arm in self._arms)
        if pressed != self._pressed:
            news.append(TAKEN_OVER if pressed else HANDED_BACK)
        if hindrance and not self._hindrance:
            news.append(hindrance.saying(f"the arm is held, because {hindrance}"))
        self._pressed = pressed
        self._hindrance = hindrance
        if news:
            execution.brake()
        # Moves made while the arm could not follow are not made up for.
        interrupted = execution.link.paused or (self.plan and execution.steering is not self.plan)
        if news or hindrance or interrupted or not pressed:
            self.plan = None
            for arm in self._arms:
                arm.forget()
        elif self.plan:
            self._steer(self.plan, execution, now)
        elif execution.at_rest(now):
            limits = execution.limits
            fastest = np.minimum(execution.speed_scale * limits.velocity, self._trackable)
            self.plan = OperatorPlan(limits, execution.setpoint(now), fastest)
            self._is_news = True
            self._steer(self.plan, execution, now)
            news.append(FOLLOWING)
        return news

    def _steer(self, plan: OperatorPlan, execution: Execution, now: Now) -> None:
        if not self._is_news:
            return
        self._is_news = False
        grippers = {logic.gripper: logic for logic in execution.grippers}
        travel = np.zeros(len(execution.limits.names))
        plan.hands = []
        for arm in self._arms:
            motion = arm.take_motion(grippers[arm.gripper] if arm.gripper else None)
            if isinstance(motion, HandVelocity):
                plan.hands.append(motion)
            else:
                travel[arm.columns] = motion
        plan.shift(travel, execution.splice(now).position)
        execution.steer(plan)
