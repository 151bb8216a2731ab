"""A scripted pick and place through the motion logic, with a Panda and a block in MuJoCo.

The script allows no time for the gripper, which takes a second. So it succeeds only if the arm
waits, and only if each grip happens in its place.
"""

from dataclasses import dataclass

import mujoco
import numpy as np

from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.time import SECOND
from support.cells import Cell, panda
from support.hostile_episodes import mujoco_spec
from support.poses import PosePolicy
from support.rig import TICK, Rig, ScriptedPolicy

WALL = 0.15
"""The workspace ends at this y."""

_HALF_SIDE = 0.02
"""Half the length of the block's side, in metres."""
_OPEN = 0.04
_CLOSED = 0.0
_LONGEST_TRIAL = 120
"""Simulated seconds after which a trial is given up."""


@dataclass(frozen=True)
class Trial:
    """One pick and place. `block` and `goal` are x and y on the table, in metres."""

    block: tuple[float, float] = (0.45, -0.15)
    goal: tuple[float, float] = (0.6, 0.1)
    carried_at: float | None = None
    """The y along which the block is carried, if not straight."""
    mode: str = "stop_and_go"
    speed_scale: float = 1.0
    latency: float = 0.1


TRIALS = {
    "full speed": Trial(),
    "continuous": Trial(mode="continuous"),
    "speed_scale 0.2": Trial(speed_scale=0.2),
    "3 s of latency": Trial(latency=3.0),
    "along a wall": Trial((0.35, WALL - 0.01), (0.65, WALL - 0.01), WALL + 0.015),
}


class PhysicalRig(Rig):
    """A rig whose setpoints drive servos in MuJoCo, and whose joint states come from there."""

    def __init__(self, cell: Cell, trial: Trial) -> None:
        arm = cell.content["arms"][0] | {"workspace": {"floor": 0.0, "y": [-1, WALL]}}
        profile = cell.profile(arms=[arm], lag=0)
        super().__init__(
            profile, cell.home, ExecutionOptions(trial.mode, trial.speed_scale), cell.urdf
        )
        self._hand = self.hands["panda_finger_joint1"]
        self._hand.stroke_time = 1.0
        self._model = _scene(cell, trial)
        self._data = mujoco.MjData(self._model)
        self._data.qpos[:9] = [*cell.home, _OPEN, _OPEN]

    @property
    def position(self) -> np.ndarray:
        return self._data.qpos[:7].copy()

    @property
    def grippers(self) -> dict[str, float]:
        return {"panda_finger_joint1": self._data.qpos[7:9].mean()}

    @property
    def block(self) -> np.ndarray:
        return self._data.body("block").xpos

    def tick(self) -> None:
        self._data.ctrl = [*self.arm.setpoint(self.time + TICK), *[self._hand.position] * 2]
        mujoco.mj_step(self._model, self._data, round(TICK / SECOND / self._model.opt.timestep))
        super().tick()


def _scene(cell: Cell, trial: Trial) -> mujoco.MjModel:
    spec = mujoco_spec(cell.urdf)
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 10
    for body in spec.bodies:
        body.gravcomp = 1
    spec.add_exclude(bodyname1="panda_link0", bodyname2="panda_link1")
    for joint in spec.joints:
        finger = "finger" in joint.name
        stiffness, damping = (1000, 30) if finger else (4000, 60)
        joint.armature = 0.1
        servo = spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=stiffness, kv=damping)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[2, 2, 1])
    block = spec.worldbody.add_body(name="block", pos=[*trial.block, _HALF_SIDE])
    block.add_freejoint()
    block.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[_HALF_SIDE] * 3, mass=0.05)
    return spec.compile()


def script(cell: Cell, trial: Trial) -> np.ndarray:
    """The motion as rows × (7 joints and the gripper), with the hand pointing down throughout."""
    names = list(cell.profile().driven_joints)
    chain = Description(cell.urdf).chain("panda_hand_tcp", (0, 0, 0), names)
    low = _HALF_SIDE
    high = 0.15
    x, y = trial.block
    goal_x, goal_y = trial.goal
    legs = [  # Where to, in how many rows, and with which gripper.
        ((x, y, high), 24, _OPEN),
        ((x, y, low), 12, _OPEN),
        ((x, trial.carried_at or y, high), 10, _CLOSED),
        ((goal_x, trial.carried_at or goal_y, high), 20, _CLOSED),
        ((goal_x, goal_y, low + 0.002), 12, _CLOSED),
        ((goal_x, goal_y, high), 10, _OPEN),
    ]
    position = cell.home
    rows = []
    start = chain.tip(position[None])[0]
    for end, count, opening in legs:
        for share in (1 - np.cos(np.linspace(0, np.pi, count))) / 2:
            for _ in range(10):
                tip, jacobian = chain.tip_and_jacobian(position)
                error = start + share * (np.array(end) - start) - tip
                position = position + np.linalg.pinv(jacobian) @ [*error / 2, 0, 0, 0]
            rows.append([*position, opening])
        start = np.array(end)
    return np.array(rows)


def run_trial(trial: Trial, convention: dict | None = None) -> tuple[float, PhysicalRig]:
    """Return how many metres from its goal the block ends, and the rig as it is then.

    With a `convention`, the script is sent as poses or steps of the hand.
    """
    cell = panda()
    rig = PhysicalRig(cell, trial)
    rows = script(cell, trial)
    rig.start()

    def chunk(progress: float) -> np.ndarray:
        return rows.take(round(progress) + np.arange(24), axis=0, mode="clip")

    if convention:
        policy = PosePolicy.repeating(rig, chunk, trial.latency, cell, convention)
    else:
        policy = ScriptedPolicy(rig, chunk, trial.latency)
    for _ in range(_LONGEST_TRIAL):
        rig.run(1, policy)
        if rig.report.progress >= len(rows) or not rig.supervisor.armed:
            break
    return float(np.linalg.norm(rig.block - [*trial.goal, _HALF_SIDE])), rig
