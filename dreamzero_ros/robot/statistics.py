"""What a checkpoint's statistics say about a robot's joints."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment

from dreamzero_ros.robot.actions import Quantity, names_a_gripper, quantity_of, side_of
from dreamzero_ros.schema import Embodiment, TrainingData

MOST_RADIANS = 2 * math.pi + 0.1
"""No joint with end stops reports more than this, if it reports radians."""

_NEARLY = 0.03
"""A value counts as within a range if it misses by less than this share of the range's width."""
_LEAST_WIDTH = 0.1
"""A joint that hardly moved in training is given this share of the widest joint's range."""
_ALIKE = 0.5
"""The ranges of a position and of its commands share at least this much."""


def pair_actions(embodiment: Embodiment, training: TrainingData) -> dict[str, str]:
    """For each state key without an action of its name, the action that holds the same values.

    That is one of the same size and kind, whose statistics, if there are any, are alike.
    """
    states = embodiment.state_keys
    free = {key: size for key, size in embodiment.action_keys.items() if key not in states}
    pairs = {}
    for key, size in states.items():
        if key in embodiment.action_keys or quantity_of(key, size, True) is not Quantity.POSITION:
            continue
        fitting = [
            action
            for action in free
            if free[action] == size
            and not (training.holds_rotation(action) or action in training.steps)
            and quantity_of(action, size, False) is Quantity.POSITION
            and not _are_unlike(training.state.get(key), training.action.get(action), key)
        ]
        if len(fitting) > 1:  # Two arms may be alike, and then only their names tell.
            fitting = [action for action in fitting if side_of(action) == side_of(key)]
        if len(fitting) == 1:
            pairs[key] = fitting[0]
            del free[fitting[0]]
    return pairs


def _are_unlike(state: np.ndarray | None, action: np.ndarray | None, key: str) -> bool:
    if state is None or action is None:
        return False
    return bool(unlike(state, action, False, np.full(state.shape[1], names_a_gripper(key))).any())


def unlike(
    state: np.ndarray, action: np.ndarray, relative: bool, fingers: np.ndarray
) -> np.ndarray:
    """For each joint, whether the statistics deny that its action is a target for its position.

    Each range is 2 × joints: the lowest values and the highest. `fingers` marks those of grippers.
    """
    widths = state[1] - state[0]
    # A gripper may have other units than the arm.
    least = np.maximum(
        _LEAST_WIDTH * np.where(fingers, widths, widths[~fingers].max(initial=0)), 1e-3
    )
    if relative:  # A joint is sometimes where it is told to be.
        return np.maximum(action[0], -action[1]) > np.maximum(_ALIKE * widths, least)
    common = np.minimum(state[1], action[1]) - np.maximum(state[0], action[0])
    never_asked_for = widths - common > np.maximum(_ALIKE * widths, least)
    # Fingers stop short of their commands, and a key may hold some that nothing marks as such.
    spans = action[1] - action[0]
    never_reached = (spans - common > np.maximum(_ALIKE * spans, least)) & ~fingers
    return never_asked_for | (never_reached & (2 * never_reached.sum() > (~fingers).sum()))


def gaps(seen: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """How far the positions that were `seen` stay from the `trained` ranges, in their widths.

    Each is 2 × joints: the lowest values and the highest. The result has a row for each place in
    the model and a column for each joint. It is 0 where the joint came into that place's range.
    """
    widths = trained[1] - trained[0]
    widths = np.maximum(widths, max(_LEAST_WIDTH * widths.max(), 1e-6))
    apart = np.maximum(trained[0][:, None] - seen[1], seen[0] - trained[1][:, None])
    shares = apart / widths[:, None]
    return np.where(shares > _NEARLY, shares, 0)


def best_order(seen: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """For each place in the model, the joint that fits it. As few joints as possible are moved."""
    outside = gaps(seen, trained) > 0
    moved = 1 - np.eye(*outside.shape)
    _, joints = linear_sum_assignment(outside + moved / (len(moved) + 1))
    return joints


def contradicts_order(seen: np.ndarray, trained: np.ndarray) -> bool:
    """Whether several joints are always outside their ranges, and another order cures that.

    One joint proves nothing, since a robot may be parked where it never was in training.
    """
    outside = gaps(seen, trained) > 0
    left = outside[np.arange(len(outside)), best_order(seen, trained)].sum()
    cured = outside.diagonal().sum() - left
    return bool(cured >= 2 and cured > 2 * left)


def in_percent(ranges: np.ndarray) -> bool:
    """Whether ranges end at ±100, as LeRobot's do for joints that reach their calibrated ends."""
    return exceeds_radians(ranges) and bool(abs(abs(ranges).max() - 100) < 0.1)


def exceeds_radians(ranges: np.ndarray) -> bool:
    """Whether at least half of some joints' ranges, 2 × joints, are too large for radians."""
    return bool((abs(ranges).max(axis=0) > MOST_RADIANS).mean() >= 0.5)
