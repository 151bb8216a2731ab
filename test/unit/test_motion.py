"""How chunks become motion: latency, splices, limits and grippers."""

from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros.motion.limits import STEP, Limits
from dreamzero_ros.motion.trajectory.smoothing import smooth
from dreamzero_ros.robot.profile import DROID_LAG
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sim.scene import TIP_HEIGHT, elbow_and_tip
from support.arms import URDF, armed, check, is_still, line, moving, run_until
from support.recorded_motion import Demonstration, fit_lag, through_motion
from support.reference import BAGS, assert_close, needs_shared
from support.rig import Rig, ScriptedPolicy
from support.robots import HOME, profile


def speeds(rig):
    return np.diff(np.vstack(rig.references)[:, 0]) * 1000


@pytest.mark.parametrize("mode", ["stop_and_go", "continuous"])
def test_a_slow_first_chunk_on_a_still_arm_skips_no_row(mode):
    rig, policy = armed(latency=0.7, mode=mode)
    rig.run(0.85, policy)
    assert 0 < rig.report.row < 2
    assert rig.report.row == rig.report.progress


def test_stop_and_go_observes_only_at_rest_and_ends_on_the_last_row():
    rig, policy = moving()
    run_until(rig, lambda: rig.report.wanted_since)
    assert is_still(rig)
    assert rig.report.row == 23
    assert_close(rig.arm.setpoint(rig.time), line(0.5)(0)[-1, :7], 2e-3)
    assert np.vstack(rig.references)[:, 0].max() < 0.5 * 23 / 15 + 5e-3
    assert policy.sequence == 1


@pytest.mark.parametrize("latency", [0.1, 0.3, 0.6])
def test_continuous_motion_keeps_its_speed_through_every_splice(latency):
    rig, policy = armed(line(0.3), latency, mode="continuous")
    rig.run(7, policy)
    assert policy.sequence > 4
    assert_close(speeds(rig)[1500:], np.full(len(speeds(rig)) - 1500, 0.3), 0.01)
    check(rig)


def test_a_latency_beyond_the_chunk_falls_back_says_so_and_never_oscillates():
    rig, policy = armed(line(0.3), 2.0, mode="continuous")
    rig.run(12, policy)
    assert not rig.report.continuous
    assert sum("falling back to stop-and-go" in notice for notice in rig.notices) == 1
    assert speeds(rig).min() > -0.03
    assert rig.arm.position[0] == pytest.approx(0.3 * rig.report.progress / 15, abs=0.1)


def test_waiting_is_explained():
    rig, _ = armed()
    assert rig.report.reason == "waiting for a chunk"


def test_no_message_holds_more_than_a_quarter_second_of_motion():
    rig, _ = moving()
    timeline = rig.supervisor.execution.timeline
    points = timeline.points(timeline.step_time(rig.time), rig.time)
    cruising = np.flatnonzero(points.velocities[:, 0] > 0.499)
    assert 0.1 < (points.start - rig.time) / SECOND + cruising[-1] * STEP <= 0.25
    assert not points.velocities[-1].any()


def test_a_stiff_arm_gets_the_lag_that_a_soft_one_has():
    positions = []
    for controller in ("soft", "stiff"):
        rig, policy = armed(controller=controller, mode="continuous")
        run_until(rig, lambda rig=rig: rig.report.progress >= 40, policy)
        positions.append(rig.arm.position[0])
    assert_close(positions, [0.5 * (40 / 15 - DROID_LAG)] * 2, 0.02)


def test_smoothing_keeps_a_cubic_and_removes_jitter():
    cubic = (np.linspace(-1, 1, 24) ** 3)[:, None]
    jitter = 0.01 * (-1) ** np.arange(24)[:, None]
    assert_close(smooth(cubic), cubic, 1e-9)
    assert abs(smooth(cubic + jitter) - cubic)[4:-4].max() < 0.002


@pytest.mark.parametrize(
    ("speed", "start", "limit"),
    [(2.5, HOME, "velocity"), (0.3, HOME + np.eye(7)[0] * 2.6, "position")],
)
def test_limiting_is_counted_and_reported(speed, start, limit):
    rig = Rig(profile(controller="stiff", lag=0), start, ExecutionOptions()).start()
    rig.run(1.5, ScriptedPolicy(rig, line(speed, start=start), 0))
    assert rig.report.limited_chunks == 1
    (reason,) = (reason for reason in rig.reasons("limit") if reason.code == limit)
    assert reason.subjects == ("panda_joint1",)
    assert f"a chunk was limited in {limit}, at panda_joint1" in rig.notices
    check(rig)


@pytest.mark.parametrize(
    ("speed", "speed_scale"),
    [(0.5, 1), (0.5, 0.25), (1.8, 1)],
    ids=["as meant", "scaled", "limited"],
)
def test_a_grasp_keeps_its_place_in_the_motion(speed, speed_scale):
    script = line(speed, grip=lambda rows: 0.79 * (rows >= 12))
    rig, policy = armed(script, controller="stiff", changes={"lag": 0}, speed_scale=speed_scale)
    run_until(rig, lambda: rig.grips, policy)
    assert [position for _, position in rig.grips] == [0.7929]
    assert rig.arm.position[0] == pytest.approx(
        speed * 12 / 15, abs=speed * speed_scale / 15 + 0.03
    )
    assert speeds(rig).max() <= 1.5 * speed_scale + 1e-6


def test_two_arms_and_their_grippers_take_their_own_columns():
    robot = profile("yam")
    start = np.linspace(0.5, 1.05, 12)
    rig = Rig(robot, start, ExecutionOptions()).start()
    moves = np.linspace(-0.2, 0.2, 12)
    rows = np.column_stack([start + np.linspace(0, 1, 24)[:, None] * moves, [[0.25, 0.75]] * 24])
    chunk = ScriptedPolicy(rig, lambda _: rows, 0).chunk()
    order = [chunk.joint_names.index(name) for name in robot.joint_names]
    as_the_model_has_it = {"anchor": chunk.anchor[order], "absolute": rows[:, order]}
    rig.supervisor.add_chunk(
        replace(chunk, joint_names=robot.joint_names, **as_the_model_has_it), rig.now
    )
    rig.run(1.5)
    assert_close(rig.references[-1][-1], start + moves, 2e-3)
    assert rig.grippers == {"left_gripper": 0.25, "right_gripper": 0.75}


def test_the_urdf_tightens_limits_and_never_widens_them():
    tight = URDF.replace('upper="1.5" velocity="1.5"', 'upper="0.5" velocity="0.4"').replace(
        '"-2.8"', '"-9"'
    )
    limits = Limits.of(profile("demo"), Description(tight))
    assert (limits.lower[0], limits.upper[0], *limits.velocity[:2]) == (-2.8, 0.5, 0.4, 1.2)


@pytest.mark.parametrize(
    ("urdf", "words"),
    [
        ("", "nothing has published robot_description"),
        ("<robot", "no valid URDF"),
        (URDF.replace('"elbow"', '"knee"'), "no joint elbow"),
        (URDF.replace("fingertip", "thumb"), "no link fingertip"),
    ],
)
def test_a_workspace_that_cannot_be_kept_refuses_arming(urdf, words):
    with pytest.raises(DreamZeroError, match=words):
        Rig(profile("demo"), [0, 1, 0], ExecutionOptions(), urdf).start()


def test_forward_kinematics_agree_with_the_simulator():
    poses = np.random.default_rng(0).uniform([-2, 0.3, 0], [1, 2.8, 0.14], (20, 3))
    chain = Description(URDF).chain("fingertip", (0, 0, 0), ["shoulder", "elbow", "lift"])
    assert_close(
        chain.tip(poses), [[*elbow_and_tip(p)[1], TIP_HEIGHT - p[2]] for p in poses], 1e-12
    )


def test_the_fingertip_stays_in_its_box_and_above_the_floor_and_can_leave_the_wall():
    start = np.array([-1.0, 1.0, 0.0])
    robot = profile("demo", arm={"workspace": {"y": [-1, 0], "floor": 0.1}})
    rig = Rig(robot, start, ExecutionOptions(), URDF).start()
    rows = np.linspace(0, 1, 24)[:, None]
    for move in ([1.2, 0, 0], [-0.5, 0, 0], [0, 0, 0.12]):
        before = rig.arm.position
        policy = ScriptedPolicy(rig, lambda _, move=move, before=before: before + rows * move, 0)
        policy.sequence = rig.report.sequence
        policy()
        rig.run(3.5)
        assert abs(rig.arm.position - before).max() > 0.04
    tips = rig.supervisor.execution.limits.tips["arm_controller"].tip(np.vstack(rig.references))
    assert -0.01 < tips[:, 1].max() <= 0
    assert 0.1 <= tips[:, 2].min() < 0.11
    assert rig.report.limited_chunks == 2
    check(rig)


@pytest.mark.parametrize("stall", [0.2, 0.4])
def test_a_forward_controller_gets_no_step_after_a_stall(stall):
    robot = profile("demo", arm={"output": "positions"}, timeouts={"joint_states": 0.25})
    rig = Rig(robot, [0, 1, 0], ExecutionOptions(), URDF).start()
    rows = np.linspace([0, 1, 0], [-1.5, 1, 0], 24)
    ScriptedPolicy(rig, lambda _: rows, 0)()
    rig.run(0.5)
    rig.freeze(stall)
    rig.run(1.8)
    assert speeds(rig).min() / 1000 > -0.025
    assert rig.supervisor.armed == (stall < 0.25)
    assert rig.arm.position[0] == pytest.approx(-1.5 if stall < 0.25 else -0.3, abs=0.1)


def test_a_node_that_is_too_slow_to_send_anything_does_not_resume_long_after():
    rig, _ = moving()
    rig.frozen = True
    for _ in range(1200):
        rig.tick()
        if rig.supervisor.tick(rig.now).trajectories:
            rig.supervisor.unsent()
    assert "a chunk made no headway for 10 s" in rig.report.reason
    rig.frozen = False
    rested = rig.position
    rig.run(1)
    assert_close(rig.position, rested, 1e-9)


def test_points_that_could_not_be_sent_in_time_leave_no_jump():
    rig, _ = moving()
    rig.supervisor.stop("test")
    assert rig.supervisor.tick(rig.now).trajectories
    rig.supervisor.unsent()
    rig.freeze(0.15)
    rig.run(1)
    check(rig)
    assert is_still(rig)


@pytest.mark.heavy
@needs_shared
@pytest.mark.parametrize("controller", ["soft", "stiff"])
@pytest.mark.parametrize("name", ["blue_block", "green_towel"])
def test_recorded_commands_are_executed_without_refusal(name, controller):
    demonstration = Demonstration.read(BAGS / name)
    assert through_motion(demonstration, controller, "stop_and_go", 0.1).refused == 0
    result = through_motion(demonstration, controller, "continuous", 0.6)
    assert (result.refused, result.stalled) == (0, 0)
    assert result.duration == pytest.approx(1, abs=0.1)
    assert result.distance < 0.03


@needs_shared
def test_the_default_lag_is_the_one_that_fits_the_recordings():
    lag, _ = fit_lag([Demonstration.read(BAGS / name) for name in ("blue_block", "green_towel")])
    assert lag == pytest.approx(DROID_LAG, abs=0.01)
