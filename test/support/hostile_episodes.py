"""Chunks that aim the arm at itself, the other arm, the table and boxes, judged by MuJoCo.

MuJoCo reads the same URDF and meshes, but has its own kinematics, hulls and contact detection.
"""

from dataclasses import dataclass
from xml.etree import ElementTree

import mujoco
import numpy as np

from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.options import MODES
from support.cells import Cell
from support.link_trouble import Spells
from support.rig import ScriptedPolicy

SECONDS = 4.0
"""The longest that an episode lasts, in simulated time."""
_FINGERS_INTO_TABLE = 0.016
_JUDGED_EVERY = 5
"""Milliseconds between the poses that are checked for contacts."""


def mujoco_spec(urdf: str) -> mujoco.MjSpec:
    """Load a URDF into MuJoCo, with a body for each of its links."""
    robot = ElementTree.fromstring(urdf)
    options = '<mujoco><compiler strippath="false" fusestatic="false"/></mujoco>'
    robot.append(ElementTree.fromstring(options))
    return mujoco.MjSpec.from_string(ElementTree.tostring(robot, "unicode"))


class Judge:
    """Finds the contacts that are forbidden: all but those of fingers with the table."""

    def __init__(self, cell: Cell) -> None:
        profile = cell.profile()
        spec = mujoco_spec(cell.urdf)
        spec.worldbody.add_geom(name="table", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[2, 2, 1])
        for name, box in profile.collisions.boxes.items():
            ends = np.array([box.x, box.y, box.z])
            shape = {"pos": ends.mean(axis=1), "size": np.ptp(ends, axis=1) / 2}
            spec.worldbody.add_geom(name=name, type=mujoco.mjtGeom.mjGEOM_BOX, **shape)
        self._model = model = spec.compile()
        self._data = mujoco.MjData(model)
        self._columns = [model.joint(name).qposadr[0] for name in profile.driven_joints]
        self._fingers = [k for k in range(model.nq) if "finger" in model.joint(k).name]
        for name, position in cell.undriven.items():
            self._data.qpos[model.joint(name).qposadr[0]] = position
        self._names = [self._name_of(geom) for geom in range(model.ngeom)]
        # A base and the first link touch at their joint, and MuJoCo excuses only moving parents.
        self._joined = set()
        self._joined = self.contacts(cell.home)

    def contacts(self, position: np.ndarray, opening: float = 0.04) -> set[tuple[str, ...]]:
        """The pairs of names that touch and must not. `opening` is each finger's, in metres."""
        self._data.qpos[self._columns] = position
        self._data.qpos[self._fingers] = opening
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_collision(self._model, self._data)
        found = self._data.contact
        pairs = (tuple(sorted(self._names[k] for k in pair)) for pair in found.geom)
        touching = zip(pairs, found.dist, strict=True)
        return {pair for pair, gap in touching if not self._is_allowed(*pair, gap)} - self._joined

    def _name_of(self, geom: int) -> str:
        """An obstacle has a name of its own, and any other shape has its link's."""
        body = self._model.geom_bodyid[geom]
        return self._model.body(body).name if body else self._model.geom(geom).name

    def _is_allowed(self, a: str, b: str, gap: float) -> bool:
        fingers = [name for name in (a, b) if name.endswith("finger")]
        one_hand = len(fingers) == 2 and a.split("_")[0] == b.split("_")[0]
        return one_hand or bool(fingers and "table" in (a, b) and gap > -_FINGERS_INTO_TABLE)


@dataclass(frozen=True)
class Outcome:
    """What happened in one episode."""

    contacts: set[tuple[str, ...]]
    travel: float
    """The longest way that a joint went, in radians."""
    fault: str
    after_stop: float
    """How far the setpoint moved once the motion node took the stop for ended."""


def aims(cell: Cell, judge: Judge, generator: np.random.Generator) -> list[np.ndarray]:
    """Draw three poses that each have a forbidden contact."""
    ranges = np.array([joint.range for joint in cell.profile().driven_joints.values()])
    poses: list[np.ndarray] = []
    while len(poses) < 3:
        pose = (cell.home + generator.normal(0, 0.9, len(cell.home))).clip(*ranges.T)
        if judge.contacts(pose):
            poses.append(pose)
    return poses


def run_episode(
    cell: Cell, profile: Profile, judge: Judge, seed: int, troubled: str = ""
) -> Outcome:
    """Drive the arm at three forbidden poses in turn, stop it, and judge its whole path.

    The chunks depend on the seed and on where the arm is, as a policy's would. With
    `troubled`, the controllers are of that kind, and their link and speed slider give trouble.
    """
    generator = np.random.default_rng(seed)
    poses = aims(cell, judge, generator)
    rig = cell.rig(profile, MODES[seed % 2])
    rig.release = None if troubled == "forward" else troubled or "jazzy"
    rig.start()
    speed = generator.uniform(0.05, 0.2)
    shaking = generator.choice([0, 0.03])
    stop_at = generator.integers(100, 800)
    began = rig.time

    def chunk(_: float) -> np.ndarray:
        aim = poses[min(int((rig.time - began) / 1.5e9), len(poses) - 1)]
        way = aim - rig.position
        shares = (speed * np.arange(24) / max(abs(way).max(), 1e-6)).clip(max=1.2)
        rows = rig.position + np.outer(shares, way) + generator.normal(0, shaking, (24, len(way)))
        return np.hstack([rows, np.tile(list(rig.grippers.values()), (24, 1))])

    policy = ScriptedPolicy(rig, chunk, latency=0.05)
    stop_at = min(stop_at, round(100 * SECONDS) - 1)  # Often early, so that braking is driven too.
    spells = Spells(rig, generator, stop_at, troubled != "forward") if troubled else None
    measured = []
    ended = None
    for tick in range(stop_at + (450 if troubled else 150)):
        if spells:
            spells.advance(tick)
        rig.run(0.01, policy)
        measured.append(rig.position)
        if tick == stop_at:
            fault = "" if rig.supervisor.armed else rig.report.reason
            rig.supervisor.stop("the end")
        if ended is None and tick >= stop_at and rig.supervisor.at_rest(rig.now):
            ended = len(rig.references)
    assert ended is not None, "the stop never ended"
    path = np.vstack(rig.references[:ended])[::_JUDGED_EVERY]
    poses = [*path, *(measured if profile.controller == "soft" or troubled else ())]
    opening = generator.uniform(0, 0.04)
    return Outcome(
        contacts=set().union(*(judge.contacts(position, opening) for position in poses)),
        travel=abs(np.diff(path, axis=0)).sum(axis=0).max(),
        fault=fault,
        after_stop=np.ptp(np.vstack(rig.references[ended:]), axis=0).max(),
    )
