"""The history of all cameras and joints, on one clock."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dreamzero_ros.robot.clocks import Clocks
from dreamzero_ros.robot.joints import Joints
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.stream import Stream
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.time import nanoseconds, stamp_of
from dreamzero_ros.sensing import images

MAX_FRAMES_KEPT, MAX_BYTES_KEPT = 64, 128 << 20
"""For each camera. Beyond either, the history is thinned evenly."""


class Frame(NamedTuple):
    topic: str
    stamp: int
    message: Any


class Inputs:
    def __init__(self, profile: Profile, notify: Callable[[str], None]) -> None:
        self.timeout = nanoseconds(profile.timeouts.sensing)
        self._clocks = Clocks(profile.stamps == "arrival", notify)
        self.joints = Joints(profile, self._clocks, profile.timeouts.sensing)
        self.cameras = {
            topic: Stream[Frame](topic, self.timeout) for topic in profile.camera_topics.values()
        }
        self.streams: list[Stream[Any]] = [*self.joints.streams.values(), *self.cameras.values()]

    def clear(self) -> None:
        self._clocks.reset()
        for stream in self.streams:
            stream.clear()

    def wants(self, topic: str, now: int) -> bool:
        """Of a camera's raw and compressed topics, the first to speak is used while it lasts."""
        camera = self.cameras[topic.removesuffix("/compressed")]
        return camera.name == topic or not camera.is_fresh(now)

    def add_image(self, topic: str, message: Any, now: int, wanted: Sequence[int]) -> None:
        """The frames nearest to the times in `wanted` survive thinning."""
        if not self.wants(topic, now):
            return
        camera = self.cameras[topic.removesuffix("/compressed")]
        camera.name = topic
        try:
            images.check(message)
        except InputError as error:
            camera.refuse(str(error), now)
            return
        stamp = self._clocks.localize(topic, topic, stamp_of(message.header.stamp), now)
        camera.add(stamp, Frame(topic, stamp, message), now, self._clocks.is_foreign(topic))
        room = min(MAX_FRAMES_KEPT, MAX_BYTES_KEPT // len(message.data))
        while len(camera.stamps) > room and camera.thin(wanted):
            pass

    def are_fresh(self, now: int) -> bool:
        return all(stream.is_fresh(now) for stream in self.streams)

    def problems(self, now: int) -> list[str]:
        """Why inputs are not fresh. Those with the same cause are named together."""
        causes: dict[str, list[str]] = {}
        for stream in self.streams:
            if not stream.is_fresh(now):
                causes.setdefault(stream.cause(), []).append(stream.name)
        return [f"{listing(names, 20)}: {cause}" for cause, names in causes.items()]

    def refusals(self, now: int) -> list[str]:
        """Bad messages that were dropped lately from inputs that are otherwise fresh."""
        fresh = (stream for stream in self.streams if stream.is_fresh(now))
        return [
            f"{s.name}: {s.dropped}"
            for s in fresh
            if s.dropped and now - s.dropped_at < self.timeout
        ]

    def first_common(self) -> int:
        """The first time at which every input was present."""
        return max(stream.stamps[0] for stream in self.streams)

    def last_common(self) -> int:
        """The last time that every input has reached."""
        return min(stream.stamps[-1] for stream in self.streams)

    def have_reached(self, moment: int) -> bool:
        passed = any(stream.stamps[-1] >= moment for stream in self.streams)
        return passed and all(stream.has_reached(moment) for stream in self.streams)

    def state_stamp(self, moment: int) -> int:
        """When the first joint was measured nearest to `moment`."""
        lead = self.streams[0]
        return lead.stamps[lead.nearest(moment)]

    def frames(self, topic: str, times: Sequence[int]) -> list[Frame]:
        camera = self.cameras[topic]
        return [camera.values[camera.nearest(time)] for time in times]
