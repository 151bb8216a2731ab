"""What a checkpoint's statistics say about a robot's joints."""

import numpy as np

from dreamzero_ros.robot.actions import Quantity, quantity_of, side_of
from dreamzero_ros.schema import Embodiment
from dreamzero_ros.schema.training import TrainingData

_ALIKE = 0.5
"""The ranges of a position and of its commands share at least this much, in the median."""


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
            and action not in training.rotations
            and quantity_of(action, size, False) is Quantity.POSITION
            and not are_unlike(training, key, action)
        ]
        if len(fitting) > 1:  # Two arms may be alike, and then only their names tell.
            fitting = [action for action in fitting if side_of(action) == side_of(key)]
        if len(fitting) == 1:
            pairs[key] = fitting[0]
            del free[fitting[0]]
    return pairs


def are_unlike(training: TrainingData, state_key: str, action_key: str) -> bool:
    """Whether the statistics deny that an absolute action holds targets for a state."""
    state = training.state.get(state_key)
    action = training.action.get(action_key)
    if state is None or action is None or state.shape != action.shape:
        return False
    common = np.minimum(state[1], action[1]) - np.maximum(state[0], action[0])
    whole = np.maximum(state[1], action[1]) - np.minimum(state[0], action[0])
    moving = whole > 1e-3
    return bool(moving.any() and np.median(common[moving] / whole[moving]) < _ALIKE)
