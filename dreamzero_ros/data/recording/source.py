"""A recording, or a folder of them, as a source. Its calls are those that were recorded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.episode import Episode, ReadOptions
from dreamzero_ros.data.recording import File, Observed, RecordedSettings
from dreamzero_ros.data.recording.notices import in_order, notices_about
from dreamzero_ros.data.recording.reader import RecordingReader
from dreamzero_ros.data.source import Calls, Notify, Source
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.options import SamplingOptions
from dreamzero_ros.schema.parameters import parameters_of
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.schema.trial import TrialNotice
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.inputs import Frame
from dreamzero_ros.sensing.topics import TEXT


class RecordingSource(Source):
    """Files of the policy node that follow one another, and that have one profile."""

    settings: RecordedSettings

    def __init__(self, folder: Bag, files: Sequence[File], notices: list[TrialNotice]) -> None:
        """`notices` are those of all runs, since a verdict may be given in a later one."""
        self.files = files
        self._folder = folder
        self._notices = notices
        self.name = str(folder.path)
        self.seconds = sum(file.bag.span[1] - file.bag.span[0] for file in files) / SECOND
        self.settings = files[0].settings

    def sampling_varies(self) -> bool:
        names = parameters_of(SamplingOptions)
        for file in self.files:
            for _, message, _ in file.bag.messages({recording.OBSERVATION: TEXT}):
                own = file.observed(message).settings or {}
                if {name: own[name] for name in own.keys() & names} != self.settings.sampling:
                    return True
        return False

    def read(self, options: ReadOptions) -> Episode:
        return RecordingReader(self._folder, self.files, self._notices, options).read()

    def calls(self, episode: Episode, binding: Binding, notify: Notify) -> Calls:
        own = self.settings.profile
        for view in own.cameras.keys() & binding.profile.cameras.keys():
            if own.orientation(view) != binding.profile.orientation(view):
                raise InputError(
                    f"{self.name} holds the images of {view} as the model saw them, so another "
                    "rotate or mirror cannot take effect; use its own robot profile"
                )
        binding = episode.described(binding)
        last = None
        for capture in (each for file in self.files for each in _captures(file, binding)):
            follows = last == (capture.episode_id, capture.sequence - 1)
            if not (capture.restart or follows):
                notify("calls are missing, so those up to the model's next restart are left out")
                continue
            last = capture.episode_id, capture.sequence
            if episode.options.instruction is not None:
                capture = replace(capture, instruction=episode.options.instruction)
            yield capture, capture.observation()
        if last is None:
            raise InputError(f"{self.name} holds no call of the model; record with an instruction")


def recording_sources(folder: Bag, others: Sequence[Path] = ()) -> list[RecordingSource]:
    """One source for a whole folder, or one for each stretch of it if the profile was changed.

    The verdicts in the recordings beside it count too, and those in or beside `others`.
    """
    files = list(_files_of(folder))
    if not files:
        raise InputError(f"{folder.path} is damaged: its settings cannot be read")
    notices = notices_about([file.bag for file in files], [folder.path, *others])
    stretches = groupby(files, lambda file: file.settings.profile)
    return [RecordingSource(folder, list(own), notices) for _, own in stretches]


def _files_of(folder: Bag) -> Iterator[File]:
    """The files that the policy node wrote, oldest first. One without settings continues a run."""
    bags = {file.path: Bag(file.path, files=[file]) for file in folder.files}
    settings = None
    for bag in map(bags.__getitem__, in_order(bags)):
        settings = recording.read_settings(bag) or settings
        if settings and (bag.has(recording.SETTINGS) or bag.has(recording.JOINTS)):
            yield File(bag, settings)
        elif bag.topics:
            folder.left_out.append(f"{bag.path} is left out, as it is no recording of ours")


def _captures(file: File, binding: Binding) -> Iterator[Capture]:
    pending: list[Any] = []
    topics = (recording.FRAMES, recording.OBSERVATION, recording.SETTINGS)
    for topic, message, _ in file.bag.messages({t: recording.TYPES[t] for t in topics}):
        if topic == recording.FRAMES:
            images.check(message)
            pending.append(message)
            continue
        if topic == recording.OBSERVATION:
            observed = file.observed(message)
            frames = _frames(observed, pending, binding.profile, file.bag)
            yield Capture(binding, frames=frames, **observed.model_dump(exclude={"frames"}))
        pending = []


def _frames(
    observed: Observed, images: list[Any], profile: Profile, bag: Bag
) -> Mapping[str, list[Frame]]:
    """Sort one observation's images into views, and check that it fits the profile."""
    frames = {}
    for view, topic in profile.camera_topics.items():
        own = [image for image in images if image.header.frame_id == view]
        stamps = observed.frames.get(view)
        if not stamps or len(own) != len(stamps):
            raise InputError(f"{bag.path} lacks images of {view}; use its own robot profile")
        frames[view] = [Frame(topic, *pair) for pair in zip(stamps, own, strict=True)]
    if not set(profile.joint_names) <= observed.positions.keys():
        raise InputError(f"{bag.path} has other joints; use its own robot profile")
    if observed.start is None and any(arm.pose_origin == "start" for arm in profile.arms):
        raise InputError(
            f"{bag.path} does not say where its tasks began; use its own robot profile"
        )
    return frames
