"""The simulated controller is as strict, and as unforgiving, as joint_trajectory_controller."""

import numpy as np
import pytest

from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sim.arm import Rejected, SimulatedArm
from support.reference import assert_close

NOW = 100 * SECOND
SOUND = {
    "names": "ab",
    "stamp": 0,
    "offsets": [1, 2],
    "positions": [[1, 0], [2, 0]],
    "velocities": None,
}


def arm(**options):
    return SimulatedArm("ab", [0, 0], NOW, **options)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"names": "abg"}, "exactly"),
        ({"offsets": [], "positions": []}, "empty"),
        ({"offsets": [1, 1]}, "strictly increase"),
        ({"velocities": [[0, 0], [0]]}, "every joint"),
        ({"velocities": [[0, 0], [0, 0.1]]}, "must be zero"),
        ({"stamp": NOW - 3 * SECOND}, "ends in the past"),
    ],
)
def test_it_rejects_what_the_real_one_rejects(change, words):
    with pytest.raises(Rejected, match=words):
        arm().receive(**SOUND | change, now=NOW)


@pytest.mark.parametrize(
    ("velocities", "at_a_quarter"), [(None, 0.25), (np.zeros((2, 2)), 0.15625)]
)
def test_positions_are_joined_by_lines_and_with_velocities_by_cubics(velocities, at_a_quarter):
    robot = arm()
    robot.receive(**SOUND | {"velocities": velocities}, now=NOW)
    assert_close(robot.setpoint(NOW + SECOND // 4), [at_a_quarter, 0], 1e-12)


def test_a_first_point_that_is_not_in_the_future_makes_it_jump():
    robot = arm()
    robot.receive(**SOUND | {"offsets": [0, 1]}, now=NOW)
    assert_close(robot.setpoint(NOW), [1, 0], 0)


@pytest.mark.parametrize(("from_desired_state", "start"), [(True, 0.5), (False, 0)])
def test_a_new_trajectory_starts_from_the_measured_state_unless_told_otherwise(
    from_desired_state, start
):
    robot = arm()
    robot.from_desired_state = from_desired_state
    later = NOW + SECOND // 2
    robot.blocked = True
    robot.receive(**SOUND, now=NOW)
    robot.receive(**SOUND, now=later)
    assert_close(robot.setpoint(later), [start, 0], 1e-12)


def test_speed_scaling_slows_its_time_and_each_trajectory_resets_that():
    robot = arm()
    later = NOW + SECOND
    trajectory = SOUND | {"stamp": NOW, "offsets": [0, 2], "positions": [[0, 0], [2, 0]]}
    robot.scale_speed(0.5, NOW)
    robot.receive(**trajectory, now=NOW)
    assert_close(robot.setpoint(later), [0.5, 0], 1e-12)
    assert (robot.trajectory_stamp, robot.trajectory_time(later)) == (NOW, SECOND // 2)
    robot.receive(**trajectory, now=later)
    assert_close(robot.setpoint(later), [1, 0], 1e-12)
    assert robot.largest_step == pytest.approx(0.5)


def test_after_a_pause_it_runs_the_rest_of_its_trajectory():
    robot = arm()
    robot.receive(**SOUND, now=NOW)
    robot.scale_speed(0, NOW + SECOND)
    assert_close(robot.setpoint(NOW + 9 * SECOND), [1, 0], 1e-12)
    robot.scale_speed(1, NOW + 9 * SECOND)
    assert_close(robot.setpoint(NOW + 10 * SECOND), [2, 0], 1e-12)
