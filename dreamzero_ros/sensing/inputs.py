"""The history of all cameras and joints, on one clock."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dreamzero_ros.robot.clocks import Clocks
from dreamzero_ros.robot.joints import Joints
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.stream import Stream
from dreamzero_ros.schema.errors import InputError, listing
from dreamzero_ros.schema.time import nanoseconds, stamp_of
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.colour import ColourCheck, why_grey
from dreamzero_ros.utils.images import Orientation

MAX_FRAMES_KEPT = 64
"""The most messages that one camera's history holds. A longer history is thinned evenly."""
MAX_BYTES_KEPT = 128 << 20
"""The most bytes that one camera's history holds. A larger history is thinned evenly."""


class Frame(NamedTuple):
    """One camera's undecoded Image or CompressedImage, with its stamp on our clock."""

    topic: str
    stamp: int
    message: Any
    orientation: Orientation = Orientation()


class Inputs:
    """The recent messages of every camera and joint in a profile, and whether they are fresh."""

    def __init__(self, profile: Profile, notify: Callable[[str], None], live: bool = False) -> None:
        """With `live`, storing an image never waits for the check of an earlier one."""
        self.timeout = nanoseconds(profile.timeouts.sensing)
        self._colours = {
            name: ColourCheck(live)
            for view, topic in profile.camera_topics.items()
            for name in (topic, f"{topic}/compressed")
            if not profile.is_grey(view)
        }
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

    def camera(self, topic: str) -> Stream[Frame]:
        """Return the history of the camera that has this raw or compressed topic."""
        return self.cameras[topic.removesuffix("/compressed")]

    def wants(self, topic: str, now: int) -> bool:
        """Whether messages on this camera topic are used.

        A camera has a raw and a compressed topic. The first to deliver a usable image is used
        while it is fresh.
        """
        camera = self.camera(topic)
        return camera.name == topic or not camera.is_fresh(now)

    def add_image(self, topic: str, message: Any, now: int, wanted: Sequence[int]) -> None:
        """Check and store an image. Thinning spares the frames nearest to the `wanted` times."""
        if not self.wants(topic, now):
            return
        camera = self.camera(topic)
        camera.name = topic
        try:
            images.check(message)
        except InputError as error:
            camera.refuse(str(error), now)
            return
        if colour := self._colours.get(topic):
            colour.add(message, now)
            if colour.grey:
                camera.clear()  # Its newest frames are grey too.
                camera.refuse(why_grey(topic), now)
                return
        stamp = self._clocks.localize(topic, topic, stamp_of(message.header.stamp), now)
        camera.add(stamp, Frame(topic, stamp, message), now, self._clocks.is_foreign(topic))
        room = min(MAX_FRAMES_KEPT, MAX_BYTES_KEPT // len(message.data))
        while len(camera.stamps) > room and camera.thin(wanted):
            pass

    def are_fresh(self, now: int) -> bool:
        return all(stream.is_fresh(now) for stream in self.streams)

    def problems(self, now: int) -> list[str]:
        """Say why inputs are not fresh. Those with the same cause are named together."""
        causes: dict[str, list[str]] = {}
        for stream in self.streams:
            if not stream.is_fresh(now):
                causes.setdefault(stream.cause(), []).append(stream.name)
        return [f"{listing(names, 20)}: {cause}" for cause, names in causes.items()]

    def refusals(self, now: int) -> list[str]:
        """Describe the bad messages that were dropped lately from inputs that are still fresh."""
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
        """The last time that every input has reached, or 0 while any of them is missing."""
        if not all(stream.stamps for stream in self.streams):
            return 0
        return min(stream.stamps[-1] for stream in self.streams)

    def have_reached(self, moment: int) -> bool:
        """Whether `moment` has passed, and no input is about to bring a message nearer to it."""
        passed = any(stream.stamps[-1] >= moment for stream in self.streams)
        return passed and all(stream.has_reached(moment) for stream in self.streams)

    def state_stamp(self, moment: int) -> int:
        """The stamp of the first joint's measurement that is nearest to `moment`."""
        joint = self.streams[0]
        return joint.stamps[joint.nearest(moment)]

    def frames(self, topic: str, times: Sequence[int], orientation: Orientation) -> list[Frame]:
        """Return the camera's nearest frame to each of the `times`, to be seen in `orientation`."""
        camera = self.cameras[topic]
        nearest = (camera.values[camera.nearest(time)] for time in times)
        return [frame._replace(orientation=orientation) for frame in nearest]
