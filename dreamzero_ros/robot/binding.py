"""A profile joined to a checkpoint: the translation between their names and units."""

from collections.abc import Collection, Mapping

import numpy as np

from dreamzero_ros.robot.profile import Joint, Profile
from dreamzero_ros.schema import Embodiment, ProfileError
from dreamzero_ros.schema.errors import listing


class Binding:
    """Translates between a robot and the model. Raises ProfileError if the two do not fit."""

    def __init__(self, profile: Profile, embodiment: Embodiment) -> None:
        self.profile = profile
        self.embodiment = embodiment
        self._keys = profile.keys
        self._check()
        columns: dict[str, Joint] = {}
        for key, size in embodiment.action_keys.items():
            joints = self._keys.get(key, {})
            if len(joints) == size:
                columns |= joints
            else:  # These are no joint positions, so they keep the model's units.
                columns |= {f"{key}[{index}]": Joint() for index in range(size)}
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
        """Convert actions, whose last axis is `columns`, from the model's units to the robot's."""
        return (actions - self._offset) / self._scale

    def joints_of(self, values: Collection[str]) -> tuple[str, ...]:
        """The joints behind state values that are named `key[index]`."""
        return tuple(
            name
            for key, joints in self._keys.items()
            for index, name in enumerate(joints)
            if f"{key}[{index}]" in values
        )

    def _check(self) -> None:
        profile = self.profile
        embodiment = self.embodiment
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
