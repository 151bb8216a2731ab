"""The one form into which every format is read. Times are seconds since its start."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dreamzero_ros.data.chunks import RecordedChunk, chunk_name
from dreamzero_ros.data.stats import Finding, Inputs
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.errors import InputError, ProfileError, listing
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.schema.trial import TrialNotice

AFTER_RELEASE = 1.0
"""The seconds after a take-over in which the arm still brakes, and a gripper ends its stroke."""


class ReadOptions(NamedTuple):
    """For which robot a source is read, and what is wanted of it."""

    profile: Profile
    binding: Binding | None = None
    """The profile with its checkpoint, if a model is to be run."""
    instruction: str | None = None
    """In place of the source's own."""
    commands: Sequence[str] | None = None
    """The topics of the commands, which are none for the usual one. With None, none are read."""
    decode_all: bool = False
    """Whether every image is decoded, so that the cameras hold none that is corrupt."""
    urdf: str = ""
    """In place of the source's own."""


class Camera(NamedTuple):
    """One view's images, of which none is held in memory."""

    times: np.ndarray
    image: Callable[[int], np.ndarray]
    """Gives one by its index, as uint8 RGB and turned as the model sees it. Going back is slow."""


class Mark(NamedTuple):
    """Something that happened, with the kind and the code of its `Event` if it had one."""

    time: float
    kind: str
    text: str
    code: str = ""
    subjects: tuple[str, ...] = ()


class Wait(NamedTuple):
    """A time for which the arm made no headway, and what it waited for."""

    start: float
    end: float
    label: str


class Takeover(NamedTuple):
    """The time for which an operator held the pedal."""

    start: float
    end: float
    following: tuple[float, ...] = ()
    """When the arm began to follow: after the policy's braking, and after each interruption."""


@dataclass
class Trial:
    """The time for which the robot had one instruction, whoever gave it."""

    instruction: str
    start: float
    end: float
    """Infinite for the last one of a bag, which nothing ended."""
    aftermath: float = 0.0
    """For how long after the end the images show what came of it, and not yet the next thing."""
    chunks: list[RecordedChunk] = field(default_factory=list)
    settings: Mapping[str, object] = field(default_factory=dict)
    """The changeable parameters that were not at their defaults."""
    notice: TrialNotice | None = None
    """The last that `dreamzero trials` said about it."""
    cut: str = ""
    """Why a part of it is missing, if one is."""
    takeovers: list[Takeover] = field(default_factory=list)
    """One outside of any task is a trial of its own, with no instruction."""
    ids: tuple[int, int] | None = None
    """Those of its first episode, which is drawn at random, and of its instruction."""

    @property
    def verdict(self) -> str:
        """An attempt of `dreamzero trials` is void until it is judged. Any other task has ""."""
        return (self.notice.verdict or "void") if self.notice else ""

    @property
    def variant(self) -> str:
        return self.notice.variant if self.notice else ""


@dataclass
class Episode:
    """What a robot saw, did and was told on one time line, in its own names and units."""

    name: str
    options: ReadOptions
    origin: int
    """The stamp at which it starts, in nanoseconds."""
    longest_gap: float
    """Nothing is known between two samples of a joint that are further apart than this."""
    measured: Mapping[str, np.ndarray]
    """Each joint's series."""
    commanded: Mapping[str, np.ndarray]
    """The series of each joint, or other column of a chunk, whose commands are known."""
    cameras: Mapping[str, Camera]
    trials: Sequence[Trial]
    findings: Sequence[Finding]
    remarks: Sequence[str]
    """What had to be assumed or left out, for the user."""
    urdf: str = ""
    inputs: Inputs = field(default_factory=Inputs)
    """How the drivers' messages came, if those were recorded."""

    # Only a recording of the policy has the rest.
    file_starts: Mapping[str, float] = field(default_factory=dict)
    setpoints: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What the motion node sent to each joint and gripper."""
    marks: Sequence[Mark] = ()
    waits: Sequence[Wait] = ()
    troubles: Sequence[Mark] = ()
    """Why the recording has gaps, or ended early."""
    chunks: Mapping[str, RecordedChunk] = field(default_factory=dict)
    """By their `chunk_name`."""
    armed_episodes: Collection[int] = ()
    """The values of `episode_id` under which the policy drove the robot."""

    def __post_init__(self) -> None:
        self.urdf = self.options.urdf or self.urdf

    @property
    def profile(self) -> Profile:
        return self.options.profile

    def described(self, binding: Binding) -> Binding:
        """The binding with this robot's kinematics, if its poses need them."""
        try:
            return binding.described(self.urdf)
        except ProfileError as error:
            raise InputError(f"{self.name}: {error}") from error

    @property
    def is_recording(self) -> bool:
        return bool(self.file_starts)

    @property
    def warnings(self) -> list[str]:
        """The remarks and the findings, as every command shows them."""
        subjects: dict[str, list[str]] = {}
        for finding in self.findings:
            things = "positions" if finding.subject in self.profile.joint_names else "images"
            lost = f"{finding.count} {things} are left out: " if finding.count else ""
            text = f"{lost}{finding.text} (first {self._place(finding.time)})"
            subjects.setdefault(text, []).append(finding.subject)
        found = (f"{listing(names)}: {text}" for text, names in subjects.items())
        firsts = {trouble.text: trouble for trouble in reversed(self.troubles)}.values()
        troubles = (f"the recording is cut: {t.text} (first {self._place(t.time)})" for t in firsts)
        return [*self.remarks, *troubles, *found]

    def _place(self, time: float) -> str:
        name, seconds = self.locate(time)
        return f"at {seconds:.1f} s" + (f" of {name}" if name != self.name else "")

    def locate(self, time: float) -> tuple[str, float]:
        """The file or the source that holds a time, and the seconds since that began."""
        begun = ((name, time - start) for name, start in reversed(list(self.file_starts.items())))
        return next((place for place in begun if place[1] >= 0), (self.name, time))

    def time_of(self, chunk: JointChunk) -> float:
        """When the state was read from which a replayed chunk starts."""
        recorded = self.chunks.get(chunk_name(chunk))
        return recorded.observed if recorded else (chunk.stamp - self.origin) / SECOND

    def row_times(self, chunk: JointChunk) -> np.ndarray:
        """The time of each row of a replayed chunk.

        If the policy drove the robot, that is when the arm reached the row, or NaN if it never did.
        """
        rows = np.arange(len(chunk.absolute))
        recorded = self.chunks.get(chunk_name(chunk))
        if recorded and chunk.episode_id in self.armed_episodes:
            return np.where(np.isin(rows, recorded.reached_rows()), recorded.times_of(rows), np.nan)
        return self.time_of(chunk) + rows * chunk.step_period
