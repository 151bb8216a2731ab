"""Giving each of a checkpoint's state keys its joints, in training's order and units."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, zip_longest
from typing import NamedTuple

import numpy as np

from dreamzero_ros.bringup.init.joint_groups import JointGroup
from dreamzero_ros.bringup.init.training_set import Habits, ranges_of
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot import statistics
from dreamzero_ros.robot.actions import (
    Quantity,
    are_opposite,
    names_a_gripper,
    quantity_of,
    side_of,
)
from dreamzero_ros.schema import Embodiment, ProfileError, TrainingData
from dreamzero_ros.schema.errors import listing

_DEGREES = round(math.degrees(1), 5)
_MAX_GROUPS_A_KEY = 4
_MAX_GROUPS = 16


class StateKey(NamedTuple):
    """One of the checkpoint's state keys, and the arms and grippers under it."""

    name: str
    groups: tuple[JointGroup, ...]
    order: tuple[str, ...]
    """All their joints, as the model takes them."""
    scale: float = 1.0
    """The model's units for one of the arms' own."""
    doubt: str = ""
    """What the user should check about the order."""
    ranges: np.ndarray | None = None
    """Training's lowest and highest value of each joint in `order`."""
    habits: Sequence[Habits] = ()
    """What each did in the data set, if that was given."""

    @property
    def in_percent(self) -> bool:
        """Whether the data has each joint of an arm from -100 to 100, and the robot radians."""
        return self.scale > 1 and statistics.in_percent(self.arm_ranges)

    @property
    def fingers(self) -> np.ndarray:
        """Whether each joint in `order` is a gripper's."""
        return np.isin(self.order, [group.joints[0] for group in self.groups if group.is_gripper])

    @property
    def arm_ranges(self) -> np.ndarray:
        assert self.ranges is not None
        return self.ranges[:, ~self.fingers]

    def with_habits(self, habits: Sequence[Habits]) -> "StateKey":
        """The data's own ends tell more than percentiles, and its names more than any statistic."""
        key = self._replace(habits=habits, ranges=ranges_of(habits))
        names = tuple(own.name.removesuffix(".pos") for own in habits)
        return key._replace(order=names, doubt="") if sorted(names) == sorted(self.order) else key


def assign_joints(
    embodiment: Embodiment, training: TrainingData, survey: Survey, groups: Sequence[JointGroup]
) -> list[StateKey]:
    """Raises ProfileError if the robot's joints cannot fill a key."""
    keys = embodiment.state_keys
    ranked = sorted(groups, key=lambda group: (not group.is_gripper, -len(group.joints)))
    free = [group for group in groups if group in ranked[:_MAX_GROUPS]]
    grippers_apart = any(map(names_a_gripper, keys))
    assigned = []
    for key, size in keys.items():
        quantity = quantity_of(key, size, True)
        if quantity is not Quantity.POSITION:
            raise ProfileError(
                f"the checkpoint's state `{key}` is {quantity.value}, and only joints and poses "
                "can be read; judge it with `dreamzero evaluate` on its data set"
            )
        pool = [group for group in free if not are_opposite(group.side, side_of(key))]
        if grippers_apart:
            pool = [group for group in pool if group.is_gripper == names_a_gripper(key)]
        trained = training.state.get(key)
        candidates = [_rated(key, layout, trained, survey) for layout in _layouts(pool, size, key)]
        if not candidates:
            found = "; ".join(listing(group.joints) for group in groups) or "none"
            raise ProfileError(
                f"the checkpoint's state `{key}` has {size} values, and no arms and grippers of "
                f"this robot have as many joints. Its joints: {found}. Start all its drivers, or "
                "write the profile by hand (docs/profiles.md)"
            )
        best, *others = sorted(candidates, key=lambda candidate: candidate[0])
        chosen = best[1]
        if rival := next((each for cost, each in others if cost == best[0]), None):
            doubt = f"the statistics would also allow {listing(rival.order, 64)}"
            chosen = chosen._replace(doubt=chosen.doubt or doubt)
        assigned.append(chosen)
        free = [group for group in free if group not in chosen.groups]
    return assigned


def _layouts(pool: Sequence[JointGroup], size: int, key: str) -> Iterator[tuple[JointGroup, ...]]:
    """The sequences of groups that have `size` joints, with the usual ones first."""
    for count in range(1, _MAX_GROUPS_A_KEY + 1):
        for groups in combinations(pool, count):
            arms = [group for group in groups if not group.is_gripper]
            grippers = [group for group in groups if group.is_gripper]
            if sum(len(group.joints) for group in groups) != size:
                continue
            if not names_a_gripper(key) and len(grippers) not in (0, len(arms)):
                continue
            alternating = tuple(filter(None, chain(*zip_longest(arms, grippers))))
            yield from dict.fromkeys([alternating, (*arms, *grippers)])


def _rated(
    key: str, groups: tuple[JointGroup, ...], trained: np.ndarray | None, survey: Survey
) -> tuple[int, StateKey]:
    """Return how many values of this layout the statistics speak against, and the layout."""
    order = [name for group in groups for name in group.joints]
    grippers = {group.joints[0] for group in groups if group.is_gripper}
    places = [place for place, name in enumerate(order) if name not in grippers]
    doubt = ""
    if not all(group.order_is_known for group in groups):
        doubt = "no URDF tells the order of these joints; it must be that of training"
    if trained is None or not places:
        return 0, StateKey(key, groups, tuple(order), doubt=doubt)
    names = [order[place] for place in places]
    read = np.transpose([survey.joints[name] for name in names])
    ranges = trained[:, places]
    scale = 1.0
    if statistics.exceeds_radians(ranges) != statistics.exceeds_radians(read):
        scale = _DEGREES if statistics.exceeds_radians(ranges) else round(1 / _DEGREES, 9)
    seen = read * scale
    against = int((statistics.gaps(seen, ranges).diagonal() > 0).sum())
    # A gripper is rarely negative in training, and an arm's joint mostly is at some time.
    negative = trained[0] < -0.1 * (trained[1] - trained[0])
    against += int(np.delete(negative, places).sum())
    if statistics.contradicts_order(seen, ranges) and not statistics.in_percent(ranges):
        for place, index in zip(places, statistics.best_order(seen, ranges), strict=True):
            order[place] = names[index]
        doubt = (
            "only in this order are the joints within the training range; if the arm was not "
            "where it was in training, move it there and run `dreamzero init` again"
        )
    return against, StateKey(key, groups, tuple(order), scale, doubt, trained)
