"""The topics that the policy reads, live or from a bag."""

from collections.abc import Callable

from dreamzero_ros.robot.profile import Profile

INSTRUCTION = "instruction"

TEXT = "std_msgs/msg/String"
JOINT_STATE = "sensor_msgs/msg/JointState"
JOINT_TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"
NUMBERS = "std_msgs/msg/Float64MultiArray"
IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
IMAGES = (IMAGE, COMPRESSED_IMAGE)


def input_topics(
    profile: Profile, kind_of: Callable[[str], str | None] = lambda _: None
) -> dict[str, str]:
    """Map each topic that the policy reads to the name of its message type.

    A camera's topic may have either type of image. `kind_of` tells which, where that is known.
    """
    topics = {INSTRUCTION: TEXT}
    topics |= dict.fromkeys(profile.joint_state_topics, JOINT_STATE)
    for topic in profile.camera_topics.values():
        topics[topic] = COMPRESSED_IMAGE if kind_of(topic) == COMPRESSED_IMAGE else IMAGE
        topics[f"{topic}/compressed"] = COMPRESSED_IMAGE
    return topics


def absolute_name(topic: str, namespace: str) -> str:
    """Resolve a topic's name as a node in `namespace` would."""
    if topic.startswith("/"):
        return topic
    return "/" + f"{namespace}/{topic}".strip("/").replace("//", "/")
