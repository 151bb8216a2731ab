"""What the motion node would have made of a chunk, beginning at rest where it was observed."""

from typing import NamedTuple

from dreamzero_ros.motion.chunks import check_plausible, checked_rows
from dreamzero_ros.motion.gripper import GripperLogic
from dreamzero_ros.motion.limits import STEP, Limits
from dreamzero_ros.motion.trajectory.plan import plan_chunk
from dreamzero_ros.motion.trajectory.timeline import Step
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.undriven import undriven_joints
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.events import Refusal
from dreamzero_ros.schema.reports import JointChunk

_LONGEST = 60.0
"""The most seconds of motion that are simulated for one chunk."""


class Verdict(NamedTuple):
    """Why the motion node would refuse a chunk, or else which limits would act on it."""

    refused: str = ""
    limits: tuple[str, ...] = ()
    seconds: float | None = None
    """From rest to rest, without the time spent waiting for a gripper."""
    avoided: tuple[str, ...] = ()
    """The links, obstacles and walls that were kept apart."""


class Limiter:
    """Runs chunks through the motion node's checks and limits, without a robot."""

    def __init__(self, profile: Profile, urdf: str) -> None:
        self.caveat = ""
        self._limits: Limits | None = None
        if not profile.driven_arms:
            self.caveat = "the profile drives no arm, so it has no limits"
            return
        description = Description(urdf) if urdf else None
        if description and (undriven := undriven_joints(profile, description)):
            self.caveat = f"{listing(undriven)} are not driven, so no wall or collision is checked"
            description = None
        if not description and any(arm.is_bounded for arm in profile.arms):
            if not urdf:
                self.caveat = "there is no robot_description, so the workspace is not checked"
            arms = tuple(arm.model_copy(update={"workspace": None}) for arm in profile.arms)
            profile = profile.model_copy(update={"arms": arms})
        self._profile = profile
        # Nothing moves here, so a computer without the robot's meshes may still judge the rest.
        self._limits = Limits.of(profile, description, collisions_optional=True)
        if urdf and not self.caveat:
            self.caveat = self._limits.collision_checking.warning

    def judge(self, chunk: JointChunk) -> Verdict:
        if (limits := self._limits) is None:
            return Verdict()
        try:
            rows, targets = checked_rows(chunk, self._profile, limits, simulated=True)
            start = chunk.anchor[[chunk.joint_names.index(name) for name in limits.names]]
            check_plausible(rows, 0, start, limits)
        except Refusal as error:
            return Verdict(refused=str(error))
        profile = self._profile
        anchor = dict(zip(chunk.joint_names, chunk.anchor, strict=True))
        grippers = [
            GripperLogic(gripper, profile.arm_of(gripper), anchor[gripper.joint], lambda _: None)
            for gripper in profile.driven_grippers
        ]
        step = Step.resting(start)
        plan = plan_chunk(profile, limits, grippers, rows, targets, step)
        seconds = 0.0
        while seconds < _LONGEST and (following := plan(step)):
            step = following
            seconds = seconds + STEP
            plan.take_grips(step.progress)
        reasons = filter(None, [*plan.log.limited, chunk.shortfall])
        limited = tuple(sorted({reason.code for reason in reasons} - {"given_up"}))
        return Verdict("", limited, round(seconds, 2), tuple(sorted(plan.log.avoided)))
