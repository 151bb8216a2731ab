"""The topics that the policy reads, live or from a bag."""

from dreamzero_ros.robot.profile import Profile

INSTRUCTION = "instruction"


def input_topics(profile: Profile) -> dict[str, str]:
    """The type of each topic that the policy reads."""
    topics = {INSTRUCTION: "std_msgs/msg/String"}
    topics |= dict.fromkeys(profile.joint_state_topics, "sensor_msgs/msg/JointState")
    for topic in profile.camera_topics.values():
        topics[topic] = "sensor_msgs/msg/Image"
        topics[f"{topic}/compressed"] = "sensor_msgs/msg/CompressedImage"
    return topics


def absolute_name(topic: str, namespace: str) -> str:
    return topic if topic[0] == "/" else "/" + f"{namespace}/{topic}".strip("/").replace("//", "/")
