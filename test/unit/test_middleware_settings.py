"""The environment variables by which the nodes and the demo set up their middleware."""

import os

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.nodes.common.isolation import avoid_shared_memory, isolate


@pytest.mark.parametrize(
    "variable", ["FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"]
)
@pytest.mark.parametrize(
    ("profile", "kept"),
    [("/ws/share/dreamzero_ros/config/fastdds_large_images.xml", False), ("/etc/own.xml", True)],
)
def test_only_the_cameras_profile_is_dropped_under_either_name(
    monkeypatch, variable, profile, kept
):
    monkeypatch.setattr(os, "environ", {variable: profile})
    avoid_shared_memory()
    assert (variable in os.environ) == kept


@pytest.mark.parametrize(
    ("chosen", "used"),
    [
        ("rmw_zenoh_cpp", "rmw_fastrtps_cpp"),
        ("rmw_connextdds", "rmw_fastrtps_cpp"),
        ("rmw_cyclonedds_cpp", "rmw_cyclonedds_cpp"),
    ],
)
def test_the_demo_uses_a_middleware_that_stays_on_this_machine(monkeypatch, chosen, used):
    peers = ("CYCLONEDDS_URI", "ROS2_EASY_MODE", "ROS_STATIC_PEERS", "ZENOH_CONFIG_OVERRIDE")
    environment = dict.fromkeys(peers, "127.0.0.1") | {"RMW_IMPLEMENTATION": chosen}
    monkeypatch.setattr(os, "environ", environment)
    isolate()
    assert 20 <= int(environment.pop("ROS_DOMAIN_ID")) < 100
    assert environment == {"RMW_IMPLEMENTATION": used, "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
