"""The motion node shares no memory, and so no locks, with a process that might die."""

import shutil
from pathlib import Path

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from support.reference import ROOT
from support.ros import World

CONFIG = ROOT / "config"


@pytest.mark.parametrize(
    ("variable", "value", "shares"),
    [
        ("FASTRTPS_DEFAULT_PROFILES_FILE", "{}/fastdds_large_images.xml", False),
        ("FASTDDS_BUILTIN_TRANSPORTS", "DEFAULT", True),
    ],
    ids=["the cameras' profile", "the user's choice"],
)
def test_shared_memory_is_used_only_on_request(monkeypatch, variable, value, shares):
    with World() as world:
        installed = shutil.copytree(CONFIG, world.folder / "share/dreamzero_ros/config")
        # LOCALHOST always adds shared memory. OFF keeps the default transports, and finds nobody.
        monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "OFF")
        monkeypatch.delenv("FASTDDS_BUILTIN_TRANSPORTS", raising=False)
        monkeypatch.setenv(variable, value.format(installed))
        motion = world.start("motion-node", fresh=True, robot="demo", simulated=True)
        world.wait(lambda: "active and disarmed" in world.log, 120)
        assert ("/dev/shm/fast" in Path(f"/proc/{motion.pid}/maps").read_text()) == shares
