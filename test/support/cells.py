"""Work cells of real robots, from the descriptions in `example-robot-data`."""

import copy
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.loading import SHIPPED, parse_profile
from dreamzero_ros.schema.options import ExecutionOptions
from support.rig import Rig
from support.robots import UR_JOINTS

PANDA_HOME = [0.0, -0.2, 0.0, -2.2, 0.0, 2.0, 0.785]
_SHELF = {"x": [0.3, 0.7], "y": [0.3, 0.34], "z": [0.0, 0.5]}
_POLE = {"x": [-0.36, -0.34], "y": [-0.21, -0.19], "z": [0.0, 1.2]}


@dataclass(frozen=True)
class Cell:
    """A robot with its surroundings, and a pose to start from."""

    content: dict[str, Any]
    """The profile, before it is parsed."""
    urdf: str
    home: np.ndarray
    undriven: dict[str, float] = field(default_factory=dict)
    """Where the joints are that the profile does not drive."""
    published: str = ""
    """The URDF that the motion node gets, if that differs from the truth."""

    def profile(self, checked: bool = True, **changes: Any) -> Profile:
        """Parse the profile. Unless it is `checked`, only the tip is kept above the floor."""
        content = self.content | changes
        if not checked:
            content = content | {"collisions": {"check": "off"}}
        return parse_profile(yaml.safe_dump(content, sort_keys=False), "cell")

    def rig(self, profile: Profile | None = None, mode: str = "stop_and_go") -> Rig:
        """The robot at its home, not yet armed."""
        options = ExecutionOptions(mode)
        rig = Rig(profile or self.profile(), self.home, options, self.published or self.urdf)
        rig.undriven = dict(self.undriven)
        return rig


def share() -> Path:
    """Where pip has put the descriptions. A workspace has none, so call it only within a test."""
    return Path(str(distribution("example-robot-data").locate_file("cmeel.prefix/share")))


def robot_file(path: str) -> Path:
    return share() / "example-robot-data/robots" / path


def urdf_of(path: str) -> str:
    """Read a URDF, with its meshes named by their files and without its visual elements."""
    urdf = robot_file(path).read_text().replace("package://", f"{share()}/")
    robot = ElementTree.fromstring(urdf)
    for link in robot.findall("link"):
        for visual in link.findall("visual"):
            link.remove(visual)
    for element in list(robot):
        if element.tag not in ("link", "joint"):
            robot.remove(element)
    return ElementTree.tostring(robot, "unicode")


def panda() -> Cell:
    """A Panda with the Franka Hand, on a table, beside a shelf and a pole."""
    content = yaml.safe_load((SHIPPED / "droid.yaml").read_text())
    content["arms"][0] |= {"tip_link": "panda_hand_tcp", "tip_offset": [0, 0, 0]}
    content["arms"][0]["workspace"] = {"floor": 0.0}
    hand = yaml.safe_load((SHIPPED / "fr3.yaml").read_text())["grippers"][0]
    content["grippers"] = [hand | {"joint": "panda_finger_joint1"}]
    content["collisions"] = {"boxes": {"shelf": _SHELF, "pole": _POLE}}
    return Cell(content, urdf_of("panda_description/urdf/panda.urdf"), np.array(PANDA_HOME))


def ur5() -> Cell:
    """A UR5 without a gripper, in the Panda's surroundings."""
    content = panda().content
    limits = {"range": [-3.14, 3.14], "velocity": 1.5, "acceleration": 5, "jerk": 125}
    joints = {name: dict(limits) for name in UR_JOINTS}
    content["arms"][0] |= {"joints": joints, "tip_link": "tool0", "tip_offset": [0, 0, 0.05]}
    content["grippers"] = []
    home = np.array([-0.3, -1.6, 1.7, -1.7, -1.57, 0.0])
    return Cell(content, urdf_of("ur_description/urdf/ur5_robot.urdf"), home)


def two_pandas() -> Cell:
    """Two Pandas side by side, 60 cm apart."""
    one = panda()
    content = one.content | {"arms": [], "grippers": [], "collisions": {"check": "required"}}
    robot = ElementTree.fromstring('<robot name="two"><link name="world"/></robot>')
    for side, y in (("left", 0.3), ("right", -0.3)):
        text = one.urdf.replace('"panda_', f'"{side}_')
        robot.extend(ElementTree.fromstring(text))
        robot.append(
            ElementTree.fromstring(
                f'<joint name="{side}_mount" type="fixed"><origin xyz="0 {y} 0"/>'
                f'<parent link="world"/><child link="{side}_link0"/></joint>'
            )
        )
        for part in ("arms", "grippers"):
            text = yaml.safe_dump(copy.deepcopy(one.content[part]), sort_keys=False)
            content[part] += yaml.safe_load(text.replace("panda_", f"{side}_"))
    return Cell(content, ElementTree.tostring(robot, "unicode"), np.tile(one.home, 2))


def panda_on_a_rail() -> Cell:
    """The Panda's cell, in which a rail has brought the arm 10 cm nearer to the shelf."""
    one = panda()
    rail = """<link name="world"/><joint name="rail" type="prismatic"><axis xyz="0 1 0"/>
        <parent link="world"/><child link="panda_link0"/>
        <limit lower="0" upper="1" velocity="1" effort="1"/></joint></robot>"""
    return Cell(one.content, one.urdf.replace("</robot>", rail), one.home, {"rail": 0.1})


def panda_beside_an_observed_one() -> Cell:
    """Two Pandas, of which the left is only observed. It has turned towards the right one."""
    two = two_pandas()
    left, right = two.content["arms"]
    observed = {"key": "other", "joints": list(left["joints"])}
    content = two.content | {"arms": [right, observed], "grippers": two.content["grippers"][1:]}
    pose = dict(zip(left["joints"], [-0.5, *PANDA_HOME[1:]], strict=True))
    return Cell(content, two.urdf, two.home[7:], pose | {"left_finger_joint1": 0.04})


CELLS = {"panda": panda, "ur5": ur5, "two pandas": two_pandas}
