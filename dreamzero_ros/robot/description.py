"""What a URDF says about limits, and where it puts a link."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation
from urdf_parser_py.urdf import Joint, JointLimit, Pose

from dreamzero_ros.schema.errors import ProfileError, listing

_MAX_CHARACTERS = 16 << 20
_USED_TAGS = ("parent", "child", "origin", "axis", "limit")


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
        except Exception as error:  # The library raises nothing more specific.
            raise ProfileError(f"robot_description is no valid URDF: {error}") from error
        self.joints = {joint.name: joint for joint in joints}

    @property
    def root(self) -> str:
        children = {joint.child for joint in self.joints.values()}
        return next((j.parent for j in self.joints.values() if j.parent not in children), "")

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
    # Only what we use, because the library prints a complaint about each maker's additions.
    plain = ElementTree.Element("joint", {key: element.get(key, "") for key in ("name", "type")})
    plain.extend(child for child in element if child.tag in _USED_TAGS)
    joint = Joint.from_xml_string(ElementTree.tostring(plain))
    origin, limit = joint.origin or Pose(), joint.limit or JointLimit(0, 0, 0, 0)
    xyz, rpy, axis = np.array(
        [origin.xyz or [0] * 3, origin.rpy or [0] * 3, joint.axis or [1, 0, 0]], float
    )
    if np.isnan([*xyz, *rpy, *axis, limit.lower, limit.upper, limit.velocity]).any():
        raise ValueError(f"{joint.name} has a value that is no number")
    bounded = joint.type in ("revolute", "prismatic")
    return UrdfJoint(
        name=joint.name,
        kind=joint.type,
        parent=joint.parent,
        child=joint.child,
        translation=xyz,
        rotation=Rotation.from_euler("xyz", rpy).as_matrix(),
        axis=axis / (np.linalg.norm(axis) or 1),
        lower=limit.lower if bounded else -np.inf,
        upper=limit.upper if bounded else np.inf,
        velocity=limit.velocity or np.inf,  # Exporters write 0 for none.
    )
