"""One source through one model: each chunk beside what the robot did."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dreamzero_ros.data.truth import Truth
from dreamzero_ros.evaluation.batch import Replay
from dreamzero_ros.evaluation.film import Film
from dreamzero_ros.evaluation.limiter import Limiter, Verdict
from dreamzero_ros.evaluation.plots import units_of
from dreamzero_ros.robot.actions import Quantity, names_a_gripper, names_a_step
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.capture import Capture

_LEAST_COMPARED = 0.25
"""With a smaller share of a chunk's rows known, the arm had no time to move."""
_LEAST_MOVE = 1 / 25
"""In units of `max_jump`, the distance within which two positions count as the same."""


@dataclass(frozen=True)
class Outcome:
    """One chunk beside what the robot did. Arrays are rows × the run's joints."""

    chunk: JointChunk
    time: float
    times: np.ndarray
    predicted: np.ndarray
    anchor: np.ndarray
    """What a robot that holds still would be told in every row."""
    real: np.ndarray
    """NaN where nothing was recorded."""
    jump: np.ndarray | None
    """From where the chunk before would have been by now to this one's first row."""
    skew: float
    """Seconds between the state and the newest image of the camera furthest from it."""
    verdict: Verdict


class Run:
    """Replays one source when it is made, and holds the outcome of each chunk."""

    def __init__(
        self, replay: Replay, commands: Sequence[str], limiter: Limiter, illustrated: bool
    ) -> None:
        """Only a run that is `illustrated` keeps what the report's plots and videos need."""
        source = replay.source
        binding = replay.binding
        truth = source.truth(binding, commands, replay.notify)
        self.name = source.name
        self.recorded = source.settings is not None
        self.illustrated = illustrated
        self.series = truth.series if illustrated else {}
        self.longest_gap = truth.longest_gap
        self.film = Film()
        self.notices = replay.notices
        self.outcomes = list[Outcome]()
        known = {*binding.profile.joint_names, *truth.series}
        self.joints = [name for name in binding.columns if name in known]
        """The columns that are compared: joints, and any others that the source has values for."""
        self.units = units_of(binding.profile, source.urdf(binding.profile) if illustrated else "")
        self._commanded = truth.commanded
        self._columns = [binding.columns.index(name) for name in self.joints]
        self._weights = _weights(binding, self.joints)
        self._arm_joints = {name for arm in binding.profile.arms for name in arm.joints}
        self._inputs = source.inputs(binding.profile)
        if limiter.caveat:
            self.notices.append(limiter.caveat)
        for index, (capture, observation, chunk) in enumerate(replay.calls()):
            self.outcomes.append(self._judge(capture, capture.answer(chunk, 0.0), truth, limiter))
            if illustrated:
                self.film.add(index, observation, capture.restart, chunk.canvas, replay.engine)

    def squares(self, outcomes: Sequence[Outcome] | None = None) -> np.ndarray:
        """The arms' summed squared errors: the model's, and those of holding still."""
        errors = [(o.predicted - o.real, o.anchor - o.real) for o in outcomes or self.outcomes]
        return np.nansum((np.array(errors) * self._weights) ** 2, axis=(0, 2, 3))

    def ratio_doubt(self, outcome: Outcome) -> str:
        """Why one chunk's error ratio says nothing about the model, or ""."""
        counting = self._weights > 0
        moves = ((outcome.anchor - outcome.real) * self._weights)[:, counting]
        compared = np.isfinite(moves).any(axis=1)
        if compared.mean() < _LEAST_COMPARED:
            return f"only {compared.sum() * outcome.chunk.step_period:.1f} s to compare"
        is_arm = not self._arm_joints.isdisjoint(self.joints)
        return "the arm stood still" if is_arm and np.nanmax(abs(moves)) < _LEAST_MOVE else ""

    def distance(self, other: "Run") -> float | None:
        """The RMS difference of the arms' targets in two runs, if they can be compared."""
        ours, theirs = (np.array([o.predicted for o in run.outcomes]) for run in (self, other))
        same = ours.shape == theirs.shape and self.joints == other.joints
        return _rms((ours - theirs)[..., self._weights > 0]) if same else None

    def summary(self) -> dict[str, Any]:
        """This source's part of the report's JSON."""
        outcomes = self.outcomes
        model = np.array([o.predicted - o.real for o in outcomes])
        still = np.array([o.anchor - o.real for o in outcomes])
        jumps = np.array([o.jump for o in outcomes if o.jump is not None])
        outside = Counter(name for o in outcomes for name in o.chunk.outside_training)
        joints = {
            name: {
                "compared_with": "commands" if name in self._commanded else "measurements",
                "error": _rms(model[..., index]),
                "error_holding_still": _rms(still[..., index]),
                "largest_jump": float(abs(jumps[:, index]).max()) if len(jumps) else None,
                "chunks_outside_training": outside[name],
            }
            for index, name in enumerate(self.joints)
        }
        return {
            "bag": self.name,
            "error_ratio": error_ratio(self.squares()),
            "refused_chunks": sum(bool(o.verdict.refused) for o in outcomes),
            "limited_chunks": sum(bool(o.verdict.limits) for o in outcomes),
            "joints": joints,
            "chunks": [self._chunk_summary(outcome) for outcome in outcomes],
            "inputs": self._inputs,
            "notices": self.notices,
        }

    def _chunk_summary(self, outcome: Outcome) -> dict[str, Any]:
        jump = None if outcome.jump is None else abs(outcome.jump[self._weights > 0]).max(initial=0)
        return {
            "time": outcome.time,
            "instruction": outcome.chunk.instruction,
            "restarted": outcome.chunk.restarted,
            "error_ratio": error_ratio(self.squares([outcome])),
            "jump": jump,
            "skew": outcome.skew,
            "outside_training": outcome.chunk.outside_training,
            **vars(outcome.verdict),
        }

    def _judge(
        self, capture: Capture, chunk: JointChunk, truth: Truth, limiter: Limiter
    ) -> Outcome:
        jump = None
        time = truth.seconds(chunk.stamp)
        times = truth.row_times(chunk)
        predicted = chunk.absolute[:, self._columns]
        if self.outcomes and self.outcomes[-1].chunk.episode_id == chunk.episode_id:
            last = self.outcomes[-1]
            jump = predicted[0] - last.predicted[np.flatnonzero(last.times <= time).max(initial=0)]
        skews = [abs(frames[-1].stamp - chunk.stamp) for frames in capture.frames.values()]
        skew = max(skews, default=0) / SECOND
        real = np.empty_like(predicted)
        for index, name in enumerate(self.joints):
            real[:, index] = truth.at(name, times)
        # A pose or a position that is no part of the state holds still by keeping its first value.
        held = _held_columns(capture.binding)
        anchor = np.where(
            [name in held for name in self.joints], real[0], chunk.anchor[self._columns]
        )
        return Outcome(
            chunk, time, times, predicted, anchor, real, jump, skew, limiter.judge(chunk)
        )


def _weights(binding: Binding, columns: Sequence[str]) -> np.ndarray:
    """How much each column counts. Where no action is an arm's joint, all count alike."""
    arms = {name: joint for arm in binding.profile.arms for name, joint in arm.joints.items()}
    if arms.keys().isdisjoint(columns):
        grippers = {gripper.joint for gripper in binding.profile.grippers}
        return np.array(
            [name not in grippers and not names_a_gripper(name) for name in columns], float
        )
    # In units of each joint's max_jump, so that metres and radians can be added up.
    return np.array([1 / arms[name].max_jump if name in arms else 0 for name in columns])


def _held_columns(binding: Binding) -> set[str]:
    """The columns that belong to no joint, and are not zero while the robot holds still."""
    return {
        f"{key}[{index}]"
        for key, quantity in binding.other_actions.items()
        if quantity is not Quantity.VELOCITY and not names_a_step(key)
        for index in range(binding.embodiment.action_keys[key])
    }


def error_ratio(squares: np.ndarray) -> float | None:
    """The model's error over that of holding still, or None if the arm did not move."""
    return float(np.sqrt(squares[0] / squares[1])) if squares[1] > 1e-12 else None


def _rms(values: np.ndarray) -> float | None:
    """The RMS of the values that are known, or None if there are none."""
    known = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(known**2))) if known.size else None
