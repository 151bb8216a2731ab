"""Reading a whole recording of any version into trials, curves and marks."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.commands import series_of
from dreamzero_ros.data.reels import Spool, SpooledReel
from dreamzero_ros.data.trials import Mark, RecordedChunk, RecordedTrial
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.reports import GOING_HOME, MotionState
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.schema.trial import TrialNotice
from dreamzero_ros.sensing.topics import COMPRESSED_IMAGE, JOINT_STATE

_CURVES = (recording.JOINTS, recording.SETPOINTS, recording.GRIPPER_GOALS)


class _OnwardClock:
    """Turns stamps into seconds that go on rising when a simulator's time starts over."""

    def __init__(self, origin: int, lateness: float) -> None:
        """A stamp that is more than `lateness` seconds behind the newest is on a new time."""
        self.now = 0.0
        self._lateness = lateness
        self._origins = [origin]

    def seconds(self, message: Any) -> float:
        """The time of a message that may have been stamped long before it was recorded."""
        stamp = stamp_of(message.header.stamp)
        readings = [(stamp - origin) / SECOND for origin in self._origins[-2:]]
        return min(readings, key=lambda seconds: abs(seconds - self.now))

    def advance(self, message: Any) -> float:
        """The time of a message that was recorded promptly."""
        if self.seconds(message) < self.now - self._lateness:
            self._origins.append(stamp_of(message.header.stamp) - round(self.now * SECOND))
        seconds = self.seconds(message)
        self.now = max(self.now, seconds)
        return seconds


class Story:
    """One run of the policy node. Its images are in a temporary file until `stack` closes."""

    def __init__(self, bag: Bag, stack: ExitStack) -> None:
        settings = recording.read_settings(bag)
        if settings is None:
            raise InputError(f"{bag.path} was not recorded by the policy node; use record:=DIR")
        self.name = bag.path.name
        self.settings = settings
        self.urdf = bag.first_text(recording.DESCRIPTION)
        self.spool = Spool(stack)
        self.reels = {view: SpooledReel(self.spool) for view in settings.profile.camera_topics}
        self.trials: list[RecordedTrial] = []
        self.marks: list[Mark] = []
        self._homings: list[float] = []
        """When the arm set out for home."""
        self._bag = bag
        self._clock = _OnwardClock(bag.span[0], 1 + settings.profile.timeouts.sensing)
        self._samples = {topic: defaultdict[str, Any](list) for topic in _CURVES}
        self._chunks: dict[str, RecordedChunk] = {}
        self._trial: RecordedTrial | None = None
        self._instruction_id: int | None = None
        self._motion: Any = None
        self._problem = ""
        self._call_settings: dict[str, Any] = {}
        self._read()
        self.measured, self.setpoints, self.gripper_goals = map(series_of, self._samples.values())
        """For each joint, its times and its positions."""
        self.end = self._clock.now
        self.warnings = bag.warnings
        self._mark_grips()
        self.marks.sort()

    def aftermath_end(self, trial: RecordedTrial) -> float:
        """Until when the images show what came of a trial, and not yet the next thing."""
        later_trials = [other.start for other in self.trials if other.start > trial.start]
        later_homings = [time for time in self._homings if time >= trial.end]
        filmed_until = trial.end + recording.AFTERMATH / SECOND
        return max(trial.end, min(filmed_until, self.end, *later_trials, *later_homings))

    def _read(self) -> None:
        # Version 1 has no images but the model's own.
        cameras = recording.CAMERAS if self._bag.has(recording.CAMERAS) else recording.FRAMES
        readers: dict[str, tuple[str, Callable[[Any], None]]] = {
            cameras: (COMPRESSED_IMAGE, self._on_camera),
            recording.PREDICTED: (COMPRESSED_IMAGE, self._on_prediction),
            recording.LATENTS: ("std_msgs/msg/Float32MultiArray", self._on_latents),
            recording.OBSERVATION: (recording.TEXT, self._on_observation),
            recording.TRIAL: (recording.TEXT, self._on_notice),
            recording.ACTION_CHUNK: ("dreamzero_ros/msg/ActionChunk", self._on_chunk),
            recording.CHUNK_INFO: ("dreamzero_ros/msg/ChunkInfo", self._on_info),
            recording.CHUNK_RECEIPT: ("dreamzero_ros/msg/ChunkReceipt", self._on_receipt),
            recording.MOTION_STATUS: ("dreamzero_ros/msg/MotionStatus", self._on_motion),
            recording.POLICY_STATUS: ("dreamzero_ros/msg/PolicyStatus", self._on_policy),
        }
        types = {topic: kind for topic, (kind, _) in readers.items()}
        for topic, message, _ in self._bag.messages(types | dict.fromkeys(_CURVES, JOINT_STATE)):
            if topic in readers:
                readers[topic][1](message)
                continue
            time = self._clock.advance(message)
            for name, position in zip(message.name, message.position, strict=False):
                self._samples[topic][name].append((time, float(position)))
        if self._trial and self.settings.version > 1:
            self._trial.end = self._clock.now

    def _follow(self, message: Any, time: float) -> None:
        """Begin and end trials by a status or a chunk, which both name their instruction."""
        if message.instruction_id != self._instruction_id:
            self._instruction_id = message.instruction_id
            if self._trial and self.settings.version > 1:
                self._trial.end = time
            self._trial = None
            if message.instruction:
                self._trial = RecordedTrial(message.instruction, time, time)
                self.trials.append(self._trial)
        if self._trial:
            self._trial.episode_ids.add(message.episode_id)

    def _on_policy(self, status: Any) -> None:
        time = self._clock.advance(status)
        self._follow(status, time)
        if self._trial and status.problem and not self._problem:
            self.marks.append(Mark(time, "fault", f"the policy node reports: {status.problem}"))
        self._problem = status.problem

    def _on_observation(self, message: Any) -> None:
        settings = recording.parse_json(recording.Observed, message, self._bag).settings
        self._call_settings = self.settings.sampling if settings is None else settings

    def _on_chunk(self, message: Any) -> None:
        observed = self._clock.seconds(message)
        published = max(self._clock.now, observed)
        self._follow(message, observed)
        rows = np.array(message.absolute, float).reshape(-1, len(message.joint_names))
        targets = dict(zip(message.joint_names, rows.T, strict=True))
        chunk = RecordedChunk(
            message.episode_id, observed, message.step_period, targets, message.restarted
        )
        self._chunks[recording.chunk_name(message.episode_id, message.sequence)] = chunk
        if trial := self._trial:
            if chunk.restarted and trial.chunks:
                self.marks.append(Mark(observed, "restart", "the model began from one image"))
            trial.chunks.append(chunk)
            trial.settings = self._call_settings
            trial.end = max(trial.end, published)

    def _on_info(self, info: Any) -> None:
        if chunk := self._chunk_of(info):
            chunk.plan = info.plan
            chunk.image_age = info.image_age

    def _on_receipt(self, receipt: Any) -> None:
        if chunk := self._chunk_of(receipt):
            chunk.latency = receipt.latency

    def _chunk_of(self, message: Any) -> RecordedChunk | None:
        return self._chunks.get(recording.chunk_name(message.episode_id, message.sequence))

    def _on_motion(self, status: Any) -> None:
        time = self._clock.advance(status)
        if self._motion:
            self.marks += _marks_between(self._motion, status, time)
        if status.reason == GOING_HOME and not (self._motion and self._motion.reason == GOING_HOME):
            self._homings.append(time)
        self._motion = status
        chunk = self._chunk_of(status)
        if chunk is None:
            return
        if chunk.reached:
            advanced = status.row > chunk.reached[-1][0] and MotionState(status.state).armed
        else:
            advanced = status.state == MotionState.MOVING
        if advanced:
            chunk.reached.append((status.row, time))
            if self._trial:  # Version 1 does not say when a task ended.
                self._trial.end = max(self._trial.end, time)

    def _on_camera(self, message: Any) -> None:
        if reel := self.reels.get(message.header.frame_id):
            reel.add(self._clock.seconds(message), message.data)

    def _on_prediction(self, message: Any) -> None:
        if chunk := self._chunks.get(message.header.frame_id):
            chunk.images.append(self.spool.put(message.data))

    def _on_latents(self, message: Any) -> None:
        """They follow their chunk at once."""
        if chunk := next(reversed(self._chunks.values()), None):
            shape = tuple(dimension.size for dimension in message.layout.dim)
            chunk.latents = self.spool.put(message.data.tobytes()), shape

    def _on_notice(self, message: Any) -> None:
        with suppress(ValidationError):  # Any node may have published it.
            notice = TrialNotice.model_validate_json(message.data)
            for trial in self.trials:
                if notice.episode_id in trial.episode_ids:
                    trial.notice = notice

    def _mark_grips(self) -> None:
        """By the goals that were sent, or else by what the fingers did."""
        for gripper in self.settings.profile.grippers:
            measured = self.measured.get(gripper.joint)
            if measured is None:
                continue
            times, positions = self.gripper_goals.get(gripper.joint, measured)
            # Fingers that are told to close stop early on a wide object.
            threshold = 0.5 if gripper.joint in self.gripper_goals else 0.25
            closed = gripper.closure(np.append(measured[1, 0], positions)) > threshold
            for index in np.flatnonzero(np.diff(closed)):
                kind: Any = "grasp" if closed[index + 1] else "release"
                self.marks.append(Mark(float(times[index]), kind, gripper.joint))


def _marks_between(before: Any, status: Any, time: float) -> Iterator[Mark]:
    if status.limited_chunks > before.limited_chunks:
        yield Mark(time, "limit", "a limit clipped, slowed or deflected the chunk")
    if status.refused_chunks > before.refused_chunks:
        yield Mark(time, "limit", "a chunk was refused")
    if status.state == MotionState.FAULT != before.state:
        yield Mark(time, "fault", status.reason)
    elif status.state == MotionState.DISARMED != before.state:
        yield Mark(time, "stop", status.reason)


def recording_files(path: Path) -> list[Path]:
    """A recording, or each of those in a folder, oldest first. Their names hold their times."""
    files = sorted(path.glob("[!.]*.mcap")) if path.is_dir() else []
    return files or [path]


@contextmanager
def open_story(path: Path) -> Iterator[Story]:
    with Bag(path) as bag, ExitStack() as stack:
        yield Story(bag, stack)
