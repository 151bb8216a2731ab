"""Giving each of a checkpoint's state keys its joints, in training's order and units."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, zip_longest
from typing import NamedTuple

import numpy as np

from dreamzero_ros.bringup.init.anatomy import Limb
from dreamzero_ros.bringup.init.inventory import Inventory
from dreamzero_ros.robot import statistics
from dreamzero_ros.robot.actions import Quantity, names_a_gripper, quantity_of, side_of
from dreamzero_ros.schema import Embodiment, ProfileError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.training import TrainingData

_DEGREES = round(math.degrees(1), 5)
_MAX_LIMBS_A_KEY = 4
_MAX_LIMBS = 16


class Fit(NamedTuple):
    """The limbs under one state key."""

    key: str
    limbs: tuple[Limb, ...]
    order: tuple[str, ...]
    """All their joints, as the model takes them."""
    scale: float = 1.0
    """The model's units for one of the arms' own."""
    doubt: str = ""
    """What the user should check about the order."""


def fit_keys(
    embodiment: Embodiment, training: TrainingData, inventory: Inventory, limbs: Sequence[Limb]
) -> list[Fit]:
    """Raises ProfileError if the robot's joints cannot fill a key."""
    keys = embodiment.state_keys
    free = sorted(limbs, key=lambda limb: (not limb.is_gripper, -len(limb.joints)))[:_MAX_LIMBS]
    free = [limb for limb in limbs if limb in free]
    grippers_apart = any(map(names_a_gripper, keys))
    fits = []
    for key, size in keys.items():
        quantity = Quantity.POSE if key in training.rotations else quantity_of(key, size, True)
        if quantity is not Quantity.POSITION:
            raise ProfileError(
                f"the checkpoint's state `{key}` is {quantity.value}, and only joint positions can "
                "be read and driven; judge it with `dreamzero evaluate` on its data set"
            )
        pool = [limb for limb in free if {limb.side, side_of(key)} != {"left", "right"}]
        if grippers_apart:
            pool = [limb for limb in pool if limb.is_gripper == names_a_gripper(key)]
        trained = training.state.get(key)
        candidates = [_fit(key, layout, trained, inventory) for layout in _layouts(pool, size, key)]
        if not candidates:
            found = "; ".join(listing(limb.joints) for limb in limbs) or "none"
            raise ProfileError(
                f"the checkpoint's state `{key}` has {size} values, and no arms and grippers of "
                f"this robot have as many joints. Its joints: {found}. Start all its drivers, or "
                "write the profile by hand (docs/profiles.md)"
            )
        best, *others = sorted(candidates, key=lambda candidate: candidate[0])
        fit = best[1]
        if rival := next((each for cost, each in others if cost == best[0]), None):
            doubt = f"the statistics would also allow {listing(rival.order, 64)}"
            fit = fit._replace(doubt=fit.doubt or doubt)
        fits.append(fit)
        free = [limb for limb in free if limb not in fit.limbs]
    return fits


def _layouts(pool: Sequence[Limb], size: int, key: str) -> Iterator[tuple[Limb, ...]]:
    """The sequences of limbs that have `size` joints, with the usual ones first."""
    for count in range(1, _MAX_LIMBS_A_KEY + 1):
        for limbs in combinations(pool, count):
            arms = [limb for limb in limbs if not limb.is_gripper]
            grippers = [limb for limb in limbs if limb.is_gripper]
            if sum(len(limb.joints) for limb in limbs) != size:
                continue
            if not names_a_gripper(key) and len(grippers) not in (0, len(arms)):
                continue
            alternating = tuple(filter(None, chain(*zip_longest(arms, grippers))))
            yield from dict.fromkeys([alternating, (*arms, *grippers)])


def _fit(
    key: str, limbs: tuple[Limb, ...], trained: np.ndarray | None, inventory: Inventory
) -> tuple[int, Fit]:
    """Return how many values of this layout the statistics speak against, and the layout."""
    order = [name for limb in limbs for name in limb.joints]
    grippers = {limb.joints[0] for limb in limbs if limb.is_gripper}
    places = [place for place, name in enumerate(order) if name not in grippers]
    doubt = ""
    if not all(limb.order_is_known for limb in limbs):
        doubt = "no URDF tells the order of these joints; it must be that of training"
    if trained is None or not places:
        return 0, Fit(key, limbs, tuple(order), doubt=doubt)
    names = [order[place] for place in places]
    read = np.transpose([(inventory.joints[n].lowest, inventory.joints[n].highest) for n in names])
    ranges = trained[:, places]
    scale = 1.0
    if statistics.exceeds_radians(ranges) != statistics.exceeds_radians(read):
        scale = _DEGREES if statistics.exceeds_radians(ranges) else round(1 / _DEGREES, 9)
    seen = read * scale
    against = int((statistics.gaps(seen, ranges).diagonal() > 0).sum())
    # A gripper is rarely negative in training, and an arm's joint mostly is at some time.
    negative = trained[0] < -0.1 * (trained[1] - trained[0])
    against += int(np.delete(negative, places).sum())
    if statistics.contradicts_order(seen, ranges):
        for place, index in zip(places, statistics.best_order(seen, ranges), strict=True):
            order[place] = names[index]
        doubt = (
            "only in this order are the joints within the training range; if the arm was not "
            "where it was in training, move it there and run `dreamzero init` again"
        )
    return against, Fit(key, limbs, tuple(order), scale, doubt)
