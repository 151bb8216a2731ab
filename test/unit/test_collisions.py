"""Keeping whole arms out of harm, on real robots' descriptions and with MuJoCo as the judge."""

import sys
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

from support.arms import URDF, check, run_until
from support.reference import BAGS, assert_close, needs_shared
from support.robots import HOME, profile, profile_text

pytest.importorskip("pinocchio", reason="Pinocchio is not installed")
pytest.importorskip("mujoco", reason="MuJoCo is not installed")

from dreamzero_ros.evaluation.limiter import Limiter
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import DreamZeroError, ProfileError
from dreamzero_ros.schema.options import ExecutionOptions
from support import cells
from support.flawed_urdfs import REFUSED
from support.hostile_episodes import Judge, run_episode
from support.hostile_setups import SetUp
from support.pick_and_place import TRIALS, WALL, run_trial
from support.recorded_motion import Demonstration
from support.rig import Rig, ScriptedPolicy

PANDA = cells.panda()
SRDF = cells.robot_file("panda_description/srdf/panda.srdf").read_text()
FOLDED = np.array([0.0, 0.2, 0.0, -3.0, 0.0, 0.9, 0.785])
"""The hand is inside the base."""


def towards(rig, goal):
    """Run one chunk."""
    rows = np.column_stack([np.linspace(rig.position, goal, 24), np.full(24, 0.04)])
    policy = ScriptedPolicy(rig, lambda _: rows, 0)
    policy.sequence = rig.report.sequence
    policy()
    run_until(rig, lambda: rig.report.wanted_since)
    return policy


def droid(**collisions):
    return profile(collisions=collisions)


def checking(robot, urdf=PANDA.urdf, srdf=""):
    return Limits.of(robot, Description(urdf) if urdf else None, srdf).collision_checking


@pytest.mark.heavy
@pytest.mark.parametrize("name", cells.CELLS)
def test_hostile_chunks_make_no_forbidden_contact_and_unchecked_they_do(name):
    cell = cells.CELLS[name]()
    judge = Judge(cell)
    outcomes = [run_episode(cell, cell.profile(), judge, seed) for seed in range(6)]
    assert [(outcome.contacts, outcome.fault) for outcome in outcomes] == [(set(), "")] * 6
    assert min(outcome.travel for outcome in outcomes) > 0.5
    unchecked = [run_episode(cell, cell.profile(checked=False), judge, seed) for seed in range(6)]
    assert sum(bool(outcome.contacts) for outcome in unchecked) >= 3


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(12))
def test_on_a_flawed_set_up_or_link_nothing_is_hit_and_nothing_moves_after_the_stop(seed, tmp_path):
    setup = SetUp.drawn(seed)
    outcome = setup.run(seed, tmp_path)
    if outcome is None:
        assert setup.mistake in (*REFUSED, "no floor", "no URDF", "unmeasured")
    else:
        assert (outcome.contacts, outcome.after_stop) == (set(), 0)


def test_a_hand_that_would_fold_into_the_base_is_kept_out_and_that_is_told():
    judge = Judge(PANDA)
    rig = Rig(PANDA.profile(), PANDA.home, ExecutionOptions(), PANDA.urdf).start()
    assert judge.contacts(FOLDED)
    towards(rig, FOLDED)
    assert not any(judge.contacts(position) for position in np.vstack(rig.references)[::5])
    assert rig.report.limited_chunks == 1
    assert any(notice.startswith("kept apart: panda_link") for notice in rig.notices)
    pairs = [reason.subjects for reason in rig.reasons("limit") if reason.code == "collision"]
    assert [" and ".join(pair) for pair in pairs] == list(rig.supervisor.limit_notices.avoided)
    assert rig.supervisor.armed
    check(rig)


def test_the_wrist_stays_above_a_table_that_the_fingertips_never_reach():
    upturned = np.array([0.0, 1.4, 0.0, -1.3, 0.0, 3.7, 0.785])
    judge = Judge(PANDA)
    start = upturned - np.eye(7)[1] * 0.6
    rig = Rig(PANDA.profile(), start, ExecutionOptions(), PANDA.urdf).start()
    towards(rig, upturned + np.eye(7)[1] * 0.1)
    assert {name.rpartition(" and ")[2] for name in rig.supervisor.limit_notices.avoided} >= {
        "the floor"
    }
    assert not any(judge.contacts(position) for position in np.vstack(rig.references)[::5])


@pytest.mark.parametrize(("touch", "gap"), [([], 0.013), (["table"], -0.012)])
def test_fingers_touch_only_a_box_that_is_marked_and_do_not_go_through_it(touch, gap):
    table = {"x": [0.3, 0.8], "y": [-0.2, 0.2], "z": [0, 0.25]}
    robot = PANDA.profile(collisions={"boxes": {"table": table}, "touch": touch}, lag=0)
    rig = Rig(robot, PANDA.home, ExecutionOptions(), PANDA.urdf).start()
    towards(rig, PANDA.home + np.array([0, 0.5, 0, 0, 0, 0.5, 0]))
    tip = rig.supervisor.execution.limits.tips["panda_arm_controller"].tip(rig.position[None])[0]
    assert tip[2] - 0.009 == pytest.approx(0.25 + gap, abs=0.004)  # The fingers end 9 mm lower.


def test_an_arm_that_starts_too_close_may_move_away_and_not_closer():
    cell = replace(PANDA, content=PANDA.content | {"lag": 0})
    lid = {"x": [-0.3, 0.6], "y": [-0.2, 0.2], "z": [0.74, 0.8]}
    robot = cell.profile(collisions={"boxes": {"lid": lid}})
    rig = Rig(robot, PANDA.home, ExecutionOptions(), PANDA.urdf).start()
    (collision,) = rig.supervisor.execution.limits.members[-1:]

    def rooms(path):
        walls = [collision.constraint(position, np.ones(7)) for position in path]
        return np.array(
            [min(wall.distance for wall in near if "lid" in wall.name) for near in walls]
        )

    (room,) = rooms([PANDA.home])
    assert room < 0
    towards(rig, PANDA.home + np.eye(7)[3] * 0.4)
    assert rooms(np.vstack(rig.references)[::20]).min() > room - 5e-4
    towards(rig, PANDA.home + np.eye(7)[1] * 0.4)
    assert rooms([rig.position])[0] > 0.02


def test_gradients_and_their_bounds_agree_with_the_distances():
    cell = cells.two_pandas()
    generator = np.random.default_rng(0)
    clearances = Limits.of(cell.profile(), Description(cell.urdf)).members[-1].clearances
    pairs = list(range(len(clearances.names)))
    for _ in range(10):
        position = cell.home + generator.normal(0, 0.3, 14)
        move = generator.normal(0, 1, 14)
        before = np.array(clearances.distances(position, pairs))
        gradients, _ = clearances.gradients(position, pairs)
        near, far = (clearances.distances(position + size * move, pairs) for size in (1e-3, 0.3))
        assert np.percentile(abs((near - before) / 1e-3 - gradients @ move), 90) < 0.02
        assert (abs(far - before) <= clearances.jacobian_bounds @ abs(0.3 * move) + 1e-4).all()


@pytest.mark.heavy
@needs_shared
@pytest.mark.parametrize("controller", ["soft", "stiff"])
@pytest.mark.parametrize(("name", "table"), [("blue_block", 0.0), ("green_towel", -0.15)])
def test_the_recorded_motion_is_neither_stopped_nor_changed(name, table, controller):
    """The bags do not say where their tables are. In one the hand works below the base."""
    demonstration = Demonstration.read(BAGS / name)
    paths = []
    arm = {"workspace": {"floor": table}, "tip_link": "panda_hand_tcp", "tip_offset": [0, 0, 0]}
    for robot, urdf in (
        (profile(controller=controller, arm=arm, collisions={"check": "required"}), PANDA.urdf),
        (profile(controller=controller), ""),
    ):
        rig = Rig(
            robot, demonstration.measured[0, :7], ExecutionOptions("continuous"), urdf
        ).start()
        policy = ScriptedPolicy(rig, demonstration.chunk, 0.3)
        run_until(rig, lambda rig=rig: rig.report.progress >= demonstration.rows, policy)
        assert rig.supervisor.limit_notices.withheld_grips == 0
        paths.append(np.vstack(rig.references))
    assert_close(*paths, 0)


@pytest.mark.heavy
@pytest.mark.parametrize("name", TRIALS)
def test_a_pick_and_place_puts_the_block_at_its_goal(name):
    distance, rig = run_trial(TRIALS[name])
    assert distance < 0.02
    assert [position for _, position in rig.grips] == [0.0, 0.039]
    slid = f"kept apart: panda_hand_tcp and the workspace's wall at y = {WALL}" in rig.notices
    assert slid == (name == "along a wall")
    check(rig)


def test_evaluation_names_what_would_have_met():
    rig = Rig(PANDA.profile(), PANDA.home, ExecutionOptions(), PANDA.urdf).start()
    rows = np.column_stack([np.linspace(PANDA.home, FOLDED, 24), np.full(24, 0.04)])
    verdict = Limiter(PANDA.profile(), PANDA.urdf).judge(
        ScriptedPolicy(rig, lambda _: rows, 0).chunk()
    )
    assert "collision" in verdict.limits
    assert any("panda_link" in name for name in verdict.avoided)
    without_meshes = Limiter(PANDA.profile(), PANDA.urdf.replace(".stl", ".lost"))
    assert "collisions are not checked" in without_meshes.caveat


UNUSABLE = {
    "nothing has published robot_description": "",
    "no collision shapes": PANDA.urdf.replace("collision>", "nothing>"),
    "link3.lost": PANDA.urdf.replace("link3.stl", "link3.lost"),
}


@pytest.mark.parametrize("words", UNUSABLE)
def test_without_shapes_only_a_simulated_robot_arms_and_not_if_they_are_required(words):
    simulated = ExecutionOptions(simulated=True)
    assert (
        words
        in Rig(droid(), HOME, simulated, UNUSABLE[words]).start().supervisor.collision_checking
    )
    with pytest.raises(DreamZeroError, match=f"collisions are not checked: .*{words}"):
        Rig(droid(), HOME, ExecutionOptions(), UNUSABLE[words]).start()
    box = {"x": [1, 2], "y": [1, 2], "z": [1, 2]}
    for collisions in ({"check": "required"}, {"boxes": {"shelf": box}}):
        with pytest.raises(DreamZeroError, match=f"needs collision checking, but .*{words}"):
            Rig(droid(**collisions), HOME, simulated, UNUSABLE[words]).start()


@pytest.mark.parametrize("broken", ["raise ImportError('absent')", "import os; os.abort()"])
def test_without_a_working_pinocchio_the_fix_is_named(broken, monkeypatch, tmp_path):
    (tmp_path / "pinocchio.py").write_text(broken)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "pinocchio")
    assert "pip install pin" in checking(droid()).warning


@pytest.mark.parametrize("off", ["off", "'off'", "false", "no"])
def test_a_profile_turns_it_off(off, tmp_path):
    (path := tmp_path / "robot.yaml").write_text(f"{profile_text()}collisions: {{check: {off}}}\n")
    assert checking(load_profile(path)) == ("off, as the profile says", "")


def test_meshes_are_found_in_ros_packages(monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(cells.share().parent))
    urdf = cells.robot_file("panda_description/urdf/panda.urdf").read_text()
    assert checking(droid(), urdf) == ("on, for 33 pairs of shapes, with no floor", "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_srdf_exempts_pairs_from_its_topic_or_from_beside_the_profile(encoding, tmp_path):
    published = checking(droid(), srdf=SRDF)
    assert published.summary.startswith("on, for 16 pairs")
    (tmp_path / "my robot.srdf").write_text(
        SRDF.partition("?>")[2].strip(), encoding, newline="\r\n"
    )
    (tmp_path / "robot.yaml").write_text(profile_text(collisions={"srdf": "my robot.srdf"}))
    assert checking(load_profile(tmp_path / "robot.yaml")) == published


def test_the_profile_exempts_pairs():
    ignore = [["panda_link7", "panda_link5"]]
    assert checking(profile(collisions={"ignore": ignore})).summary.startswith("on, for 32 pairs")


@pytest.mark.parametrize(
    ("collisions", "words"),
    [
        ({"ignore": [["panda_link5", "panda_link77"]]}, "names panda_link77"),
        ({"srdf": "/no/such.srdf"}, "cannot read collisions.srdf"),
        ({"srdf": str(cells.robot_file("panda_description/urdf/panda.urdf"))}, "is no SRDF"),
        ({"srdf": str(cells.robot_file("ur_description/srdf/ur5.srdf"))}, "is it another's"),
        ({"boxes": {"room": dict.fromkeys("xyz", (-2, 2))}}, "a box is an obstacle"),
        ({"boxes": {"shelf": {"x": [1, 0], "y": [0, 1], "z": [0, 1]}}}, "lowest, highest"),
        ({"ignore": ["panda_link5", "shelf"]}, "write a pair as"),
        ({"touch": ["panda_link5"]}, "no box and no link that stands still"),
        ({"check": "off", "ignore": [["a", "b"]]}, "no effect"),
        ({"check": "off", "margin": 0.02}, "no effect"),
        ({"margin": 10}, "margin: give 0.1 or less"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(collisions, words):
    with pytest.raises(ProfileError, match=words):
        checking(profile(collisions=collisions))


def with_link(name, parent, size, kind="fixed"):
    return PANDA.urdf.replace(
        "</robot>",
        f"""<link name="{name}"><collision><geometry><box size="{size}"/></geometry></collision>
        </link><joint name="{name}_joint" type="{kind}"><parent link="{parent}"/>
        <child link="{name}"/></joint></robot>""",
    )


@pytest.mark.parametrize(
    ("name", "size", "kind", "words"),
    [
        ("head", "0.1 0.1 0.1", "continuous", "does not drive head_joint"),
        ("room", "4 4 4", "fixed", "If room is hollow, list its parts as boxes"),
    ],
)
def test_what_cannot_be_checked_is_named_with_the_line_that_leaves_it_out(name, size, kind, words):
    urdf = with_link(name, "panda_link0", size, kind)
    cause = checking(droid(), urdf).warning
    assert words in cause
    assert f"`collisions: {{ignore: [{name}]}}`" in cause
    assert checking(droid(ignore=[name]), urdf) == checking(droid())


def test_frankas_padded_copies_of_its_links_are_left_out():
    padded = with_link("panda_link3_sc", "panda_link3", "0.2 0.2 0.2")
    assert checking(droid(), padded) == checking(droid())


def test_the_demos_arm_is_checked():
    assert checking(profile("demo"), URDF).summary.startswith("on")


def test_the_description_is_read_in_the_background_and_only_at_rest():
    class Background:
        def submit(self, work):
            jobs.append((work, future := Future()))
            return future

    jobs = []
    rig = Rig(PANDA.profile(), PANDA.home, ExecutionOptions(), PANDA.urdf, Background())
    with pytest.raises(DreamZeroError, match="still being read"):
        rig.start()
    work, future = jobs.pop()
    future.set_result(work())
    rows = np.column_stack([np.linspace(PANDA.home, FOLDED, 24), np.full(24, 0.04)])
    ScriptedPolicy(rig.start(), lambda _: rows, 0)()
    rig.run(0.5)
    rig.supervisor.describe(PANDA.urdf + " ")
    run_until(rig, lambda: jobs)
    assert not rig.arm.setpoint(rig.time, 1).any()
