"""What the motion node would have made of a chunk, beginning at rest where it was observed."""

from dataclasses import dataclass

import numpy as np

from dreamzero_ros.motion.chunks import check_plausible, checked_rows
from dreamzero_ros.motion.limits import STEP, Limits
from dreamzero_ros.motion.plan import Plan
from dreamzero_ros.motion.timeline import Step
from dreamzero_ros.robot.description import Description
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.reports import JointChunk

_LONGEST = 60.0


@dataclass(frozen=True)
class Verdict:
    refused: str = ""
    limits: tuple[str, ...] = ()
    seconds: float | None = None
    """From rest to rest."""


class Limiter:
    def __init__(self, profile: Profile, urdf: str) -> None:
        self.caveat = (
            "" if profile.driven_arms else "the profile drives no arm, so it has no limits"
        )
        if not urdf and any(arm.workspace for arm in profile.arms):
            self.caveat = "the bag has no robot_description, so the workspace is not checked"
            arms = tuple(arm.model_copy(update={"workspace": None}) for arm in profile.arms)
            profile = profile.model_copy(update={"arms": arms})
        self._profile, description = profile, Description(urdf) if urdf else None
        self._limits = Limits.of(profile, description) if profile.driven_arms else None

    def judge(self, chunk: JointChunk) -> Verdict:
        if (limits := self._limits) is None:
            return Verdict()
        try:
            rows, grips = checked_rows(chunk, self._profile, limits, simulated=True)
            start = chunk.anchor[[chunk.joint_names.index(name) for name in limits.names]]
            check_plausible(rows, 0, start, limits)
        except InputError as error:
            return Verdict(refused=str(error))
        step, seconds = Step(start, np.zeros_like(start)), 0.0
        lag = self._profile.lag if self._profile.controller == "stiff" else 0.0
        plan = Plan(
            limits,
            rows,
            grips,
            origin=0,
            start=step,
            period=chunk.step_period,
            lag=lag,
            speed_scale=1,
        )
        while seconds < _LONGEST and (following := plan(step)):
            step, seconds = following, seconds + STEP
        return Verdict("", tuple(sorted(plan.limited)), round(seconds, 2))
