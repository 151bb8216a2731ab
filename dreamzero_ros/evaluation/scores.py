"""Each replayed chunk beside what the robot did, and the figures that come of that."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from dreamzero_ros.data.episode import Episode
from dreamzero_ros.data.series import interpolate
from dreamzero_ros.data.source import Source
from dreamzero_ros.evaluation.batch import Batch, Call, Replay
from dreamzero_ros.evaluation.hands import HandInDataSet, HandOnRobot
from dreamzero_ros.evaluation.limiter import Limiter, Verdict
from dreamzero_ros.robot.actions import Quantity, names_a_gripper, names_a_step
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema.reports import JointChunk

MAX_ILLUSTRATED_EPISODES = 8
"""Plots and videos are for every bag, but only for so many episodes of data sets."""

_LEAST_COMPARED = 0.25
"""With a smaller share of a chunk's rows known, the arm had no time to move."""
_LEAST_MOVE = 1 / 25
"""In units of `max_jump`, the distance within which two positions count as the same."""
_HAND_JUMPS = {"mm": 150, "°": 30}
"""For a hand, what stands for `max_jump`: about what a joint's default moves it by."""
_NO_LIMITS = "a data set's poses are not turned into joints, so no limit is judged"


class Outcome(NamedTuple):
    """One chunk beside what the robot did. Arrays are rows × the score's joints."""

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
    verdict: Verdict
    surprise: float | None = None
    """How far the next call's frames were from this chunk's predicted video."""


class Score:
    """The outcome of each chunk of one source."""

    def __init__(
        self, replay: Replay, episode: Episode, binding: Binding, limiter: Limiter
    ) -> None:
        self.replay = replay
        self.episode = replace(episode, cameras={})  # Those keep their files open.
        self._is_data_set = bool(replay.source.profile_for)
        self.hands = self._hands(episode, binding)
        self.series = {**episode.measured, **episode.commanded}
        """What each column is compared with: its commands, if there are any."""
        self.units = {name: unit for h in self.hands for name, unit in h.curves.units.items()}
        """Those of the hands' curves, which take the place of their arms' columns."""
        for hand in self.hands:
            self.series |= hand.recorded
        self._commanded = {*episode.commanded}
        self._commanded.update(n for h in self.hands if h.is_commanded for n in h.curves.units)
        joints = binding.profile.joint_names
        poses = {name for arm in binding.profile.arms for name in arm.pose_names("action")}
        known = {*joints, *self.series} - poses
        self.joints = [*self.units, *(name for name in binding.columns if name in known)]
        """The columns that are compared: joints, and any others that the source has values for."""
        unmeasured = set(joints) - episode.measured.keys()
        self._is_held = [name in _held_columns(binding) | unmeasured for name in self.joints]
        self._is_joint = [name in joints or name in self.units for name in self.joints]
        self._limiter = None if self._is_data_set and binding.profile.pose_arms else limiter
        self._weights = _weights(binding, self.joints, self.units)
        self.outcomes = list[Outcome]()
        for call in replay.calls:
            if self.outcomes:
                self.outcomes[-1] = self.outcomes[-1]._replace(surprise=call.surprise)
            self.outcomes.append(self._judge(call))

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
        is_arm = self.units or any(
            name in arm.joints for arm in self.episode.profile.arms for name in self.joints
        )
        return "the arm stood still" if is_arm and np.nanmax(abs(moves)) < _LEAST_MOVE else ""

    def distance(self, other: "Score") -> float | None:
        """The RMS difference of the arms' targets in two scores, if they can be compared."""
        ours, theirs = (np.array([o.predicted for o in own.outcomes]) for own in (self, other))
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
        inputs = self.episode.inputs
        caveat = self._limiter.caveat if self._limiter else _NO_LIMITS
        return {
            "bag": self.episode.name,
            "error_ratio": error_ratio(self.squares()),
            "refused_chunks": sum(bool(o.verdict.refused) for o in outcomes),
            "limited_chunks": sum(bool(o.verdict.limits) for o in outcomes),
            "joints": joints,
            "hands": hand_errors([self]),
            "chunks": [self._chunk_summary(outcome) for outcome in outcomes],
            "inputs": {
                name: {"rate": s.rate, "longest_gap": s.longest_gap(inputs.end), "delay": s.delay}
                for name, s in (inputs.cameras | inputs.joints).items()
            },
            "notices": [text for text in (caveat, *self.replay.notices) if text],
        }

    def hand_distances(self) -> Iterator[tuple[str, np.ndarray]]:
        """For each hand's rows: the model's mm and degrees of error, and those of holding still."""
        predicted, real, still = (
            dict(zip(self.joints, np.vstack(rows).T, strict=True))
            for rows in zip(
                *((o.predicted, o.real, o.anchor + 0 * o.real) for o in self.outcomes), strict=True
            )
        )
        for hand in self.hands:
            errors = [hand.curves.distances(own, real) for own in (predicted, still)]
            yield hand.curves.tip, np.vstack(errors)

    def _hands(self, episode: Episode, binding: Binding) -> Sequence[HandOnRobot | HandInDataSet]:
        if self._is_data_set:
            return [HandInDataSet(a, episode) for a in binding.profile.arms if a.is_pose("action")]
        arms = episode.described(binding).pose_arms
        return [HandOnRobot(each, episode) for each in arms if each.arm.is_pose("action")]

    def _chunk_summary(self, outcome: Outcome) -> dict[str, Any]:
        jump = None if outcome.jump is None else abs(outcome.jump[self._weights > 0]).max(initial=0)
        return {
            "time": outcome.time,
            "instruction": outcome.chunk.instruction,
            "restarted": outcome.chunk.restarted,
            "error_ratio": error_ratio(self.squares([outcome])),
            "jump": jump,
            "skew": outcome.skew,
            "surprise": outcome.surprise,
            "outside_training": outcome.chunk.outside_training,
            **outcome.verdict._asdict(),
        }

    def _judge(self, call: Call) -> Outcome:
        chunk = call.chunk
        time = self.episode.time_of(chunk)
        times = self.episode.row_times(chunk)
        # The first row is what was measured.
        table = np.vstack([chunk.anchor, chunk.absolute])
        columns = dict(zip(chunk.joint_names, table.T, strict=True))
        for hand in self.hands:
            columns |= hand.curves.of(hand.predicted(chunk, call.positions, time))
        table = np.reshape([columns[name] for name in self.joints], (-1, len(table))).T
        predicted = table[1:]
        jump = None
        if self.outcomes and self.outcomes[-1].chunk.episode_id == chunk.episode_id:
            last = self.outcomes[-1]
            jump = predicted[0] - last.predicted[np.flatnonzero(last.times <= time).max(initial=0)]
        real = np.full_like(predicted, np.nan)
        for index, name in enumerate(self.joints):
            if name in self.series:
                real[:, index] = interpolate(self.series[name], times, self.episode.longest_gap)
        # A pose or a position that is no part of the state holds still by keeping its first value.
        anchor = np.where(self._is_held, real[0], table[0] * self._is_joint)
        verdict = self._limiter.judge(chunk) if self._limiter else Verdict()
        return Outcome(chunk, time, times, predicted, anchor, real, jump, call.skew, verdict)


class Variant:
    """One way to run the model, and the sources that it has finished."""

    def __init__(self, name: str, batch: Batch) -> None:
        self.name = name
        self.batch = batch
        self.scores: dict[Source, Score] = {}
        self._limiter_for = cache(partial(Limiter, batch.binding.profile))

    def problems(self) -> Iterator[str]:
        """Say why any source cannot be evaluated, as far as that shows without the model."""
        return self.batch.problems(lambda episode: self._limiter_for(episode.urdf))

    def evaluate(self) -> None:
        sources = [replay.source for replay in self.batch.replays]
        plain = [source for source in sources if source.profile_for][MAX_ILLUSTRATED_EPISODES:]
        for replay, episode in self.batch.run(illustrated=set(sources) - set(plain)):
            limiter = self._limiter_for(episode.urdf)
            self.scores[replay.source] = Score(replay, episode, self.batch.binding, limiter)


def hand_errors(scores: Iterable[Score]) -> dict[str, dict[str, float | None]]:
    """Each hand's RMS distance and angle from the recorded ones, over all these sources."""
    rows = defaultdict[str, list[np.ndarray]](list)
    for score in scores:
        for tip, distances in score.hand_distances():
            rows[tip].append(distances)
    names = "millimetres", "degrees", "millimetres_holding_still", "degrees_holding_still"
    return {
        tip: dict(zip(names, map(_rms, np.hstack(own)), strict=True)) for tip, own in rows.items()
    }


def _weights(binding: Binding, columns: Sequence[str], hands: Mapping[str, str]) -> np.ndarray:
    """How much each column counts. Where no action is an arm's joint, all count alike."""
    arms = {name: joint for arm in binding.profile.arms for name, joint in arm.joints.items()}
    if arms.keys().isdisjoint(columns) and not hands:
        grippers = {gripper.joint for gripper in binding.profile.grippers}
        return np.array(
            [name not in grippers and not names_a_gripper(name) for name in columns], float
        )
    # In units of each joint's max_jump, so that metres and radians can be added up.
    jumps = {name: joint.max_jump for name, joint in arms.items()}
    jumps |= {name: _HAND_JUMPS[unit] for name, unit in hands.items()}
    return np.array([1 / jumps.get(name, np.inf) for name in columns])


def _held_columns(binding: Binding) -> set[str]:
    """The columns that belong to no joint, and are not zero while the robot holds still."""
    return {
        f"{key}[{index}]"
        for key, quantity in binding.other_actions.items()
        if quantity not in (Quantity.VELOCITY, Quantity.STEP) and not names_a_step(key)
        for index in range(binding.embodiment.action_keys[key])
    }


def error_ratio(squares: np.ndarray) -> float | None:
    """The model's error over that of holding still, or None if the arm did not move."""
    return float(np.sqrt(squares[0] / squares[1])) if squares[1] > 1e-12 else None


def _rms(values: np.ndarray) -> float | None:
    """The RMS of the values that are known, or None if there are none."""
    known = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(known**2))) if known.size else None
