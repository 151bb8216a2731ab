"""Reading the files of a recording, of any version, into one `Episode`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, get_args

import numpy as np

from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.bag.commands import CommandReader
from dreamzero_ros.data.bag.cursor import Cursor, camera_of
from dreamzero_ros.data.bag.writer import Trouble
from dreamzero_ros.data.checks import Checks
from dreamzero_ros.data.chunks import RecordedChunk, chunk_name
from dreamzero_ros.data.episode import Episode, Mark, ReadOptions
from dreamzero_ros.data.recording import File, Observed, legacy
from dreamzero_ros.data.recording.clock import RecordingClock
from dreamzero_ros.data.recording.trials import TrialTracker
from dreamzero_ros.data.recording.waits import WaitTracker
from dreamzero_ros.data.series import Samples
from dreamzero_ros.data.stats import InputStats
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.reports import MotionState
from dreamzero_ros.schema.time import nanoseconds, stamp_of
from dreamzero_ros.schema.trial import TrialNotice
from dreamzero_ros.sensing.topics import absolute_name
from dreamzero_ros.utils.images import Orientation

_NO_PREDICTION: dict[object, str] = {
    "none": "it was not recorded; use record_video:=pictures",
    "server": "a server is not asked for it",
    "latents": "it was recorded as latents; give --checkpoint",
    "pictures": "the recording ended before it was decoded, or has a gap there",
}
"""Why a chunk may lack its predicted video, by `record_video`, if no event says more."""


class RecordingReader:
    """One pass over files of a folder that follow one another, and that become one history."""

    def __init__(
        self, folder: Bag, files: Sequence[File], notices: list[TrialNotice], options: ReadOptions
    ) -> None:
        self._folder = folder
        self._files = files
        self._file = files[0]
        self._options = options
        self._origin = files[0].bag.span[0]
        # The node has put each stamp on its own clock, and `_clock` joins those of its runs.
        profile = options.profile.model_copy(update={"stamps": "arrival"})
        self._checks = Checks(profile, self._origin, decode_all=options.decode_all)
        gap = nanoseconds(1 + profile.timeouts.sensing)
        self._clock = RecordingClock(self._origin, gap, self._on_clock_step)
        self._topic = ""
        """That of the message that is being read."""
        self._troubles: list[Mark] = []
        """Why the recording has gaps, or ended early."""
        self._commands = CommandReader(folder, options, self._checks)
        self._tracker = TrialTracker(notices)
        self._setpoints = defaultdict[str, Samples](Samples)
        self._chunks: dict[str, RecordedChunk] = {}
        self._waits = WaitTracker()
        self._observed: Observed | None = None
        """The call whose chunk comes next."""
        self._armed_episodes: set[int] = set()
        self._running: RecordedChunk | None = None
        """The chunk that the motion node's last status named."""
        self._previous: dict[str, Any] = {}
        """The message before the one that is being read, of each topic in this run."""
        self._places = Counter[str]()
        """How many messages of each topic came before it."""
        self._predictions = Cursor([(file.bag, recording.PREDICTED) for file in files])
        self._canvases = Cursor([(file.bag, recording.MODEL_INPUT) for file in files])
        self._frames = Cursor([(file.bag, recording.FRAMES) for file in files])
        self._frame_count = 0
        self._latents = Cursor([(file.bag, recording.LATENTS) for file in files])

    def read(self) -> Episode:
        starts = {str(file.bag.path): self._read_file(file) for file in self._files}
        self._end_run()
        checks = self._checks
        checks.finish()
        heard = checks.inputs.cameras
        cameras = [(file.bag, file.cameras) for file in self._files]
        bags = [self._folder, *(file.bag for file in self._files)]
        return Episode(
            name=str(self._folder.path),
            options=self._options,
            origin=self._origin,
            longest_gap=self._options.profile.timeouts.sensing,
            measured=checks.measured(),
            commanded=self._commands.series(),
            cameras={  # They were turned before they were recorded.
                view: camera_of(
                    Cursor(cameras, view), heard.get(topic, InputStats()), Orientation()
                )
                for view, topic in self._options.profile.camera_topics.items()
            },
            trials=self._tracker.trials,
            # In version 1, each call repeats a frame of the one before.
            findings=[finding for finding in checks.findings() if finding.code != "old_stamp"],
            remarks=[*self._commands.remarks, *dict.fromkeys(w for b in bags for w in b.warnings)],
            urdf=self._folder.first_text(recording.DESCRIPTION),
            file_starts=starts,
            setpoints={name: samples.series() for name, samples in self._setpoints.items()},
            marks=sorted(self._tracker.marks),
            waits=self._waits.waits,
            troubles=self._troubles,
            chunks=self._chunks,
            armed_episodes=self._armed_episodes,
        )

    @property
    def _now(self) -> float:
        return self._checks.seconds(self._clock.now)

    def _read_file(self, file: File) -> float:
        """Returns when it starts."""
        is_same_run = file is not self._file and file.settings.run == self._file.settings.run != ""
        if file.bag.has(recording.SETTINGS) and not is_same_run:
            self._end_run()
            self._clock.begin_run(file.bag.span[0])
            self._previous = {}
        self._file = file
        start = self._now
        handlers: dict[str, Callable[[Any], None]] = {
            file.cameras: self._on_camera,
            recording.JOINTS: self._on_joints,
            recording.SETPOINTS: self._on_setpoints,
            recording.GRIPPER_GOALS: self._on_setpoints,
            recording.OBSERVATION: self._on_observation,
            recording.ACTION_CHUNK: self._on_chunk,
            recording.CHUNK_INFO: self._on_info,
            recording.CHUNK_RECEIPT: self._on_receipt,
            recording.PREDICTED: self._on_prediction,
            recording.MODEL_INPUT: self._on_canvas,
            recording.SURPRISE: self._on_surprise,
            recording.LATENTS: self._on_latents,
            recording.MOTION_STATUS: self._on_motion,
            recording.POLICY_STATUS: self._on_policy,
            recording.EVENTS: self._on_event,
        }
        commands = {absolute_name(topic, ""): topic for topic in self._commands.topics}
        types = {name: self._commands.topics[topic] for name, topic in commands.items()}
        types |= {topic: recording.TYPES[topic] for topic in handlers}
        for topic, message, arrival in file.bag.messages(types):
            self._topic = topic
            if topic in handlers:
                handlers[topic](message)
            if topic in commands:
                stamp = stamp_of(message.header.stamp) if hasattr(message, "header") else arrival
                self._commands.add(commands[topic], message, self._clock.time_of(stamp))
            self._previous[topic] = message
            self._places[topic] += 1
        if file.settings.version > 1:  # Version 1 does not say when a task ended.
            self._tracker.extend(self._now)
        return start

    def _end_run(self) -> None:
        if self._file.settings.version > 1:  # Version 1 does not say when a task ended.
            self._tracker.note_cut("the recording ends during it")
        self._tracker.end_run(self._now)
        self._waits.end(self._now)

    def _on_clock_step(self) -> None:
        text = "the clock was set, or nothing was recorded for a minute"
        self._troubles.append(Mark(self._now, "problem", text))
        self._tracker.split(self._now, text)

    def _advance(self, message: Any) -> float:
        stamp = stamp_of(message.header.stamp)
        return self._checks.seconds(self._clock.advance(self._topic, stamp))

    def _time_of(self, message: Any) -> float:
        return self._checks.seconds(self._clock.time_of(stamp_of(message.header.stamp)))

    def _on_camera(self, message: Any) -> None:
        if topic := self._options.profile.camera_topics.get(message.header.frame_id):
            self._checks.add(topic, message, self._clock.time_of(stamp_of(message.header.stamp)))

    def _on_joints(self, message: Any) -> None:
        time = self._clock.advance(self._topic, stamp_of(message.header.stamp))
        self._checks.add(recording.JOINTS, message, time)

    def _on_setpoints(self, message: Any) -> None:
        time = self._advance(message)
        for name, position in zip(message.name, message.position, strict=False):
            self._setpoints[name].add(time, position)

    def _on_observation(self, message: Any) -> None:
        self._observed = self._file.observed(message)
        self._frame_count += sum(map(len, self._observed.frames.values()))

    def _on_chunk(self, message: Any) -> None:
        observed = self._time_of(message)
        rows = np.array(message.absolute, float).reshape(-1, len(message.joint_names))
        targets = {
            name: self._options.profile.withheld_as_nan(name, own, anchor)
            for name, own, anchor in zip(message.joint_names, rows.T, message.anchor, strict=False)
        }
        chunk = RecordedChunk(
            message.episode_id, observed, message.step_period, targets, message.restarted
        )
        chunk.sequence = message.sequence
        self._chunks[chunk_name(message)] = chunk
        self._tracker.follow(message, observed)
        call = self._observed
        settings = (call and call.settings) or {}
        if call:
            chunk.received = partial(_newest_images, self._frames, self._frame_count, call)
        video = self._file.settings.parameters.get("record_video", "none")
        chunk.no_prediction = _NO_PREDICTION.get("server" if settings.get("server") else video, "")
        self._tracker.add_chunk(chunk, settings)
        self._tracker.extend(max(self._now, observed))

    def _on_info(self, info: Any) -> None:
        if chunk := self._chunks.get(chunk_name(info)):
            chunk.plan = info.plan
            chunk.image_age = info.image_age

    def _on_receipt(self, receipt: Any) -> None:
        if chunk := self._chunks.get(chunk_name(receipt)):
            chunk.latency = receipt.latency

    def _on_prediction(self, message: Any) -> None:
        if chunk := self._chunks.get(message.header.frame_id):
            place = self._places[recording.PREDICTED]
            chunk.predicted.append(partial(self._predictions.image, place))

    def _on_canvas(self, message: Any) -> None:
        read = partial(self._canvases.image, self._places[recording.MODEL_INPUT])
        if chunk := self._chunks.get(message.header.frame_id):
            chunk.received = lambda: [read()]

    def _on_surprise(self, message: Any) -> None:
        if chunk := self._chunks.get(chunk_name(message)):
            chunk.surprise = message.surprise

    def _on_latents(self, message: Any) -> None:
        """They follow their chunk at once."""
        shape = [dimension.size for dimension in message.layout.dim]
        read = partial(self._latents.message, self._places[recording.LATENTS])
        if chunk := next(reversed(self._chunks.values()), None):
            chunk.latents = lambda: read().data.reshape(shape)

    def _on_motion(self, status: Any) -> None:
        time = self._advance(status)
        state = MotionState(status.state)
        self._waits.add(status, time)
        if state.armed:
            self._armed_episodes.add(status.episode_id)
        if state.armed and not status.episode_id and self._running:
            self._running.is_interrupted = True
        chunk = self._running = self._chunks.get(chunk_name(status))
        if chunk and chunk.add_progress(state, status.row, time):
            self._tracker.extend(time)
        if not self._file.bag.has(recording.EVENTS):
            before = self._previous.get(recording.MOTION_STATUS, status)
            self._tracker.marks += legacy.motion_marks(before, status, time)

    def _on_policy(self, status: Any) -> None:
        time = self._advance(status)
        self._tracker.extend(time)
        self._tracker.follow(status, time)
        if not self._file.bag.has(recording.EVENTS):
            before = self._previous.get(recording.POLICY_STATUS, status)
            self._tracker.marks += legacy.policy_marks(before, status, time)

    def _on_event(self, event: Any) -> None:
        mark = Mark(self._time_of(event), event.kind, event.text, event.code, (*event.subjects,))
        self._tracker.add_mark(mark)
        if event.code == "no_prediction":
            for name in self._chunks.keys() & mark.subjects:
                self._chunks[name].no_prediction = event.text
        if event.code in get_args(Trouble):
            self._troubles.append(mark)
            self._tracker.note_cut(event.text)


def _newest_images(frames: Cursor, end: int, call: Observed) -> list[np.ndarray]:
    """A call's images come view by view, up to the place `end`. It may raise InputError."""
    place = end - sum(map(len, call.frames.values())) - 1
    images = []
    for view, stamps in call.frames.items():
        place += len(stamps)
        header = frames.message(place).header
        if (header.frame_id, stamp_of(header.stamp)) != (view, stamps[-1]):
            raise InputError("the images of a call are missing")
        images.append(frames.image(place))
    return images
