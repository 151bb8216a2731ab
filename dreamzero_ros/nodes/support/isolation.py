"""Keeping DDS on this machine, and away from any robot that runs on it."""

import os
import secrets

from dreamzero_ros.nodes.support.transport import PROFILE_VARIABLES

_FAST_DDS = "rmw_fastrtps_cpp"
_OBEY_DISCOVERY_RANGE = (_FAST_DDS, "rmw_fastrtps_dynamic_cpp", "rmw_cyclonedds_cpp")
_NAME_OTHER_HOSTS = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "ROS2_EASY_MODE",
    "FASTDDS_ENVIRONMENT_FILE",
    *PROFILE_VARIABLES,
    "CYCLONEDDS_URI",
    "ZENOH_SESSION_CONFIG_URI",
    "ZENOH_CONFIG_OVERRIDE",
)


def isolation() -> dict[str, str | None]:
    """Environment variables to set, or to remove where the value is None."""
    domains = [str(domain) for domain in range(20, 100)]
    middleware = os.environ.get("RMW_IMPLEMENTATION") or None
    # Zenoh ignores the discovery range, and its router may be linked to other machines.
    if middleware and middleware not in _OBEY_DISCOVERY_RANGE:
        middleware = _FAST_DDS
    return {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_LOCALHOST_ONLY": "1" if os.environ.get("ROS_DISTRO") == "humble" else None,
        "ROS_DOMAIN_ID": secrets.choice(
            [d for d in domains if d != os.environ.get("ROS_DOMAIN_ID")]
        ),
        "RMW_IMPLEMENTATION": middleware,
        **dict.fromkeys(_NAME_OTHER_HOSTS),
    }


def isolate() -> None:
    """For this process and its children. Call it before importing rclpy loads a middleware."""
    for name, value in isolation().items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
