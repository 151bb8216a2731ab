"""A profile for a data set's robot, for when the user gives none. It drives nothing."""

from typing import Any

from dreamzero_ros.data.lerobot.data_set import DataSet
from dreamzero_ros.data.lerobot.mapping import find_spans
from dreamzero_ros.robot.actions import Quantity, names_a_gripper, quantity_of
from dreamzero_ros.robot.profile import FORMAT_VERSION, Profile
from dreamzero_ros.robot.statistics import pair_actions
from dreamzero_ros.schema import Embodiment, InputError, TrainingData

_MAX_JOINTS_AN_ARM = 64


def profile_for(data_set: DataSet, embodiment: Embodiment, training: TrainingData) -> Profile:
    """The joints have the data set's names where it has any, and the model's units."""
    spans, _ = find_spans(data_set, "state", embodiment.state_keys)
    names = {key: span.names_in(data_set) for key, span in spans.items()}
    distinct = {name for own in names.values() for name in own}
    if len(distinct) != sum(embodiment.state_keys.values()):
        sizes = embodiment.state_keys.items()
        names = {key: [f"{key}_{index}" for index in range(size)] for key, size in sizes}
    grips = {n for key, own in names.items() for n in own if names_a_gripper(f"{key} {n}")}
    if len(grips) == sum(embodiment.state_keys.values()):  # A profile needs an arm.
        grips.clear()
    paired = pair_actions(embodiment, training)
    order = dict(names)
    for action, own in _action_names(data_set, embodiment).items():
        for key in embodiment.state_keys.keys() - embodiment.action_keys.keys():
            if sorted(own) == sorted(names[key]) and action not in embodiment.state_keys:
                paired = {k: a for k, a in paired.items() if a != action} | {key: action}
                order[action] = own
    arms: list[dict[str, Any]] = []
    grippers: list[dict[str, Any]] = []
    for key, own in names.items():
        keys = {"key": key, "action_key": paired.get(key)}
        joints = [name for name in own if name not in grips]
        for first in range(0, len(joints), _MAX_JOINTS_AN_ARM):
            arms.append(keys | {"joints": joints[first : first + _MAX_JOINTS_AN_ARM]})
        grippers += [keys | {"joint": n, "open": 0, "closed": 1} for n in own if n in grips]
    return Profile.model_validate(
        {
            "version": FORMAT_VERSION,
            "embodiment": embodiment.tag,
            "control_rate": embodiment.rate,
            "cameras": {view: f"camera_{index}" for index, view in enumerate(embodiment.views)},
            "arms": arms,
            "grippers": grippers,
            "order": order,
        }
    )


def _action_names(data_set: DataSet, embodiment: Embodiment) -> dict[str, list[str]]:
    """The names under each action key that may hold positions. A replay needs no actions."""
    sizes = embodiment.action_keys
    try:
        spans, _ = find_spans(data_set, "action", sizes)
    except InputError:
        return {}
    keys = (key for key in spans if quantity_of(key, sizes[key], False) is Quantity.POSITION)
    return {key: spans[key].names_in(data_set) for key in keys}
