"""Keeping the motion node out of Fast DDS's shared memory.

A subscriber that is killed while it holds a lock there blocks its publishers for a second.
"""

import os

PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
"""The variables that name Fast DDS's XML profiles. Kilted deprecates the first for the second."""

_FOR_CAMERAS = "share/dreamzero_ros/config/fastdds_large_images.xml"
"""How the path of our own Fast DDS profile ends, which enlarges the shared memory for images."""


def avoid_shared_memory() -> None:
    """Make Fast DDS use only UDP, unless the user chose otherwise. Call it before `rclpy.init`."""
    os.environ.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")
    for name in PROFILE_VARIABLES:
        if os.environ.get(name, "").endswith(_FOR_CAMERAS):  # One launch gives it to both nodes.
            del os.environ[name]
