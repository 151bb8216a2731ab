"""Keeping DDS on this machine, and away from any robot that runs on it."""

import os
import secrets

from dreamzero_ros.nodes.common.transport import PROFILE_VARIABLES

_FAST_DDS = "rmw_fastrtps_cpp"
_OBEY_DISCOVERY_RANGE = (_FAST_DDS, "rmw_fastrtps_dynamic_cpp", "rmw_cyclonedds_cpp")
"""The middlewares that keep to `ROS_AUTOMATIC_DISCOVERY_RANGE`."""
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
"""The environment variables through which a middleware could be told of other machines."""


def isolation() -> dict[str, str | None]:
    """Return the environment variables to set, or to remove where the value is None."""
    current_domain = os.environ.get("ROS_DOMAIN_ID")
    other_domains = [str(domain) for domain in range(20, 100) if str(domain) != current_domain]
    middleware = os.environ.get("RMW_IMPLEMENTATION") or None
    # Zenoh ignores the discovery range, and its router may be linked to other machines.
    if middleware and middleware not in _OBEY_DISCOVERY_RANGE:
        middleware = _FAST_DDS
    return {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_LOCALHOST_ONLY": "1" if os.environ.get("ROS_DISTRO") == "humble" else None,
        "ROS_DOMAIN_ID": secrets.choice(other_domains),
        "RMW_IMPLEMENTATION": middleware,
        **dict.fromkeys(_NAME_OTHER_HOSTS),
    }


def isolate() -> None:
    """Isolate this process and its children. Call it before rclpy's import loads a middleware."""
    for name, value in isolation().items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
