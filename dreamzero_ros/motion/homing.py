"""Going to the profile's home pose: slowly, and through the same limits as any chunk."""

from dataclasses import replace

import numpy as np

from dreamzero_ros.motion.execution import Execution
from dreamzero_ros.motion.grips import Grip, find_grips
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.trajectory.path import JointPath
from dreamzero_ros.motion.trajectory.plan import Plan
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.events import Reason, Refusal
from dreamzero_ros.schema.time import SECOND

GOING_HOME = Reason("going_home", "going home")

SPEED_SHARE = 0.25
"""The share of the velocity limits at which an arm goes home."""

_ROWS = 64
_SHORTEST_SECONDS = 0.1
_PATIENCE = SECOND
"""How long a request waits for the task to end. The news of that end may come after it."""


class Homing:
    """One request to go home, from when it is made until the arm is there or has given up."""

    def __init__(
        self, profile: Profile, execution: Execution, speed_scale: float, release: bool, now: Now
    ) -> None:
        """Only with `release` may a gripper open. Raises Refusal if there is no home."""
        self.release = release
        if release and not any(gripper.home == "open" for gripper in profile.driven_grippers):
            text = "no gripper of the profile has `home: open`, so none would let go"
            raise Refusal("profile", text)
        self._execution = execution
        self._pose = _home_pose(profile, execution.limits)
        self._speed_scale = SPEED_SHARE * speed_scale
        self._asked_at = now.steady
        self._plan: Plan | None = None
        self.ended = False
        self.problem = ""
        """Why it ended away from home."""

    @property
    def under_way(self) -> bool:
        return self._plan is not None and not self.ended

    @property
    def arrival(self) -> Reason:
        """What to say once home. It names the grippers with `home: open` that were left closed."""
        grippers = (logic for logic in self._execution.grippers if logic.gripper.home == "open")
        closed = [logic.gripper.joint for logic in grippers if logic.closure]
        remarks = (f". {joint}: it may hold something, so it was left closed" for joint in closed)
        text = "".join(("the arm is home", *remarks))
        return Reason("left_closed" if closed else "at_home", text, *closed)

    def give_up(self, why: str) -> None:
        """End the request, unless it has ended. Braking is left to the caller."""
        if not self.ended:
            self.ended = True
            self.problem = why

    def advance(self, instruction: str, now: Now) -> Reason | None:
        """Set out once the arm rests without a task, and notice the end. Call it on every tick.

        Returns the news when the arm sets out, and when it arrives.
        """
        execution = self._execution
        if self.ended:
            return None
        if self._plan:
            if execution.has_settled(now):
                self.problem = self._shortfall(self._plan, now)
                self.ended = True
                return None if self.problem else self.arrival
        elif instruction:
            if now.steady - self._asked_at > _PATIENCE:
                self.give_up("the policy has an instruction; end its task first")
        elif execution.at_rest(now):
            self._plan = execution.go_along(self._path(now), self._grips(now), now)
            return GOING_HOME
        return None

    def _path(self, now: Now) -> JointPath:
        """A straight line in joint space, on which all joints arrive together."""
        limits = self._execution.limits
        start = self._execution.setpoint(now)
        # A home in the margin of a joint's range is approached as nearly as that allows.
        self._pose = limits.position_limit.nearest_reachable(self._pose, start)
        seconds_at_full_speed = (abs(self._pose - start) / limits.velocity).max()
        seconds_at_full_speed = max(seconds_at_full_speed, _SHORTEST_SECONDS * self._speed_scale)
        return JointPath(
            limits,
            np.linspace(start, self._pose, _ROWS),
            first=0,
            start=start,
            period=seconds_at_full_speed / (_ROWS - 1),
            lag=0,
            speed_scale=self._speed_scale,
        )

    def _grips(self, now: Now) -> list[Grip]:
        """The grippers go first. None opens unasked: shut fingers may still hold a cloth."""
        homes = ("open", "closed") if self.release else ("closed",)
        grippers = [logic for logic in self._execution.grippers if logic.gripper.home in homes]
        ends = [logic.gripper.home_position for logic in grippers]
        grips = find_grips(grippers, np.array([ends, ends]), 0, 0, now.steady)
        return [replace(grip, halts=True) for grip in grips]

    def _shortfall(self, plan: Plan, now: Now) -> str:
        """Say why the arm has come to rest away from home, or return ""."""
        limits = self._execution.limits
        distances = abs(self._execution.setpoint(now) - self._pose)
        worst = (distances / limits.tolerance).argmax()
        if distances[worst] <= limits.tolerance[worst] and not plan.grips:
            return ""
        if plan.log.avoided:
            cause = (
                f"{listing(plan.log.avoided)} would meet; move the arm clear, or change its home"
            )
        else:
            cause = "its controller paused"
        return f"{limits.names[worst]} stopped {distances[worst]:.2f} from home, because {cause}"


def _home_pose(profile: Profile, limits: Limits) -> np.ndarray:
    """It is checked here and not on loading, since a profile may narrow a shipped one's ranges."""
    joints = profile.driven_joints
    if homeless := [name for name, joint in joints.items() if joint.home is None]:
        text = f"the profile has no home for {listing(homeless)}; give each `home:`"
        raise Refusal("profile", text, *homeless)
    pose = np.array([joint.home for joint in joints.values()], float)
    for name, home, lower, upper in zip(joints, pose, limits.lower, limits.upper, strict=True):
        if not lower <= home <= upper:
            text = (
                f"the home of {name} is {home:g}, outside its range of {lower:g} to {upper:g}; "
                "correct the profile"
            )
            raise Refusal("profile", text, name)
    return pose
