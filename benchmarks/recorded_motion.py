"""How closely the arm repeats a recording whose commands come as chunks from an ideal policy."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar

from dreamzero_ros.demo.arm import SimulatedArm
from dreamzero_ros.episodes.bag import Bag
from dreamzero_ros.motion.smoothing import lagged
from dreamzero_ros.robot.loading import load_profile
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.parameters import MODES
from dreamzero_ros.schema.time import SECOND, nanoseconds
from support.rig import START, TICK, Rig, ScriptedPolicy

LATENCIES = (0.1, 0.3, 0.6, 1.5, 3.0)
RATE, HORIZON, JOINTS = 15, 24, 7

_FORMATS = {
    "distance": ".3f",
    "worst_joint": ".3f",
    "duration": ".2f",
    "stalled": ".1f",
    "acceleration": ".1f",
}


@dataclass(frozen=True)
class Recording:
    commands: np.ndarray
    measured: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "Recording":
        topics = dict.fromkeys(["joint_commands", "joint_states"], "sensor_msgs/msg/JointState")
        with Bag(path) as bag:
            messages = list(bag.messages(topics))
        return cls(
            *(np.array([m.position for t, m, _ in messages if t == topic]) for topic in topics)
        )

    @property
    def rows(self) -> int:
        return len(self.commands) - 1

    def chunk(self, progress: float) -> np.ndarray:
        return _at(self.commands, progress + np.arange(HORIZON))


@dataclass(frozen=True)
class Result:
    distance: float
    """From the recording at the same progress: RMS over time and joints."""
    worst_joint: float
    """The same, but of the worst joint at each moment."""
    duration: float
    """From the first chunk to the last row, as a share of the recording's."""
    stalled: float
    acceleration: float
    """The peak of the controller's reference."""
    refused: int = 0


def _at(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.stack(
        [np.interp(rows, np.arange(len(values)), column) for column in values.T], axis=1
    )


def _result(
    recording: Recording, log: list[np.ndarray], references: list[np.ndarray], refused: int
) -> Result:
    """`log` has the progress and the arm's position at each tick."""
    table = np.array(log)
    progress, positions = table[table[:, 0] > 0, 0], table[table[:, 0] > 0, 1:]
    squares = (positions - _at(recording.measured[:, :JOINTS], progress)) ** 2
    distances = np.sqrt([squares.mean(), squares.max(axis=1).mean()])
    seconds = TICK / SECOND
    # Progress moves every second tick, so a stall is no progress over three.
    stalled = (progress[3:] == progress[:-3]).sum() * seconds
    acceleration = abs(np.diff(np.vstack(references), 2, axis=0)).max() / (seconds / 10) ** 2
    duration = len(progress) * seconds * RATE / recording.rows
    return Result(*distances, duration, stalled, acceleration, refused)


def through_motion(recording: Recording, controller: str, mode: str, latency: float) -> Result:
    profile = load_profile("droid").model_copy(update={"controller": controller})
    rig = Rig(profile, recording.measured[0, :JOINTS], ExecutionOptions(mode)).start()
    policy, log = ScriptedPolicy(rig, recording.chunk, latency), []
    while rig.report.progress < recording.rows:
        if not rig.supervisor.armed:
            raise RuntimeError(rig.report.reason)
        rig.run(TICK / SECOND, policy)
        log.append(np.append(rig.report.progress, rig.arm.position))
    return _result(recording, log, rig.references, rig.report.refused_chunks)


def as_they_come(recording: Recording, controller: str, latency: float) -> Result:
    """Send each stretch of the commands, as bare positions, the moment that it arrives."""
    names, now = list(map(str, range(JOINTS))), START
    arm = SimulatedArm(names, recording.measured[0, :JOINTS], now, controller)
    log, references, progress = [], [], 0.0
    period = nanoseconds(max(HORIZON / RATE, latency))
    origin, began, observed, pending = -HORIZON, None, START - period, []
    while progress < recording.rows:
        if now - observed >= period:
            observed = now
            pending.append(now + nanoseconds(latency))
        if pending and now >= pending[0]:
            origin, began, pending = origin + HORIZON, now, pending[1:]
            rows = recording.chunk(origin)[:, :JOINTS]
            arm.receive(names, 0, (1 + np.arange(HORIZON)) / RATE, rows, None, now)
        references.append(arm.reference(now + np.arange(10) * (TICK // 10)))
        now += TICK
        arm.advance(now)
        if began is not None:
            progress = origin + min((now - began) / SECOND * RATE, HORIZON)
        log.append(np.append(progress, arm.position))
    return _result(recording, log, references, 0)


def fit_lag(recordings: list[Recording]) -> tuple[float, float]:
    """The lag that best turns commands into positions, and the RMS that it leaves."""

    def error(lag: float) -> float:
        errors = [lagged(r.commands, r.measured[0], 1 / RATE, lag) - r.measured for r in recordings]
        return float(np.sqrt(np.mean(np.vstack(errors)[:, :JOINTS] ** 2)))

    best = minimize_scalar(error, bounds=(0.05, 1))
    return best.x, best.fun


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bags", nargs="+", type=Path, help="with /joint_commands and /joint_states")
    recordings = [Recording.read(path) for path in parser.parse_args().bags]
    print("The best lag is {:.3f} s, and leaves {:.4f} rad RMS.\n".format(*fit_lag(recordings)))
    columns = [
        "Controller",
        "Latency",
        "Execution",
        *(k.replace("_", " ").capitalize() for k in _FORMATS),
    ]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for controller in ("soft", "stiff"):
        for latency in LATENCIES:
            rows = {
                m: [through_motion(r, controller, m, latency) for r in recordings] for m in MODES
            }
            rows["as they come"] = [as_they_come(r, controller, latency) for r in recordings]
            for name, results in rows.items():
                cells = [
                    " / ".join(format(getattr(r, k), f) for r in results)
                    for k, f in _FORMATS.items()
                ]
                print(f"| {controller} | {latency:g} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
