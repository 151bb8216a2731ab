"""What a URDF says about limits, and where it puts a link."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from dreamzero_ros.schema.errors import ProfileError, listing

_MAX_CHARACTERS = 16 << 20


@dataclass(frozen=True)
class UrdfJoint:
    name: str
    kind: str
    parent: str
    child: str
    translation: np.ndarray
    rotation: np.ndarray
    axis: np.ndarray
    lower: float
    upper: float
    velocity: float


class Description:
    def __init__(self, urdf: str) -> None:
        if len(urdf) > _MAX_CHARACTERS:
            raise ProfileError(f"robot_description is larger than {_MAX_CHARACTERS >> 20} MiB")
        try:
            joints = [_joint(element) for element in ElementTree.fromstring(urdf).findall("joint")]
        except (ElementTree.ParseError, ValueError) as error:
            raise ProfileError(f"robot_description is no valid URDF: {error}") from error
        self.joints = {joint.name: joint for joint in joints}

    def chain(self, tip_link: str, offset: Sequence[float], names: Sequence[str]) -> "Chain":
        """From the root to a point on `tip_link`, moved by the joints called `names`."""
        above = {joint.child: joint for joint in self.joints.values()}
        if tip_link not in above:
            raise ProfileError(f"robot_description has no link {tip_link}; it has {listing(above)}")
        joints, link = [], tip_link
        while joint := above.pop(link, None):
            if joint.kind != "fixed" and joint.name not in names:
                raise ProfileError(
                    f"{tip_link} is moved by {joint.name}, which the profile does not drive; "
                    "choose a link that is fixed to the hand, and give a tip_offset"
                )
            joints.append(joint)
            link = joint.parent
        return Chain(link, joints, np.array(offset, float), list(names))


@dataclass(frozen=True)
class Chain:
    root: str
    joints: list[UrdfJoint]
    """From the tip to the root."""
    offset: np.ndarray
    names: list[str]

    def tip(self, positions: np.ndarray) -> np.ndarray:
        """Poses × 3 in the root's frame, from poses × joints."""
        points = np.tile(self.offset, (len(positions), 1))
        for joint in self.joints:
            if joint.kind != "fixed":
                motion = positions[:, self.names.index(joint.name), None] * joint.axis
                sliding = joint.kind == "prismatic"
                points = points + motion if sliding else Rotation.from_rotvec(motion).apply(points)
            points = points @ joint.rotation.T + joint.translation
        return points


def _joint(element: ElementTree.Element) -> UrdfJoint:
    name, kind = element.get("name", ""), element.get("type", "")

    def text(tag: str, attribute: str, default: str) -> str:
        found = element.find(tag)
        return default if found is None else found.get(attribute, default)

    def numbers(tag: str, attribute: str, default: str) -> np.ndarray:
        values = np.array(text(tag, attribute, default).split(), float)
        if len(values) != len(default.split()) or np.isnan(values).any():
            raise ValueError(f"the {attribute} of {name} is malformed")
        return values

    axis, bounded = numbers("axis", "xyz", "1 0 0"), kind in ("revolute", "prismatic")
    return UrdfJoint(
        name=name,
        kind=kind,
        parent=text("parent", "link", ""),
        child=text("child", "link", ""),
        translation=numbers("origin", "xyz", "0 0 0"),
        rotation=Rotation.from_euler("xyz", numbers("origin", "rpy", "0 0 0")).as_matrix(),
        axis=axis / (np.linalg.norm(axis) or 1),
        lower=numbers("limit", "lower", "0")[0] if bounded else -np.inf,
        upper=numbers("limit", "upper", "0")[0] if bounded else np.inf,
        velocity=numbers("limit", "velocity", "inf")[0] or np.inf,  # Exporters write 0 for none.
    )
