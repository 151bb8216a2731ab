"""Near the ends of a joint's range."""

import numpy as np
import pytest

from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.schema.options import ExecutionOptions
from support.arms import URDF, check, run_until
from support.reference import assert_close
from support.rig import Rig, ScriptedPolicy
from support.robots import HOME, profile

# libfranka allows an FR3's joint √(gain · distance to `end`) − offset, less 0.001 rad/s.
OFFSETS = np.array([0.30, 0.20, 0.20, 0.30, 0.35, 0.35, 0.35])
GAINS = np.array([12.0, 5.17, 7.0, 8.0, 34.0, 11.0, 34.0])
ENDS = {
    1: np.array([2.7501, 1.7918, 2.9065, -0.1458, 2.8101, 4.5205, 3.0196]),
    -1: np.array([-2.7501, -1.7918, -2.9065, -3.0481, -2.8101, 0.54092, -3.0196]),
}


def dash(robot, direction, stop_after=None):
    limits = Limits.of(robot)
    end = limits.upper if direction > 0 else limits.lower
    start = end - direction * np.linspace(0.9, 1.5, 7)
    rig = Rig(robot, start, ExecutionOptions()).start()
    rows = np.column_stack([start + direction * 0.1 * np.arange(24)[:, None], np.full(24, 0.04)])
    ScriptedPolicy(rig, lambda _: rows, 0)()
    if stop_after:
        rig.run(stop_after)
        rig.supervisor.stop("test")
    rig.run(3)
    check(rig)
    return np.vstack(rig.references), end


@pytest.mark.parametrize("stop_after", [None, 0.7, 1.0])
@pytest.mark.parametrize("direction", [1, -1])
def test_an_fr3_comes_to_its_limits_no_faster_than_libfranka_allows(direction, stop_after):
    path, end = dash(profile("fr3", lag=0), direction, stop_after)
    speeds = direction * np.diff(path, axis=0) * 1000
    allowed = np.sqrt(GAINS * abs(ENDS[direction] - path[1:])) - OFFSETS - 0.001
    assert (speeds <= allowed).all()
    assert speeds.max() > 1.4
    if not stop_after:
        assert_close(path[-1], end - direction * 0.02, 0.002)


def test_a_profile_sets_the_margin_and_the_braking_before_it():
    joints = profile().arms[0].model_dump(mode="json")["joints"]
    joints = {name: j | {"margin": 0.1, "limit_deceleration": 0.5} for name, j in joints.items()}
    path, end = dash(profile(lag=0, arm={"joints": joints}, gripper={"open": 0.04}), 1)
    assert (path <= end - 0.1 + 1e-9).all()
    assert_close(path[-1], end - 0.1, 0.002)
    assert (np.diff(path, axis=0) * 1000 <= np.sqrt(abs(end - 0.1 - path[:-1])) + 0.01).all()


def test_an_arm_that_rests_in_the_margin_may_stay_and_leave():
    start = HOME + np.eye(7)[0] * 2.8973
    rig = Rig(profile(lag=0), start, ExecutionOptions()).start()
    rows = np.tile([*start, 0], (24, 1))
    policy = ScriptedPolicy(rig, lambda _: rows, 0)
    rig.run(1, policy)
    assert (np.ptp(np.vstack(rig.references), axis=0).max() < 1e-9, rig.notices) == (True, [])
    rows[:, 0] -= 0.01 * np.arange(24)
    run_until(rig, lambda: rig.arm.position[0] < start[0] - 0.2, policy, seconds=4)


def test_a_chunk_that_leaves_the_margin_and_aims_back_into_it_ends_at_the_margin():
    start = np.array([-1.0, 1.5, 0.0])
    rig = Rig(profile("demo"), start, ExecutionOptions(), URDF).start()
    rows = np.tile(start, (24, 1))
    rows[:, 2] = 0.03 * np.sin(np.pi * np.arange(24) / 23)
    ScriptedPolicy(rig, lambda _: rows, 0)()
    run_until(rig, lambda: rig.report.wanted_since, seconds=4)
    assert rig.position[2] == pytest.approx(0.002, abs=2e-4)
