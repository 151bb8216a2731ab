"""What a URDF says about joints, limits and shapes, and which links an SRDF lets touch."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation
from urdf_parser_py.urdf import Joint, JointLimit, Pose

from dreamzero_ros.robot.urdf.kinematics import Chain, UrdfJoint
from dreamzero_ros.schema.errors import ProfileError, listing

MAX_CHARACTERS = 16 << 20
_USED_TAGS = ("parent", "child", "origin", "axis", "limit", "mimic")


class Description:
    """A parsed `robot_description`. A large one takes a second, so keep this off a node's tick."""

    def __init__(self, urdf: str) -> None:
        if len(urdf) > MAX_CHARACTERS:
            raise ProfileError(f"robot_description is larger than {MAX_CHARACTERS >> 20} MiB")
        try:
            robot = ElementTree.fromstring(urdf)
            joints = [_joint(element) for element in robot.findall("joint")]
        except Exception as error:  # The library raises nothing more specific.
            raise ProfileError(f"robot_description is no valid URDF: {error}") from error
        self.urdf = urdf
        self.joints = {joint.name: joint for joint in joints}
        self.links = {link.get("name", "") for link in robot.findall("link")}
        self.shapes = {
            link.get("name", ""): shapes
            for link in robot.findall("link")
            if (shapes := link.findall("collision") or link.findall("visual"))
        }
        """Each link's collision elements or, if it has none, its visual ones."""
        self._joint_above = {joint.child: joint.name for joint in joints}

    @property
    def root(self) -> str:
        """The name of the link that hangs from no joint."""
        parents = (joint.parent for joint in self.joints.values())
        return next((link for link in parents if link not in self._joint_above), "")

    def joints_to(self, link: str) -> list[UrdfJoint]:
        """The joints from the root to `link`, in that order."""
        joints: dict[str, UrdfJoint] = {}
        while (name := self._joint_above.get(link)) and name not in joints:
            joints[name] = self.joints[name]
            link = joints[name].parent
        return list(joints.values())[::-1]

    def rigid_with(self, link: str) -> list[str]:
        """`link` and those that are fixed below it. Of several in one place, the first counts."""
        places = {link: np.eye(4)}
        distinct = [link]
        for parent in (queue := [link]):
            for joint in self.joints.values():
                if joint.parent == parent and joint.kind == "fixed" and joint.child not in places:
                    place = places[joint.child] = places[parent] @ joint.origin
                    queue.append(joint.child)
                    if not any(np.allclose(place, places[name], atol=1e-6) for name in distinct):
                        distinct.append(joint.child)
        return distinct

    def with_fixed(self, positions: Mapping[str, float]) -> "Description":
        """A copy in which some joints are fixed at `positions`."""
        result = copy(self)
        fixed = {name: self.joints[name].fixed_at(value) for name, value in positions.items()}
        result.joints = self.joints | fixed
        return result

    def chain(self, tip_link: str, offset: Sequence[float], names: Sequence[str]) -> Chain:
        """The chain from the root to a point on `tip_link`, moved by the joints called `names`."""
        if tip_link not in self._joint_above:
            raise ProfileError(
                f"robot_description has no link {tip_link}; it has {listing(self._joint_above)}"
            )
        joints = self.joints_to(tip_link)
        for joint in reversed(joints):
            if joint.kind != "fixed" and joint.name not in names:
                raise ProfileError(
                    f"{tip_link} is moved by {joint.name}, which the profile does not drive; "
                    "choose a link that is fixed to the hand, and give a tip_offset"
                )
        return Chain(joints, offset, names)


def read_urdf(path: Path) -> str:
    """The text of a URDF file, in whatever encoding it declares. Raises if it is no URDF."""
    try:
        urdf = ElementTree.tostring(ElementTree.parse(path).getroot(), "unicode")
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ProfileError(f"{path} is no URDF ({error})") from error
    if "xacro" in urdf.partition(">")[0]:
        raise ProfileError(f"{path} has xacro's macros; give the output of `xacro {path}`")
    return Description(urdf).urdf


def disabled_pairs(srdf: str | bytes, origin: str) -> set[frozenset[str]]:
    """The pairs of links that an SRDF exempts from collision checking."""
    if len(srdf) > MAX_CHARACTERS:
        raise ProfileError(f"{origin} is larger than {MAX_CHARACTERS >> 20} MiB")
    try:
        robot = ElementTree.fromstring(srdf)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ProfileError(f"{origin} is no valid SRDF: {error}") from error
    if any("xacro" in element.tag for element in robot.iter()):
        raise ProfileError(f"{origin} is a xacro file; give the SRDF that `xacro` makes of it")
    if robot.tag != "robot" or robot.find("link") is not None:
        raise ProfileError(f"{origin} is no SRDF; give the one from your MoveIt configuration")
    return {
        frozenset((pair.get("link1", ""), pair.get("link2", "")))
        for pair in robot.findall("disable_collisions")
    }


def _joint(element: ElementTree.Element) -> UrdfJoint:
    # Only what we use, because the library prints a complaint about each maker's additions.
    plain = ElementTree.Element("joint", {key: element.get(key, "") for key in ("name", "type")})
    plain.extend(child for child in element if child.tag in _USED_TAGS)
    joint = Joint.from_xml_string(ElementTree.tostring(plain, "unicode"))
    origin = joint.origin or Pose()
    limit = joint.limit or JointLimit(0, 0, 0, 0)
    xyz, rpy, axis = np.array(
        [origin.xyz or [0] * 3, origin.rpy or [0] * 3, joint.axis or [1, 0, 0]], float
    )
    if np.isnan([*xyz, *rpy, *axis, limit.lower, limit.upper, limit.velocity]).any():
        raise ValueError(f"{joint.name} has a value that is no number")
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xyz", rpy).as_matrix()
    transform[:3, 3] = xyz
    mimic = None
    if joint.mimic:
        multiplier = 1.0 if joint.mimic.multiplier is None else joint.mimic.multiplier
        mimic = joint.mimic.joint, multiplier, joint.mimic.offset or 0.0
    bounded = joint.type in ("revolute", "prismatic")
    return UrdfJoint(
        name=joint.name,
        kind=joint.type,
        parent=joint.parent,
        child=joint.child,
        origin=transform,
        axis=axis / (np.linalg.norm(axis) or 1),
        lower=limit.lower if bounded else -np.inf,
        upper=limit.upper if bounded else np.inf,
        velocity=limit.velocity or np.inf,  # Exporters write 0 for none.
        mimic=mimic,
    )
