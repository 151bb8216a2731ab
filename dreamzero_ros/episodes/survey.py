"""What a robot's topics carry, as it comes and with nothing corrected."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dreamzero_ros.episodes.bag import Bag
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.health import CameraHealth
from dreamzero_ros.sensing.topics import INSTRUCTION, input_topics

_MAX_OTHER_JOINTS = 256


@dataclass
class Track:
    """One camera topic, or one joint."""

    arrivals: list[int] = field(default_factory=list)
    stamps: list[int] = field(default_factory=list)
    refusal: str = ""
    ailment: str = ""
    """Of a camera that was frozen or black at some time."""
    size: tuple[int, int] | None = None
    """Width and height."""
    raw_bytes: int = 0
    lowest: float = math.inf
    highest: float = -math.inf

    @property
    def rate(self) -> float:
        span = self.arrivals[-1] - self.arrivals[0]
        return (len(self.arrivals) - 1) * SECOND / span if span > 0 else 0.0

    @property
    def delay(self) -> float | None:
        """Median seconds from stamp to arrival. None for zero stamps."""
        delays = np.subtract(self.arrivals, self.stamps)
        return float(np.median(delays)) / SECOND if any(self.stamps) else None

    def longest_gap(self, end: int) -> float:
        return float(np.diff([*self.arrivals, end]).max()) / SECOND


class Survey:
    def __init__(self, profile: Profile, recorded: bool = False) -> None:
        """Messages that were `recorded` can wait for their pictures to be decoded."""
        self._recorded = recorded
        self.profile = profile
        self.end = 0
        self._ours = set(profile.joint_names)
        self.cameras: dict[str, Track] = {}
        self._health = CameraHealth(profile)
        self._positions: dict[str, float] = {}
        self.joints: dict[str, Track] = {}
        self.other_joints: set[str] = set()
        self.types: dict[str, str] = {}
        """Of all topics that there are, by their full names."""
        self.best_effort: set[str] = set()

    @classmethod
    def of(cls, bag: Bag, profile: Profile) -> "Survey":
        survey, wanted = cls(profile, recorded=True), input_topics(profile)
        survey.types = bag.topics
        del wanted[INSTRUCTION]
        for topic, message, now in bag.messages(
            {t: k for t, k in wanted.items() if bag.kind(t) == k}
        ):
            survey.add(topic, message, now)
        return survey

    def add(self, topic: str, message: Any, now: int) -> None:
        self.end = max(self.end, now)
        if hasattr(message, "position"):
            tracks = self._add_joints(message)
        else:
            tracks = [self._add_picture(topic, message, now)]
        for track in tracks:
            track.arrivals.append(now)
            track.stamps.append(stamp_of(message.header.stamp))

    def _add_picture(self, topic: str, message: Any, now: int) -> Track:
        track = self.cameras.setdefault(topic, Track())
        try:
            images.check(message)
            track.size = track.size or images.decode(message).shape[1::-1]
            track.raw_bytes = 0 if hasattr(message, "format") else len(message.data)
            self._health.add(topic, message, self._positions, now, self._recorded)
            track.ailment = track.ailment or self._health.problems.get(topic, "")
        except InputError as error:
            track.refusal = str(error)
        return track

    def _add_joints(self, message: Any) -> list[Track]:
        if not len(message.position):  # It has only velocities or efforts.
            return []
        tracks, complete = [], len(message.position) == len(message.name)
        for index, name in enumerate(message.name):
            if name in self._ours:
                tracks.append(track := self.joints.setdefault(name, Track()))
                if complete and math.isfinite(position := float(message.position[index])):
                    self._positions[name] = position
                    track.lowest = min(track.lowest, position)
                    track.highest = max(track.highest, position)
                else:
                    track.refusal = "a position is missing or not finite; check the driver"
            elif len(self.other_joints) < _MAX_OTHER_JOINTS:
                self.other_joints.add(name)
        return tracks
