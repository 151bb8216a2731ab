"""The one place for the checks of clocks, joints and images. Its rules are the nodes' own."""

import math
from typing import Any

import numpy as np

from dreamzero_ros.data.disputes import disputed
from dreamzero_ros.data.stats import Code, Finding, Inputs, InputStats
from dreamzero_ros.robot.clocks import Clocks, TimeJump
from dreamzero_ros.robot.joints import Joints
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.colour import ColourCheck, why_grey
from dreamzero_ros.sensing.health import CameraHealth

_LEFT_OUT = ("bad_position", "bad_image", "old_stamp")


class Checks:
    """Takes a robot's messages in order, keeps the sound samples, and reports on the others."""

    def __init__(
        self, profile: Profile, origin: int, live: bool = False, decode_all: bool = False
    ) -> None:
        """Samples are timed in seconds since `origin`. If `live`, no decoding is waited for."""
        self.inputs = Inputs()
        self.shift = 0
        """What brought the newest joint state's stamp onto the robot's clock."""
        self._profile = profile
        self._origin = origin
        self._live = live
        self._decode_all = decode_all
        self._clocks = Clocks(profile.stamps == "arrival", lambda _: None)
        already_localized = Clocks(True, lambda _: None)
        self._joints = Joints(profile, already_localized, profile.timeouts.sensing)
        self._health = CameraHealth(profile)
        self._twins = {view: (t, f"{t}/compressed") for view, t in profile.camera_topics.items()}
        self._views = {topic: view for view, twins in self._twins.items() for topic in twins}

    def add(self, topic: str, message: Any, now: int, arrival: int | None = None) -> None:
        """Take an Image, CompressedImage or JointState, under the profile's name for its topic.

        `now` is on the robot's clock. It is also the `arrival`, unless that was timed on another.
        """
        heard = self._stats_of(topic, message)
        for stats in heard.values():
            self.inputs.end = max(self.inputs.end, arrival or now)
            stats.arrivals.append(arrival or now)
            stats.stamps.append(stamp_of(message.header.stamp))
        if not heard:
            return
        time = self.localize(topic, message, now)
        for stats in heard.values():
            stats.ages.append((now - time) / SECOND)
        if not hasattr(message, "position"):
            self._add_image(topic, message, time, now)
            return
        self.shift = time - stamp_of(message.header.stamp)
        for name, _, position in self._joints.add(topic, message, time):
            self.add_position(name, self.seconds(time), position)

    def add_position(self, joint: str, seconds: float, position: float) -> None:
        stats = self.inputs.joints.setdefault(joint, InputStats())
        if math.isfinite(position):
            stats.samples.add(seconds, position)
        else:
            text = "a position is missing or not finite; check the driver"
            _report(stats, "bad_position", joint, text, seconds)

    def finish(self) -> None:
        """Leave out the positions on which two publishers disagree. Call it at the end."""
        for name, stats in self.inputs.joints.items():
            doubts = disputed(stats.samples, name, self._profile)
            if doubts.any():
                text = (
                    "it leaps there and back, as when two publishers disagree; stop one of them, "
                    "such as a joint_state_publisher"
                )
                first = stats.samples.times[doubts.argmax()]
                finding = Finding("two_sources", name, text, first, int(doubts.sum()))
                stats.problems[finding.code] = finding
                stats.samples.keep(~doubts)

    def localize(self, topic: str, message: Any, now: int) -> int:
        """When a message that arrives `now` was measured. After a jump, the clocks start over."""
        stamp = stamp_of(message.header.stamp)
        publisher = (topic, *getattr(message, "name", ()))
        try:
            return self._clocks.localize(publisher, topic, stamp, now)
        except TimeJump as jump:
            for name, stats in (self.inputs.cameras | self.inputs.joints).items():
                if name in publisher:
                    _report(stats, "clock_jump", name, str(jump), self.seconds(now))
            self._clocks.reset()
            return self._clocks.localize(publisher, topic, stamp, now)

    def seconds(self, time: int) -> float:
        return (time - self._origin) / SECOND

    def measured(self) -> dict[str, np.ndarray]:
        """The series of each joint that had a sound position."""
        joints = self.inputs.joints.items()
        return {name: s.samples.series() for name, s in joints if s.samples.times}

    def used_topics(self) -> dict[str, str]:
        """For each view that was heard, its raw topic, unless only the other is of use."""
        cameras = self.inputs.cameras
        return {
            view: min(heard, key=lambda t: (not cameras[t].size, cameras[t].colour.was_grey))
            for view, twins in self._twins.items()
            if (heard := [topic for topic in twins if topic in cameras])
        }

    def findings(self) -> list[Finding]:
        """Those about the inputs that are used."""
        cameras = [self.inputs.cameras[topic] for topic in self.used_topics().values()]
        return [f for s in (*cameras, *self.inputs.joints.values()) for f in s.problems.values()]

    def _stats_of(self, topic: str, message: Any) -> dict[str, InputStats]:
        """Those of the camera, or of the profile's joints whose positions a message gives."""
        if not hasattr(message, "position"):
            known, names = self.inputs.cameras, [topic]
        else:
            known = self.inputs.joints
            names = [n for n in message.name if n in self._joints.streams and len(message.position)]
        for name in names:
            if name not in known:
                known[name] = InputStats(colour=ColourCheck(self._live))
        return {name: known[name] for name in names}

    def _add_image(self, topic: str, message: Any, time: int, now: int) -> None:
        stats = self.inputs.cameras[topic]
        seconds = self.seconds(time)
        try:
            images.check(message)
            if self._decode_all or not stats.size:
                height, width, _ = images.decode(message).shape
                stats.size = stats.size or (width, height)
        except InputError as error:
            _report(stats, "bad_image", topic, str(error), seconds)
            return
        stats.raw_bytes = 0 if hasattr(message, "format") else len(message.data)
        if stats.samples.times and seconds <= stats.samples.times[-1]:
            _report(stats, "old_stamp", topic, "its stamp does not advance", seconds)
        else:
            stats.samples.add(seconds, len(stats.arrivals) - 1)
        stats.colour.add(message, now)
        if stats.colour.was_grey and not self._profile.is_grey(self._views[topic]):
            _report(stats, "grey", topic, why_grey(topic), seconds)
        else:
            stats.problems.pop("grey", None)  # A camera may be grey for a moment as it starts.
        positions = self._joints.at(time) if self._joints.latest(time) else {}
        self._health.add(topic, message, positions, now, wait=not self._live)
        if problem := self._health.problems.get(topic):
            _report(stats, "frozen_or_black", topic, problem, self.seconds(now))


def _report(stats: InputStats, code: Code, subject: str, text: str, seconds: float) -> None:
    finding = stats.problems.setdefault(code, Finding(code, subject, text, seconds))
    finding.count += code in _LEFT_OUT
