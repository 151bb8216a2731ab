"""With no option set, a real robot has every link checked, or is refused with the line to add."""

import re
from dataclasses import replace

import numpy as np
import pytest
import yaml

pytest.importorskip("pinocchio", reason="Pinocchio is not installed")
pytest.importorskip("mujoco", reason="MuJoCo is not installed")

from dreamzero_ros.robot.profile.loading import load_profile, parse_profile, shipped_names
from dreamzero_ros.schema import DreamZeroError, ProfileError
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.sim.arm import LAGS
from support import cells
from support.arms import is_still, run_until
from support.flawed_urdfs import MENDED, REFUSED, with_flaw
from support.hostile_episodes import Judge
from support.reference import assert_close
from support.rig import Rig, ScriptedPolicy

PANDA = cells.panda()
HAND = {"tip_link": "panda_hand_tcp", "tip_offset": [0, 0, 0]}


def extended(name="droid", arm=HAND, **keys):
    return parse_profile(yaml.safe_dump({"version": 1, "extends": name, "arms": [arm]} | keys), "")


def clearances(rig):
    return rig.supervisor.execution.limits.members[-1].clearances


def distances(rig):
    pairs = clearances(rig)
    names = [" and ".join(pair) for pair in pairs.names]
    return dict(zip(names, pairs.distances(rig.position, range(len(names))), strict=True))


def follow(rig, knots, seconds=3.0):
    """Send rows through `knots`, which are 0.7 s apart. Return the arm's own path."""
    rows = np.transpose(
        [np.interp(np.arange(99) / 10, range(len(knots)), k) for k in np.transpose(knots)]
    )
    rows = np.hstack([rows, np.tile(list(rig.grippers.values()), (len(rows), 1))])
    policy = ScriptedPolicy(rig, lambda row: rows[min(round(row), 75) :][:24], 0.1)
    policy.sequence = rig.report.sequence
    path = []
    rig.run(seconds, lambda: (policy(), path.append(rig.position)))
    return path


def contacts(cell, path):
    judge = Judge(cell)
    return set().union(*map(judge.contacts, path))


@pytest.mark.parametrize("name", sorted(set(shipped_names()) - {"demo", "fr3_dry_run"}))
def test_no_shipped_profile_guesses_where_the_table_is(name):
    robot = load_profile(name)
    start = [np.mean(joint.range) for joint in robot.driven_joints.values()]
    with pytest.raises(DreamZeroError, match=r"has no floor.*`workspace: \{floor: 0.0\}`"):
        Rig(robot, start, ExecutionOptions()).start()
    assert Rig(robot, start, ExecutionOptions(simulated=True)).start().supervisor.armed


def test_each_line_that_a_refusal_shows_lets_the_robot_arm():
    with pytest.raises(DreamZeroError) as refusal:
        Rig(extended(), PANDA.home, ExecutionOptions()).start()
    *floors, off = map(yaml.safe_load, re.findall("`(.*?)`", str(refusal.value)))
    rigs = [Rig(extended(arm=HAND | f), PANDA.home, ExecutionOptions(), PANDA.urdf) for f in floors]
    rigs.append(Rig(extended(**off), PANDA.home, ExecutionOptions()))
    assert [rig.start().supervisor.collision_checking for rig in rigs] == [
        "on, for 42 pairs of shapes",
        "on, for 33 pairs of shapes, with no floor",
        "off, as the profile says",
    ]


@pytest.mark.parametrize("floor", ["none", "None", "NONE", "'none'"])
def test_no_floor_can_be_said_in_any_case_and_needs_no_tip(floor):
    text = f"version: 1\nextends: yam\narms: [{{workspace: {{floor: {floor}}}}}]"
    assert parse_profile(text, "").arms[0].workspace.floor == "none"


@pytest.mark.parametrize("floor", ["", "null", "no", "off", "table", "0,5"])
def test_any_other_word_for_a_floor_is_refused_with_the_right_one(floor):
    text = f"version: 1\nextends: droid\narms:\n- workspace:\n    floor: {floor}"
    with pytest.raises(ProfileError, match=r"floor: none|give a number"):
        parse_profile(text, "")


def test_a_jerk_that_cuts_corners_loads_and_does_not_arm():
    arm = HAND | {"workspace": {"floor": "none"}, "joints": {"panda_joint2": {"jerk": 20}}}
    with pytest.raises(DreamZeroError, match="give panda_joint2 `jerk: 100`"):
        Rig(extended(arm=arm), PANDA.home, ExecutionOptions(), PANDA.urdf).start()


@pytest.mark.parametrize("flaw", MENDED)
def test_a_flaw_that_leaves_the_shape_clear_changes_no_distance(flaw, tmp_path):
    flawed = replace(PANDA, published=with_flaw(PANDA.urdf, "panda_hand", flaw, tmp_path))
    assert distances(flawed.rig().start()) == pytest.approx(
        distances(PANDA.rig().start()), abs=1e-5
    )


@pytest.mark.parametrize("link", ["panda_link5", "panda_hand"])
@pytest.mark.parametrize("flaw", REFUSED)
def test_any_other_flaw_is_refused_by_the_links_name(flaw, link, tmp_path):
    flawed = replace(PANDA, published=with_flaw(PANDA.urdf, link, flaw, tmp_path))
    with pytest.raises(DreamZeroError, match=link):
        flawed.rig().start()


@pytest.mark.parametrize(
    ("tip_link", "lowest"), [("panda_hand_tcp", -0.004), ("panda_link7", 0.003)]
)
def test_fingers_stop_at_the_table_wherever_the_tip_is_said_to_be(tip_link, lowest):
    """The tip stays 5 mm above the floor, and the Franka Hand's fingers end 9 mm beyond its own."""
    arm = HAND | {"tip_link": tip_link, "workspace": {"floor": 0.0}}
    start = np.array([0, 0.5, 0, -2.0, 0, 2.5, 0.785])
    rig = replace(PANDA, home=start).rig(extended(arm=arm, lag=0)).start()
    follow(rig, [start, start + np.array([0, 0.4, 0, 0, 0, 0.4, 0])], 1.5)
    (height,) = (gap for name, gap in distances(rig).items() if "finger and the floor" in name)
    assert height == pytest.approx(lowest, abs=0.003)


def test_a_floor_that_is_above_the_shoulder_is_refused_and_not_dropped():
    cell = cells.ur5()
    robot = cell.profile(arms=[cell.content["arms"][0] | {"workspace": {"floor": 0.05}}])
    with pytest.raises(DreamZeroError, match=r"upper_arm_link .* overlaps the floor wherever"):
        cell.rig(robot).start()


def test_a_gripper_that_the_urdf_lacks_is_refused_until_its_size_is_given():
    cell = cells.ur5()
    arm = {"workspace": {"floor": 0.0}}
    for keys, evidence in (({"grippers": []}, "16 cm beyond"), ({}, "no joint robotiq_85_left")):
        with pytest.raises(DreamZeroError, match=f"lacks the gripper: .*{evidence}.*tool_radius"):
            cell.rig(extended("ur5e", arm, **keys)).start()
    plate = {"x": [0.3, 0.7], "y": [-0.3, 0.3], "z": [0, 0.1]}
    robot = extended("ur5e", arm | {"tool_radius": 0.07}, collisions={"boxes": {"plate": plate}})
    rig = cell.rig(robot).start()
    tip = rig.supervisor.execution.limits.tips["scaled_joint_trajectory_controller"].tip
    above_plate = tip(rig.position[None])[0, 2] - 0.1
    assert distances(rig)["tool0 and plate"] == pytest.approx(above_plate, abs=0.005)


@pytest.mark.heavy
@pytest.mark.parametrize("make", [cells.panda_on_a_rail, cells.panda_beside_an_observed_one])
def test_an_undriven_joint_counts_where_it_is_measured(make):
    cell = make()
    knots = [cell.home, cell.home + np.array([0.9, 0.15, 0, 0, 0, 0.15, 0.6])]
    assert contacts(cell, follow(cell.rig(cell.profile(checked=False)).start(), knots))
    rig = cell.rig().start()
    assert not contacts(cell, follow(rig, knots))
    assert any(notice.startswith("kept apart") for notice in rig.notices)
    assert abs(rig.position - cell.home).max() > 0.1


def test_without_that_position_arming_is_refused_until_it_comes():
    cell = cells.panda_on_a_rail()
    rig = cell.rig()
    rig.undriven = {"rail": np.nan}
    with pytest.raises(DreamZeroError, match=r"not drive rail.*`joint_state_topics`$"):
        rig.start()
    rig.undriven = {"rail": 0.1}
    assert rig.start().supervisor.armed


@pytest.mark.parametrize(("news", "words"), [({"rail": 0.11}, "has moved"), ({}, "not reported")])
def test_an_undriven_joint_that_moves_or_falls_silent_stops_the_arm(news, words):
    cell = cells.panda_on_a_rail()
    rig = cell.rig().start()
    follow(rig, [cell.home, cell.home + np.eye(7)[6]], 0.4)
    rig.undriven = news
    run_until(rig, lambda: is_still(rig) and not rig.supervisor.armed)
    assert re.search(f"rail, which .*{words}", rig.report.reason)
    rig.undriven = {"rail": 0.0}
    rig.run(0.5)
    without_rail = replace(PANDA, home=rig.position).rig().start()
    assert distances(rig.start()) == pytest.approx(distances(without_rail), abs=1e-5)


@pytest.mark.heavy
@pytest.mark.parametrize("seconds", [0.5, 0.6])
def test_an_arm_does_not_run_into_another_that_has_lost_its_trajectories(seconds):
    two = cells.two_pandas()
    left, right = np.eye(14)[[0, 7]]
    cell = replace(two, home=two.home - 0.9 * left + 0.1 * right)
    rig = cell.rig(cell.profile(lag=0)).start()
    chase = np.outer(np.arange(24) / 15, 1.2 * left + 1.5 * right)
    policy = ScriptedPolicy(
        rig, lambda _: np.c_[rig.position + chase, np.full((24, 2), 0.04)], 0.05
    )
    rig.run(seconds, policy)
    rig.deaf = {"left_arm_controller"}
    rig.run(1, policy)
    assert rig.position[7] > 0.3
    assert not contacts(two, np.vstack(rig.references)[::5])


def test_a_wrist_that_is_not_driven_is_no_finger():
    arm = PANDA.content["arms"][0]
    six = {name: joint for name, joint in arm["joints"].items() if name != "panda_joint7"}
    cell = replace(
        PANDA,
        content=PANDA.content | {"arms": [arm | {"joints": six}]},
        home=PANDA.home[:6],
        undriven={"panda_joint7": PANDA.home[6]},
    )
    pair = "panda_hand and shelf"
    assert_close(distances(cell.rig().start())[pair], distances(PANDA.rig().start())[pair], 1e-6)


@pytest.mark.heavy
@pytest.mark.parametrize("lag", [0.1, 0.3, 0.4])
def test_a_soft_arm_does_not_cut_the_corner_of_a_shelf(lag, monkeypatch):
    monkeypatch.setitem(LAGS, "soft", lag)
    over_the_top = np.array([[0, 0], [0.55, 0], [0.55, 0.62], [1.2, 0.62], [1.2, -0.2]])
    knots = PANDA.home + over_the_top @ np.eye(7)[[0, 3]]
    rig = PANDA.rig(PANDA.profile(controller="soft")).start()
    path = follow(rig, knots, 6)
    assert not contacts(PANDA, path)
    assert rig.supervisor.armed
    assert rig.position[0] > 1.1
