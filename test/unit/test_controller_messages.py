"""Reading the state that a trajectory controller publishes."""

from types import SimpleNamespace

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.nodes.common.messages import controller_state_from, duration_message, stamped
from dreamzero_ros.nodes.drivers.arm import ControllerStateMessage


def message_with(elapsed, scaled):
    message = stamped(ControllerStateMessage(), 100)
    message.feedback.time_from_start = duration_message(elapsed)
    message.reference.time_from_start = duration_message(scaled)
    fields = ("header", "joint_names", "reference", "feedback")
    return SimpleNamespace(**{name: getattr(message, name) for name in fields})


@pytest.mark.parametrize(
    ("elapsed", "scaled", "factor", "expected"),
    [(0, 0, 0.0, (None, None, None)), (30, 30, 0.0, (70, 30, 0)), (30, 20, 0.5, (70, 20, 0.5))],
)
def test_the_times_tell_which_trajectory_is_followed_and_how_far(elapsed, scaled, factor, expected):
    message = message_with(elapsed, scaled)
    message.speed_scaling_factor = factor
    assert controller_state_from(message)[2:5] == expected


def test_the_references_time_is_not_believed_on_humble():
    assert controller_state_from(message_with(30, 40))[2:5] == (70, None, None)
