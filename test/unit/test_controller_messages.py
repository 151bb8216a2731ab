"""Reading the state that a trajectory controller publishes."""

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.nodes.outputs.arm import ControllerStateMessage
from dreamzero_ros.nodes.support.messages import controller_state_from, duration_message, stamped


@pytest.mark.parametrize(
    ("elapsed", "scaled", "factor", "known_to_scale", "expected"),
    [
        (0, 0, 0.0, False, (None, None, None)),
        (30, 30, 0.0, False, (70, 30, None)),
        (30, 30, 0.0, True, (70, 30, 0)),
        (30, 10, 0.0, False, (70, 10, 0)),
        (30, 20, 0.5, False, (70, 20, 0.5)),
    ],
)
def test_a_field_that_an_older_controller_leaves_empty_is_no_pause(
    elapsed, scaled, factor, known_to_scale, expected
):
    message = stamped(ControllerStateMessage(), 100)
    if not hasattr(message, "speed_scaling_factor"):
        pytest.skip("this control_msgs has no speed scaling")
    message.speed_scaling_factor = factor
    message.feedback.time_from_start = duration_message(elapsed)
    message.reference.time_from_start = duration_message(scaled)
    assert controller_state_from(message, known_to_scale)[2:] == expected
