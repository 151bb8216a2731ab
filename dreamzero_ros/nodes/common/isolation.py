"""Keeping DDS on this machine and away from any robot on it, or out of shared memory."""

import os
import secrets

_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
"""The variables that name Fast DDS's XML profiles. Kilted deprecates the first for the second."""
_FOR_CAMERAS = "share/dreamzero_ros/config/fastdds_large_images.xml"
"""How the path of our own Fast DDS profile ends, which enlarges the shared memory for images."""
_FAST_DDS = "rmw_fastrtps_cpp"
_OBEY_DISCOVERY_RANGE = (_FAST_DDS, "rmw_fastrtps_dynamic_cpp", "rmw_cyclonedds_cpp")
"""The middlewares that keep to `ROS_AUTOMATIC_DISCOVERY_RANGE`."""
_NAME_OTHER_HOSTS = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "ROS2_EASY_MODE",
    "FASTDDS_ENVIRONMENT_FILE",
    *_PROFILE_VARIABLES,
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


def avoid_shared_memory() -> None:
    """Make Fast DDS use only UDP, unless the user chose otherwise. Call it before `rclpy.init`.

    A subscriber that is killed while it holds a lock in shared memory blocks its publishers for
    a second, which the motion node cannot afford.
    """
    os.environ.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")
    for name in _PROFILE_VARIABLES:
        if os.environ.get(name, "").endswith(_FOR_CAMERAS):  # One launch gives it to both nodes.
            del os.environ[name]
