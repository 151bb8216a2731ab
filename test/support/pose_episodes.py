"""Poses through the solver and the motion logic: real paths of a hand, and hostile ones."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from dreamzero_ros.schema.options import MODES, ExecutionOptions
from dreamzero_ros.schema.time import SECOND
from support import robots
from support.cells import Cell, urdf_of
from support.hostile_episodes import Judge
from support.poses import POSE, STEPS, PosePolicy, Reference
from support.recorded_motion import JOINTS, Demonstration
from support.rig import TICK, Rig, ScriptedPolicy

AIMS = ("out of reach", "through a singularity", "into the table")
_SECONDS = 5
_ROWS = np.arange(1, 25)[:, None]


def droid_cell(controller: str, home: np.ndarray) -> Cell:
    """DROID's arm with no obstacles, since the recordings' table is not known."""
    content = robots.profile(controller=controller).model_dump(exclude_unset=True, mode="json")
    content["arms"][0] |= {"tip_link": "panda_link8", "tip_offset": [0, 0, 0.15], "workspace": None}
    return Cell(content, urdf_of("panda_description/urdf/panda.urdf"), home)


def hand_path(
    demonstration: Demonstration, controller: str, mode: str, convention: dict | None
) -> np.ndarray:
    """Repeat a demonstration, as joints or in a `convention`. Give the tip's place at each row."""
    cell = droid_cell(controller, demonstration.measured[0, :JOINTS])
    rig = Rig(cell.profile(), cell.home, ExecutionOptions(mode), cell.urdf).start()
    script = rig, demonstration.chunk, 0.1
    policy = (
        PosePolicy.repeating(*script, cell, convention) if convention else ScriptedPolicy(*script)
    )
    log = {}
    while rig.report.progress < demonstration.rows:
        if not rig.supervisor.armed or getattr(policy, "shortfalls", None):
            raise RuntimeError(rig.report.reason or policy.shortfalls)
        rig.run(TICK / SECOND, policy)
        log.setdefault(rig.report.progress, rig.position)
    tips = Reference(cell.urdf, rig.profile.arms[0]).path(log.values())[:, :3, 3]
    return np.transpose([np.interp(range(demonstration.rows), list(log), own) for own in tips.T])


@dataclass(frozen=True)
class Outcome:
    """What happened in one hostile episode."""

    aim: str
    contacts: set[tuple[str, ...]]
    fault: str
    stopped_short: bool
    was_limited: bool
    """Whether the motion node kept something apart."""
    speed: float
    acceleration: float
    """The setpoint's peaks, as shares of their limits. A jump would be far above 1."""


def run_episode(cell: Cell, judge: Judge, seed: int) -> Outcome:
    """Send the hand at one of `AIMS` for five seconds, stop it, and judge its whole path."""
    generator = np.random.default_rng(seed)
    aim = AIMS[seed % 3]
    rig = cell.rig(mode=MODES[seed // 3 % 2]).start()
    pace = generator.uniform(0.5, 1.5)
    shaking = generator.choice([0, 0.003])
    heading = generator.normal(0, 1, 3) * [1, 1, 0.3]
    if aim == "into the table":
        heading = heading / 4 - [0, 0, 1]
    move = 0.02 * pace * heading / np.linalg.norm(heading)
    turn = generator.normal(0, 0.01, 3)
    # These joints straighten the elbow or the wrist, on the way to the other side.
    joint = generator.choice([3, 5] if len(cell.home) == 7 else [2, 4])
    way = generator.normal(0, 0.008, len(cell.home))
    way[joint] = -0.06 * pace * np.sign(cell.home[joint])

    def poses(progress: float) -> tuple[np.ndarray, np.ndarray]:
        if aim == "through a singularity":
            path = policy.reference.path(rig.position + _ROWS * way)
        else:
            path = policy.reference.path([rig.position] * 24)
            path[:, :3, 3] += _ROWS * move
            path[:, :3, :3] = Rotation.from_rotvec(_ROWS * turn).as_matrix() @ path[:, :3, :3]
        path[:, :3, 3] += generator.normal(0, shaking, (24, 3))
        return path, np.full(24, 0.04)

    policy = PosePolicy(rig, poses, 0.05, cell, STEPS if seed // 6 % 2 else POSE)
    measured = []
    for _ in range(100 * _SECONDS):
        rig.run(0.01, policy)
        measured.append(rig.position)
    fault = "" if rig.supervisor.armed else rig.report.reason
    rig.supervisor.stop("the end")
    rig.run(1.5)
    path = np.vstack(rig.references)
    joints = rig.profile.driven_joints.values()
    speed, acceleration = (
        (abs(np.diff(path, order, axis=0)) * 1000**order / [getattr(j, key) for j in joints]).max()
        for order, key in ((1, "velocity"), (2, "acceleration"))
    )
    return Outcome(
        aim=aim,
        contacts=set().union(*map(judge.contacts, [*path[::5], *measured])),
        fault=fault,
        stopped_short=bool(policy.shortfalls),
        was_limited=any(notice.startswith("kept apart") for notice in rig.notices),
        speed=speed,
        acceleration=acceleration,
    )
