"""Poses through the solver and the motion logic, on simulated arms."""

import numpy as np
import pytest

from support import cells
from support.arms import check
from support.hostile_episodes import Judge
from support.pick_and_place import TRIALS, run_trial
from support.pose_episodes import hand_path, run_episode
from support.poses import CONVENTIONS, POSE, PosePolicy, with_poses
from support.recorded_motion import Demonstration
from support.reference import BAGS, needs_shared

pytestmark = pytest.mark.heavy


@needs_shared
@pytest.mark.parametrize(("name", "space"), [("blue_block", "poses"), ("green_towel", "steps")])
def test_a_real_path_of_the_hand_is_executed_as_its_joints_are(name, space):
    demonstration = Demonstration.read(BAGS / name)
    by_joints, by_poses = (
        hand_path(demonstration, "soft", "continuous", own) for own in (None, CONVENTIONS[space])
    )
    assert np.ptp(by_joints, axis=0).max() > 0.1
    assert np.linalg.norm(by_poses - by_joints, axis=1).max() < 0.002


@pytest.mark.parametrize(("name", "space"), [("continuous", "poses"), ("along a wall", "steps")])
def test_a_pick_and_place_of_poses_puts_the_block_at_its_goal(name, space):
    distance, rig = run_trial(TRIALS[name], CONVENTIONS[space])
    assert distance < 0.02
    assert [position for _, position in rig.grips] == [0.0, 0.039]
    check(rig)


@pytest.mark.parametrize(("name", "seeds"), [("panda", [0, 4, 8]), ("ur5", [9, 7, 5])])
def test_hostile_poses_make_no_contact_and_no_jump(name, seeds):
    cell = cells.CELLS[name]()
    judge = Judge(cell)
    for seed in seeds:
        outcome = run_episode(cell, judge, seed)
        assert (outcome.contacts, outcome.fault) == (set(), "")
        assert outcome.stopped_short or outcome.was_limited
        assert 0.2 < outcome.speed <= 1 + 1e-6
        assert outcome.acceleration <= 1 + 1e-6


def test_a_chunk_that_is_wholly_out_of_reach_neither_moves_nor_lets_go():
    cell = cells.panda()
    rig = cell.rig(with_poses(cell, POSE)).start()
    rig.hands["panda_finger_joint1"].stalls_at = 0.035  # A wide object is between the fingers.
    aim = {"height": 0.0, "opening": 0.0}

    def script(_):
        path = policy.reference.path([cell.home] * 24)
        path[:, 2, 3] += aim["height"]
        return path, np.full(24, aim["opening"])

    policy = PosePolicy(rig, script, 0.1, cell, POSE)
    rig.run(4, policy)
    aim.update(height=2.0, opening=0.04)
    rig.run(6, policy)
    assert policy.shortfalls
    assert [position for _, position in rig.grips] == [0.0]
    assert abs(rig.position - cell.home).max() < 1e-3
    assert rig.supervisor.armed
