"""One bag through one model: each chunk beside what the robot did."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dreamzero_ros.engine import Engine
from dreamzero_ros.episodes import recording
from dreamzero_ros.episodes.bag import Bag
from dreamzero_ros.episodes.survey import Survey
from dreamzero_ros.evaluation.film import Film
from dreamzero_ros.evaluation.limiter import Limiter, Verdict
from dreamzero_ros.evaluation.offline import replay_bag, warn
from dreamzero_ros.evaluation.truth import Truth
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.capture import Capture


@dataclass(frozen=True)
class Outcome:
    """One chunk beside what the robot did. Arrays are rows × the run's joints."""

    chunk: JointChunk
    time: float
    times: np.ndarray
    predicted: np.ndarray
    anchor: np.ndarray
    real: np.ndarray
    """NaN where nothing was recorded."""
    jump: np.ndarray | None
    """From where the chunk before would have been by now to this one's first row."""
    skew: float
    """Seconds between the state and the newest picture of the camera furthest from it."""
    verdict: Verdict


class Run:
    """Replays one bag through one model when it is made, and holds the outcome of each chunk."""

    def __init__(
        self,
        bag: Bag,
        binding: Binding,
        engine: Callable[[], Engine],
        instruction: str | None,
        commands: str | None,
    ) -> None:
        profile = binding.profile
        self.name = str(bag.path)
        self.joints = [name for name in binding.columns if name in profile.joint_names]
        self._columns = [binding.columns.index(name) for name in self.joints]
        arms = {name: joint for arm in profile.arms for name, joint in arm.joints.items()}
        # In units of each joint's max_jump, so that metres and radians can be added up.
        self._weights = np.array([1 / arms[n].max_jump if n in arms else 0 for n in self.joints])
        self.truth = Truth(bag, profile, commands)
        self.film = Film()
        self.outcomes = list[Outcome]()
        urdfs = bag.messages(
            dict.fromkeys([profile.description_topic, "robot_description"], recording.TEXT)
        )
        self._limiter = Limiter(profile, next((message.data for _, message, _ in urdfs), ""))
        self.notices = [self._limiter.caveat] if self._limiter.caveat else []
        self._survey = Survey.of(bag, profile)
        replayed = replay_bag(bag, binding, engine, instruction, self._notify)
        for index, (capture, observation, chunk) in enumerate(replayed):
            self.outcomes.append(self._judge(capture, capture.answer(chunk, 0.0)))
            self.film.add(index, observation, capture.restart, chunk.picture, engine())

    def squares(self, outcomes: Sequence[Outcome] | None = None) -> np.ndarray:
        """The arms' summed squared errors: the model's, and those of holding still."""
        errors = [(o.predicted - o.real, o.anchor - o.real) for o in outcomes or self.outcomes]
        return np.nansum((np.array(errors) * self._weights) ** 2, axis=(0, 2, 3))

    def distance(self, other: "Run") -> float | None:
        """The RMS difference of the arms' targets in two runs, if they can be compared."""
        ours, theirs = (np.array([o.predicted for o in run.outcomes]) for run in (self, other))
        same = ours.shape == theirs.shape and self.joints == other.joints
        return _rms((ours - theirs)[..., self._weights > 0]) if same else None

    def summary(self) -> dict[str, Any]:
        """This bag's part of the report's JSON."""
        outcomes = self.outcomes
        model, still = np.array(
            [(o.predicted - o.real, o.anchor - o.real) for o in outcomes]
        ).swapaxes(0, 1)
        jumps = np.array([o.jump for o in outcomes if o.jump is not None]).reshape(
            -1, len(self.joints)
        )
        outside = Counter(name for o in outcomes for name in o.chunk.outside_training)
        joints = {
            name: {
                "compared_with": "commands" if name in self.truth.commanded else "measurements",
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
            "inputs": self._inputs(),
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

    def _inputs(self) -> dict[str, dict[str, float | None]]:
        survey = self._survey
        return {
            name: {"rate": t.rate, "longest_gap": t.longest_gap(survey.end), "delay": t.delay}
            for name, t in (survey.cameras | survey.joints).items()
        }

    def _judge(self, capture: Capture, chunk: JointChunk) -> Outcome:
        truth = self.truth
        jump = None
        time = truth.seconds(chunk.stamp)
        times = truth.row_times(chunk)
        predicted = chunk.absolute[:, self._columns]
        if self.outcomes and self.outcomes[-1].chunk.episode_id == chunk.episode_id:
            last = self.outcomes[-1]
            jump = predicted[0] - last.predicted[np.flatnonzero(last.times <= time).max(initial=0)]
        skew = max(abs(frames[-1].stamp - chunk.stamp) for frames in capture.frames.values())
        real = np.transpose([truth.at(name, times) for name in self.joints])
        anchor = chunk.anchor[self._columns]
        verdict = self._limiter.judge(chunk)
        return Outcome(chunk, time, times, predicted, anchor, real, jump, skew / SECOND, verdict)

    def _notify(self, text: str) -> None:
        self.notices.append(text)
        warn(text)


def error_ratio(squares: np.ndarray) -> float | None:
    """The model's error over that of holding still, or None if the arm did not move."""
    return float(np.sqrt(squares[0] / squares[1])) if squares[1] > 1e-12 else None


def _rms(values: np.ndarray) -> float | None:
    """The RMS of the values that are known, or None if there are none."""
    known = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(known**2))) if known.size else None
