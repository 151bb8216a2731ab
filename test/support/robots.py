"""Profiles, embodiments and messages for tests."""

import cv2
import numpy as np
import yaml

from dreamzero_ros.robot.profile.loading import SHIPPED, parse_profile
from dreamzero_ros.schema import Embodiment
from support.reference import CAMERAS
from support.rig import TYPES, header

HOME = np.array([0.0, -0.2, 0.0, -2.2, 0.0, 2.0, 0.0])
ARM = [f"panda_joint{number}" for number in range(1, 8)]
UR_JOINTS = [
    f"{name}_joint"
    for name in ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
]
UR_START = [0.0, -1.57, 1.57, -1.57, -1.57, 0.0]
KNUCKLE = "robotiq_85_left_knuckle_joint"
TOPICS = [f"camera/{name}/image_raw" for name in ("exterior_1", "exterior_2", "wrist")]
KEYS = {"joint_position": 7, "gripper_position": 1}
DROID = Embodiment(
    "oxe_droid",
    CAMERAS,
    dict.fromkeys(CAMERAS, (32, 18)),
    KEYS,
    KEYS,
    ("joint_position",),
    24,
    15,
    True,
)


def profile_text(name="droid", arm=None, gripper=None, **changes):
    """A shipped profile's YAML, with changes to its first arm, first gripper and top level."""
    content = yaml.safe_load((SHIPPED / f"{name}.yaml").read_text()) | changes
    content["arms"][0] |= arm or {}
    if gripper:
        content["grippers"][0] |= gripper
    return yaml.safe_dump(content, sort_keys=False)


def profile(name="droid", **changes):
    """A shipped profile. Only the demo's has a URDF, so the others check no collisions."""
    if name != "demo" and (changes.get("arm") or {}).get("output") != "none":
        changes.setdefault("collisions", {"check": "off"})
    return parse_profile(profile_text(name, **changes), "test.yaml")


def compressed(stamp, data, kind="jpeg"):
    return TYPES["sensor_msgs/msg/CompressedImage"](
        header(stamp), kind, np.frombuffer(data, np.uint8)
    )


def encoded(rgb, suffix=".png"):
    """The bytes of an image file that shows `rgb`."""
    return cv2.imencode(suffix, rgb[..., ::-1] if rgb.ndim == 3 else rgb)[1].tobytes()


def text(data):
    return TYPES["std_msgs/msg/String"](data)
