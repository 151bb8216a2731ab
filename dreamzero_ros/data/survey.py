"""Statistics of a robot's cameras and joints, taken from their messages with nothing corrected."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.stream import Stream
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.time import SECOND, nanoseconds, stamp_of
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.colour import ColourCheck
from dreamzero_ros.sensing.health import CameraHealth
from dreamzero_ros.sensing.topics import INSTRUCTION, input_topics

_MAX_OTHER_JOINTS = 256
"""How many names of joints that are not in the profile are remembered."""


@dataclass
class Track:
    """What was seen of one camera topic, or of one joint. Times are in nanoseconds."""

    arrivals: list[int] = field(default_factory=list)
    stamps: list[int] = field(default_factory=list)
    refusal: str = ""
    """What was wrong with the last malformed message."""
    problem: str = ""
    """The first complaint that the camera was frozen or black, even if it has recovered."""
    size: tuple[int, int] | None = None
    """The width and height of the camera's first image."""
    colour: ColourCheck = field(default_factory=ColourCheck)
    raw_bytes: int = 0
    """The size of the camera's last image, or 0 if that was compressed."""
    lowest: float = math.inf
    """The joint's lowest position."""
    highest: float = -math.inf
    """The joint's highest position."""

    def add_arrival(self, stamp: int, now: int) -> None:
        self.arrivals.append(now)
        self.stamps.append(stamp)

    def add_image(self, message: Any, now: int = 0) -> None:
        """Note an image's size and colour. Raises `InputError` for one that is malformed."""
        images.check(message)
        if self.size is None:
            height, width, _ = images.decode(message).shape
            self.size = width, height
        self.colour.add(message, now)
        self.raw_bytes = 0 if hasattr(message, "format") else len(message.data)

    def add_position(self, position: float) -> None:
        self.lowest = min(self.lowest, position)
        self.highest = max(self.highest, position)

    def add_problem(self, problem: str) -> None:
        self.problem = self.problem or problem

    def refuse(self, why: str) -> None:
        self.refusal = why

    @property
    def rate(self) -> float:
        """The mean rate at which messages arrived, in Hz."""
        span = self.arrivals[-1] - self.arrivals[0]
        return (len(self.arrivals) - 1) * SECOND / span if span > 0 else 0.0

    @property
    def delay(self) -> float | None:
        """The median time from stamp to arrival in seconds, or None if all stamps are zero."""
        delays = np.subtract(self.arrivals, self.stamps)
        return float(np.median(delays)) / SECOND if any(self.stamps) else None

    def longest_gap(self, end: int) -> float:
        """Return the longest silence in seconds, including that from the last message to `end`."""
        return float(np.diff([*self.arrivals, end]).max()) / SECOND


class Survey:
    """A `Track` for each of a profile's cameras and joints that was heard, live or in a bag."""

    def __init__(self, profile: Profile, recorded: bool = False) -> None:
        """With `recorded` messages there is no hurry, so each check of an image is waited for."""
        self.recorded = recorded
        self._profile_joints = set(profile.joint_names)
        self._health = CameraHealth(profile)
        self._positions: dict[str, float] = {}
        self._poses = Stream[dict[str, float]]("poses", nanoseconds(profile.timeouts.sensing))
        """The recent values of `_positions`, by their time of arrival."""
        self.profile = profile
        self.end = 0
        """When the last message arrived."""
        self.cameras: dict[str, Track] = {}
        self.joints: dict[str, Track] = {}
        self.other_joints: dict[str, float] = {}
        """The first position of each joint that was heard and is not in the profile."""
        self.types: dict[str, str] = {}
        """The message type of every topic that exists, by its absolute name."""
        self.best_effort: set[str] = set()
        """The profile's topics that have a publisher with best-effort QoS."""
        self.urdf = ""
        """The robot's description, if one was published."""
        self.srdf = ""

    @classmethod
    def of(cls, bag: Bag, profile: Profile) -> "Survey":
        """Survey a whole bag. A topic of the wrong type is listed, and is not read."""
        survey = cls(profile, recorded=True)
        for name, kind in bag.topics.items():
            survey.add_topic(name, kind)
        sensors = {
            topic: kind
            for topic, kind in input_topics(profile, bag.kind).items()
            if topic != INSTRUCTION and bag.kind(topic) == kind
        }
        for topic, message, now in bag.messages(sensors):
            survey.add(topic, message, now)
        survey.add_urdf(bag.first_text(profile.description_topic))
        survey.srdf = bag.first_text(f"{profile.description_topic}_semantic")
        return survey

    def add_topic(self, name: str, kind: str) -> None:
        """Note that a topic with this absolute name and message type exists."""
        self.types[name] = kind

    def add_urdf(self, urdf: str) -> None:
        self.urdf = urdf

    def add_best_effort(self, topic: str) -> None:
        """Note that one of the profile's topics has a publisher with best-effort QoS."""
        self.best_effort.add(topic)

    def add(self, topic: str, message: Any, now: int) -> None:
        """Take an Image, CompressedImage or JointState, under the profile's name for its topic."""
        self.end = max(self.end, now)
        if hasattr(message, "position"):
            tracks = self._add_joints(message)
            self._poses.add(now, dict(self._positions), now)
            self._poses.forget(now - self._poses.timeout)
        else:
            tracks = [self._add_image(topic, message, now)]
        for track in tracks:
            track.add_arrival(stamp_of(message.header.stamp), now)

    def _add_image(self, topic: str, message: Any, now: int) -> Track:
        track = self.cameras.setdefault(topic, Track(colour=ColourCheck(not self.recorded)))
        try:
            track.add_image(message, now)
            positions = self._positions_when_taken(message, now)
            self._health.add(topic, message, positions, now, self.recorded)
            track.add_problem(self._health.problems.get(topic, ""))
        except InputError as error:
            track.refuse(str(error))
        return track

    def _positions_when_taken(self, image: Any, now: int) -> dict[str, float]:
        """Return the pose at an image's stamp, or the newest pose if that stamp is of no use."""
        stamp = stamp_of(image.header.stamp)
        usable = self.profile.stamps != "arrival" and now - stamp <= self._poses.timeout
        if not (usable and self._poses.stamps):
            return self._positions
        return self._poses.values[self._poses.nearest(stamp)]

    def _add_joints(self, message: Any) -> list[Track]:
        """Return the tracks of the profile's joints that the message names."""
        if not len(message.position):  # It has only velocities or efforts.
            return []
        tracks = []
        complete = len(message.position) == len(message.name)
        for index, name in enumerate(message.name):
            position = float(message.position[index]) if complete else math.nan
            if name in self._profile_joints:
                track = self.joints.setdefault(name, Track())
                tracks.append(track)
                if math.isfinite(position):
                    self._positions[name] = position
                    track.add_position(position)
                else:
                    track.refuse("a position is missing or not finite; check the driver")
            elif len(self.other_joints) < _MAX_OTHER_JOINTS:
                self.other_joints.setdefault(name, position)
        return tracks
