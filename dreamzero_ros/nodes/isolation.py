"""Keeping DDS on this machine, and away from any robot that runs on it."""

import os
import secrets


def isolation() -> dict[str, str | None]:
    """Environment variables to set, or to remove where the value is None."""
    domains = [str(domain) for domain in range(20, 100)]
    return {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_LOCALHOST_ONLY": "1" if os.environ.get("ROS_DISTRO") == "humble" else None,
        "ROS_DOMAIN_ID": secrets.choice(
            [d for d in domains if d != os.environ.get("ROS_DOMAIN_ID")]
        ),
        "ROS_STATIC_PEERS": None,
        "ROS_DISCOVERY_SERVER": None,
        "FASTRTPS_DEFAULT_PROFILES_FILE": None,
        "FASTDDS_DEFAULT_PROFILES_FILE": None,
        "CYCLONEDDS_URI": None,
    }


def isolate() -> None:
    """For this process and its children. Call it before `rclpy.init`."""
    for name, value in isolation().items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
