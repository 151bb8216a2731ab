"""A profile joined to a checkpoint: the translation between their names and units."""

from collections.abc import Collection, Mapping

import numpy as np

from dreamzero_ros.robot.profile import Joint, Profile
from dreamzero_ros.schema import Embodiment, ProfileError
from dreamzero_ros.schema.errors import listing


class Binding:
    def __init__(self, profile: Profile, embodiment: Embodiment) -> None:
        self.profile = profile
        self.embodiment = embodiment
        self._keys = profile.keys
        self._check()
        columns: dict[str, Joint] = {}
        for key, size in embodiment.action_keys.items():
            joints = self._keys.get(key, {})
            positions = len(joints) == size
            columns |= joints if positions else {f"{key}[{i}]": Joint() for i in range(size)}
        self.columns = tuple(columns)
        """The name of each column of a chunk."""
        self._scale = np.array([joint.scale for joint in columns.values()])
        self._offset = np.array([joint.offset for joint in columns.values()])

    def state(self, positions: Mapping[str, float]) -> dict[str, np.ndarray]:
        """The model's state, from the robot's joint positions."""
        return {
            key: np.array(
                [j.scale * positions[name] + j.offset for name, j in self._keys[key].items()]
            )
            for key in self.embodiment.state_keys
        }

    def to_robot(self, actions: np.ndarray) -> np.ndarray:
        return (actions - self._offset) / self._scale

    def joints_of(self, values: Collection[str]) -> tuple[str, ...]:
        """The joints behind state values that are named `key[index]`."""
        joints = ((key, *pair) for key in self._keys for pair in enumerate(self._keys[key]))
        return tuple(name for key, index, name in joints if f"{key}[{index}]" in values)

    def _check(self) -> None:
        profile, embodiment = self.profile, self.embodiment
        sizes = {key: len(joints) for key, joints in self._keys.items()}
        problems = []
        if profile.embodiment not in (None, embodiment.tag):
            problems.append(f"its embodiment is {profile.embodiment}, not {embodiment.tag}")
        if set(profile.cameras) != set(embodiment.views):
            problems.append(
                f"its cameras are {listing(profile.cameras)} and must be "
                f"{listing(embodiment.views)}"
            )
        if sizes != embodiment.state_keys:
            given, wanted = (
                listing(f"{key} with {size} joints" for key, size in keys.items())
                for keys in (sizes, embodiment.state_keys)
            )
            problems.append(f"its keys are {given} and must be {wanted}")
        if problems:
            raise ProfileError(
                f"the robot profile does not fit the checkpoint: {'; '.join(problems)}"
            )
