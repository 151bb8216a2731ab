"""The topics that the policy reads, live or from a bag."""

from dreamzero_ros.robot.profile import Profile

INSTRUCTION = "instruction"


def input_topics(profile: Profile) -> dict[str, str]:
    """Map each topic that the policy reads to the name of its message type."""
    topics = {INSTRUCTION: "std_msgs/msg/String"}
    topics |= dict.fromkeys(profile.joint_state_topics, "sensor_msgs/msg/JointState")
    for topic in profile.camera_topics.values():
        topics[topic] = "sensor_msgs/msg/Image"
        topics[f"{topic}/compressed"] = "sensor_msgs/msg/CompressedImage"
    return topics


def absolute_name(topic: str, namespace: str) -> str:
    """Resolve a topic's name as a node in `namespace` would."""
    if topic[0] == "/":
        return topic
    return "/" + f"{namespace}/{topic}".strip("/").replace("//", "/")
