"""An operator moves the hand with a space mouse or a gamepad, in simulated time."""

import numpy as np
import pytest

from dreamzero_ros.schema.options import ExecutionOptions
from support import cells
from support.arms import URDF, check, is_still
from support.operators import TWIST, press, takeover, with_operator
from support.rig import Rig
from support.robots import profile


def tip_pose(rig):
    (chain,) = rig.supervisor.execution.limits.tips.values()
    return chain.poses(rig.position[None])[0]


def twisted(cell, **device):
    grip = {"gripper": "none"}
    robot = cell.profile(takeover=takeover(TWIST | grip | device), controller="stiff")
    rig, operator = with_operator(cell.rig(robot))
    press(rig, operator)
    return rig, operator


def push(rig, operator, twist, seconds):
    operator.twist = np.array(twist, float)
    rig.run(seconds)
    operator.twist = np.zeros(6)
    rig.run(0.8)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["panda", "ur5"])
def test_a_twist_moves_the_hand_as_pinocchio_finds_it_along_the_axes_of_its_frame(name):
    import pinocchio

    cell = cells.CELLS[name]()
    rig, operator = twisted(cell)
    model = pinocchio.buildModelFromXML(cell.urdf)
    data = model.createData()
    (arm,) = rig.profile.arms

    def pose():
        position = np.append(rig.position, np.zeros(model.nq - len(rig.position)))
        pinocchio.framesForwardKinematics(model, data, position)
        return data.oMf[model.getFrameId(arm.tip_link)] * pinocchio.SE3(
            np.eye(3), np.array(arm.tip_offset)
        )

    before = pose()
    push(rig, operator, [3, -4, 0, 0, 0, 0], 1)  # Longer than 1, so at the profile's speed.
    assert pose().translation - before.translation == pytest.approx([0.06, -0.08, 0], abs=4e-3)
    assert pose().rotation == pytest.approx(before.rotation, abs=3e-3)
    before = pose()
    operator.frame = arm.tip_link
    push(rig, operator, [0, 0, 0, 0.5, 0, 0], 1)
    moved = before.inverse() * pose()
    assert pinocchio.log3(moved.rotation) == pytest.approx([0.25, 0, 0], abs=0.01)
    assert moved.translation == pytest.approx(np.zeros(3), abs=1e-3)
    assert is_still(rig)
    check(rig)


@pytest.mark.heavy
def test_a_twist_slides_along_the_floor_and_leaves_it_at_once():
    rig, operator = twisted(cells.panda(), speed=[0.3, 1])
    push(rig, operator, [0, 0, -1, 0, 0, 0], 3)
    before = tip_pose(rig)[:3, 3]
    assert 0 < before[2] < 0.01
    assert rig.reasons("limit")
    push(rig, operator, [0, -0.5, -0.5, 0, 0, 0], 1)
    assert tip_pose(rig)[:3, 3] - before == pytest.approx([0, -0.15, 0], abs=0.02)
    push(rig, operator, [0, 0, 0.5, 0, 0, 0], 0.4)
    assert tip_pose(rig)[2, 3] > 0.05


def test_a_twist_moves_an_arm_of_three_joints_until_it_is_stretched_out():
    robot = profile("demo", takeover=takeover({"twist": TWIST["twist"]}))
    rig, operator = with_operator(Rig(robot, [-1, 2, 0], ExecutionOptions(), URDF))
    press(rig, operator)
    before = tip_pose(rig)[:3, 3]
    push(rig, operator, [1, 0, 0, 0, 0, 0], 1)
    assert tip_pose(rig)[:3, 3] - before == pytest.approx([0.1, 0, 0], abs=3e-3)
    operator.twist[0] = 1
    rig.run(4)
    assert is_still(rig)
    assert tip_pose(rig)[1, 3] == pytest.approx(before[1], abs=3e-3)
    operator.frame = "spacenav"
    rig.run(0.1)
    assert "'spacenav', which is no link" in rig.report.reason
    check(rig)
