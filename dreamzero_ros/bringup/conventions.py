"""Testing what a profile says of poses against a data set that also has the joints."""

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from pydantic import ValidationError

from dreamzero_ros.bringup.findings import Finding, place_of
from dreamzero_ros.bringup.training_rows import Rows, read_rows
from dreamzero_ros.robot import poses
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.pose_arms import PoseArm
from dreamzero_ros.robot.profile import Arm, Profile
from dreamzero_ros.robot.profile.conventions import Kind, StepFrame
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.utils import rotations

_ALLOWED = {"state": (0.01, 0.05), "pose": (0.03, 0.1), "pose_step": (0.002, 0.01)}
"""The RMS metres and radians by which right values may miss the joints' poses."""
_SHARE_OF_STEPS = 0.35
"""Steps may also miss by this share of how far the hand went, since no arm follows exactly."""
_STEPS = 8
"""So many steps are added up before they are compared."""
_LAGS = range(0, 9, 2)
"""The rows by which an arm may trail its poses."""
_MUCH_BETTER = 3
_NOTICEABLE = 0.2
"""A convention is wrong if another fits so much better, unless its own misfit is below this."""

Changes = dict[str, Any]
"""Other values for some keys of an arm."""


class Misfit(NamedTuple):
    """How far an arm's values are from what its joints did."""

    share: float
    """Of what is allowed."""
    metres: float
    radians: float
    travel: tuple[float, float] = (1, 1)
    """For steps: how far they move and turn, as multiples of what the hand did."""


class ConventionTest:
    """Compares one arm's poses in some episodes with those of its joints."""

    def __init__(
        self, arm: Arm, profile: Profile, description: Description, episodes: Sequence[Rows]
    ) -> None:
        self._arm = arm
        self._profile = profile
        self._description = description
        self._episodes = [own for own in episodes if own.length > _STEPS + max(_LAGS)]
        self._paths: dict[tuple[object, ...], list[np.ndarray]] = {}

    @property
    def has_joints(self) -> bool:
        needed = PoseArm(self._arm, self._profile, self._description).joints
        return bool(self._episodes) and all(
            set(needed) <= own.joints.keys() for own in self._episodes
        )

    def misfit(self, changes: Changes) -> Misfit:
        """That of the state or of the actions, whichever is worse."""
        arm = Arm.model_validate(dict(self._arm) | changes)
        return max(self._misfit(arm, kind) for kind in arm.pose_kinds)

    def best(self, keys: Collection[str]) -> tuple[Changes, Misfit]:
        """The values of these keys that fit best. Where nothing tells, the stated ones stay."""
        changes: Changes = {}
        free = set(keys)
        for kind in self._arm.pose_kinds:  # What the state has settled holds for the actions.
            choices = {key: own for key, own in self._choices(kind).items() if key in free}
            options = (dict(zip(choices, own, strict=True)) for own in product(*choices.values()))
            changes = min(
                (changes | option for option in options), key=lambda own: self._cost(own, kind)
            )
            free -= choices.keys()
        return changes, self.misfit(changes)

    def _cost(self, changes: Changes, kind: Kind) -> float:
        """Rounded, so that noise does not decide between conventions that mean the same here."""
        try:
            arm = Arm.model_validate(dict(self._arm) | changes)
            return round(self._misfit(arm, kind).share, 2)
        except (ValidationError, ProfileError):
            return np.inf

    def _choices(self, kind: Kind) -> dict[str, list[Any]]:
        """For each key that bears on this kind, its values, with the stated one first."""
        arm = self._arm
        size = rotations.size_of(arm.form(kind))
        # Angles such as z, y and z are too rare to be worth the time.
        forms = [f for f in rotations.COMPONENTS if rotations.size_of(f) == size and f[-1] != f[-3]]
        last = self._description.joints[list(arm.joints)[-1]].child
        choices: dict[str, list[Any]] = {
            "state_rotation" if kind == "state" and arm.state_rotation else "rotation": forms,
            "tip_link": self._description.rigid_with(last),
            "base_link": [None, *self._description.rigid_with(self._description.root)],
        }
        if arm.is_step(kind):
            choices["step_frame"] = list(get_args(StepFrame))
        else:
            choices["pose_origin"] = ["base", "start"]
        return {key: [getattr(arm, key), *own] for key, own in choices.items()}

    def _misfit(self, arm: Arm, kind: Kind) -> Misfit:
        tables = [own.table(self._arm, kind) for own in self._episodes]
        pairs = list(zip(tables, self._paths_of(arm), strict=True))
        if arm.is_step(kind):
            return _step_misfit(arm, pairs)
        told = [poses.poses_of(table, arm.form(kind)) for table, _ in pairs]
        if arm.pose_origin == "start":
            told = [path[0] @ own for own, (_, path) in zip(told, pairs, strict=True)]
        misfits = []
        for lag in _LAGS if kind == "action" else [0]:
            early = np.vstack([own[: len(own) - lag] for own in told])
            errors = _distance(early, np.vstack([path[lag:] for _, path in pairs]))
            allowed = _ALLOWED["state" if kind == "state" else "pose"]
            misfits.append(Misfit(max(errors / allowed), *errors))
        return min(misfits)

    def _paths_of(self, arm: Arm) -> list[np.ndarray]:
        key = arm.tip_link, arm.base_link
        if key not in self._paths:
            others = tuple(own for own in self._profile.arms if own is not self._arm)
            profile = self._profile.model_copy(update={"arms": (arm, *others)})
            hand = PoseArm(arm, profile, self._description)
            self._paths[key] = [hand.from_base(own.joints) for own in self._episodes]
        return self._paths[key]


def check_conventions(binding: Binding, urdf: str, data: Path) -> Iterator[Finding]:
    """Judge each arm's poses by the data set of training."""
    profile = binding.profile
    description = Description(urdf)
    episodes = read_rows(data, binding)
    for arm in profile.pose_arms:
        test = ConventionTest(arm, profile, description, episodes)
        subject = str(arm.tip_link)
        if not test.has_joints:
            text = f"{data} has no positions of its joints, so its convention cannot be tested"
            yield Finding("note", subject, text)
            continue
        stated = test.misfit({})
        changes, best = test.best(Arm.model_fields)
        changes = {key: value for key, value in changes.items() if value != getattr(arm, key)}
        apart = (
            f"by this convention, the data's poses are {1000 * stated.metres:.1f} mm and "
            f"{np.degrees(stated.radians):.1f}° from those of its joints"
        )
        is_beaten = stated.share > max(_NOTICEABLE, _MUCH_BETTER * best.share)
        if stated.share <= 1 and not is_beaten:
            yield Finding("ok", subject, apart)
        elif best.share <= 1:
            fix = " and ".join(f"`{key}: {value or 'null'}`" for key, value in changes.items())
            place = place_of(profile, arm, next(iter(changes)))
            yield Finding("fault", subject, f"{apart}; they fit with {fix}", place)
        else:
            key, fix = _other_cause(arm, best)
            yield Finding("fault", subject, f"{apart}; {fix}", place_of(profile, arm, key))


def _other_cause(arm: Arm, best: Misfit) -> tuple[str, str]:
    """The key to look at when no rotation, frame or link fits, and what to say of it."""
    if max(abs(np.log(best.travel))) > np.log(1 + _SHARE_OF_STEPS):
        metres, radians = np.divide(arm.step_units, best.travel)
        return "step_units", f"the hand moved as with `step_units: [{metres:.3g}, {radians:.3g}]`"
    return "tip_offset", "no rotation, frame or link fits, so check `tip_offset` and the units"


def _step_misfit(arm: Arm, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Misfit:
    starts = [np.arange(0, len(path) - _STEPS, _STEPS) for _, path in pairs]
    rows = np.arange(_STEPS)[:, None]
    steps = np.hstack([table[rows + own] for own, (table, _) in zip(starts, pairs, strict=True)])
    before, after = (
        np.vstack([path[own + shift] for own, (_, path) in zip(starts, pairs, strict=True)])
        for shift in (0, _STEPS)
    )
    told = poses.after_steps(before, steps, arm)[-1]
    errors = _distance(told, after)
    went = _distance(before, after)
    least = np.array(_ALLOWED["pose_step"])
    metres, radians = np.maximum(_distance(before, told), least) / np.maximum(went, least)
    share = max(errors / (least + _SHARE_OF_STEPS * went))
    return Misfit(share, errors[0], errors[1], (metres, radians))


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The RMS metres and radians between rows of poses. Values that are no pose are far off."""
    metres = np.linalg.norm(first[:, :3, 3] - second[:, :3, 3], axis=1)
    radians = rotations.angles_between(first[:, :3, :3], second[:, :3, :3])
    return np.sqrt(np.nan_to_num(np.square([metres, radians]), nan=np.pi**2).mean(axis=1))
