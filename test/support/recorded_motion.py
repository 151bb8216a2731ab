"""Repeating a DROID demonstration through the motion logic, with its commands sent as chunks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.motion.trajectory.smoothing import lagged
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.time import SECOND
from support.rig import TICK, Rig, ScriptedPolicy
from support.robots import profile

RATE = 15
"""DROID's rows a second."""
HORIZON = 24
"""The rows of a chunk."""
JOINTS = 7


@dataclass(frozen=True)
class Demonstration:
    """The commanded and the measured positions in a bag, each rows × (7 joints and the gripper)."""

    commands: np.ndarray
    measured: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "Demonstration":
        topics = dict.fromkeys(["joint_commands", "joint_states"], "sensor_msgs/msg/JointState")
        with Bag(path) as bag:
            messages = list(bag.messages(topics))
        commands, measured = (
            np.array([message.position for name, message, _ in messages if name == topic])
            for topic in topics
        )
        return cls(commands, measured)

    @property
    def rows(self) -> int:
        return len(self.commands) - 1

    def chunk(self, progress: float) -> np.ndarray:
        """What an ideal policy answers when the arm has moved through `progress` rows."""
        return _at(self.commands, progress + np.arange(HORIZON))


@dataclass(frozen=True)
class Result:
    """How well a demonstration was repeated."""

    distance: float
    """Radians from the demonstration at the same progress, as an RMS over time and joints."""
    worst_joint: float
    """The same, but of the worst joint at each moment."""
    duration: float
    """From the first chunk to the last row, as a share of the demonstration's."""
    stalled: float
    """Seconds without progress."""
    acceleration: float
    """The peak of the controller's setpoint, in rad/s²."""
    refused: int = 0


def _at(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Interpolate rows × joints at fractional `rows`."""
    return np.stack(
        [np.interp(rows, np.arange(len(values)), column) for column in values.T], axis=1
    )


def summarize(
    demonstration: Demonstration, log: list[np.ndarray], setpoints: list[np.ndarray], refused: int
) -> Result:
    """Compare a run with its demonstration. `log` has the progress and position at each tick."""
    table = np.array(log)
    table = table[table[:, 0] > 0]
    progress = table[:, 0]
    positions = table[:, 1:]
    squares = (positions - _at(demonstration.measured[:, :JOINTS], progress)) ** 2
    distances = np.sqrt([squares.mean(), squares.max(axis=1).mean()])
    seconds = TICK / SECOND
    # Progress moves every second tick, so a stall is no progress over three.
    stalled = (progress[3:] == progress[:-3]).sum() * seconds
    acceleration = abs(np.diff(np.vstack(setpoints), 2, axis=0)).max() / (seconds / 10) ** 2
    duration = len(progress) * seconds * RATE / demonstration.rows
    return Result(*distances, duration, stalled, acceleration, refused)


def through_motion(
    demonstration: Demonstration, controller: str, mode: str, latency: float
) -> Result:
    """Repeat a demonstration on a simulated arm, with a policy that takes `latency` seconds."""
    robot = profile(controller=controller)
    rig = Rig(robot, demonstration.measured[0, :JOINTS], ExecutionOptions(mode)).start()
    policy = ScriptedPolicy(rig, demonstration.chunk, latency)
    log = []
    while rig.report.progress < demonstration.rows:
        if not rig.supervisor.armed:
            raise RuntimeError(rig.report.reason)
        rig.run(TICK / SECOND, policy)
        log.append(np.append(rig.report.progress, rig.arm.position))
    return summarize(demonstration, log, rig.references, rig.report.refused_chunks)


def fit_lag(demonstrations: list[Demonstration]) -> tuple[float, float]:
    """Find the lag that best turns commands into positions, and the RMS error that it leaves."""

    def error(lag: float) -> float:
        errors = [
            lagged(r.commands, r.measured[0], 1 / RATE, lag) - r.measured for r in demonstrations
        ]
        return float(np.sqrt(np.mean(np.vstack(errors)[:, :JOINTS] ** 2)))

    best = minimize_scalar(error, bounds=(0.05, 1))
    return best.x, best.fun
