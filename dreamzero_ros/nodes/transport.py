"""Keeping the motion node out of Fast DDS's shared memory.

A subscriber that is killed while it holds a lock there blocks its publishers for a second.
"""

import os

_PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"
_FOR_CAMERAS = "share/dreamzero_ros/config/fastdds_large_images.xml"


def avoid_shared_memory() -> None:
    """Unless the user chose the transports. Call it before `rclpy.init`."""
    os.environ.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")
    if os.environ.get(_PROFILE, "").endswith(_FOR_CAMERAS):  # One launch gives it to both nodes.
        del os.environ[_PROFILE]
