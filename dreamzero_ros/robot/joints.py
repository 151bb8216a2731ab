"""Merging joint states: in any order, among other joints, over several messages and topics."""

import math
from typing import Any

from dreamzero_ros.robot.clocks import Clocks
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.stream import Stream
from dreamzero_ros.schema.time import nanoseconds, stamp_of

MAX_JOINTS_A_MESSAGE = 1024
_MAX_SAMPLES = 8192


class Joints:
    """The history of each of the profile's joints. Only `timeout` is in seconds."""

    def __init__(self, profile: Profile, clocks: Clocks, timeout: float) -> None:
        self._clocks = clocks
        self._timeout = nanoseconds(timeout)
        topics = " or ".join(profile.joint_state_topics)
        self.streams = {
            name: Stream[float](f"{name} on {topics}", self._timeout)
            for name in profile.joint_names
        }

    def add(self, topic: str, message: Any, now: int) -> list[tuple[str, int, float]]:
        """Take a JointState. Returns the name, stamp and position, perhaps NaN, of our joints."""
        names = message.name[:MAX_JOINTS_A_MESSAGE]
        positions = message.position
        ours = [(index, name) for index, name in enumerate(names) if name in self.streams]
        # A message may carry only velocities or efforts. It then says nothing about positions.
        if not len(positions):
            for _, name in ours:
                self.streams[name].note_empty("its messages have 0 positions; check its driver")
        if not ours or not len(positions):
            return []
        source = (topic, min(name for _, name in ours))  # Several publishers may share a topic.
        stamp = self._clocks.localize(source, topic, stamp_of(message.header.stamp), now)
        foreign = self._clocks.is_foreign(source)
        complete = len(positions) == len(message.name)
        readings = [
            (name, stamp, float(positions[i]) if complete else math.nan) for i, name in ours
        ]
        for name, _, position in readings:
            stream = self.streams[name]
            stream.name = f"{name} on {topic}"
            if not complete:
                stream.refuse(
                    f"{len(names)} names have {len(positions)} positions; fix the driver", now
                )
            elif not math.isfinite(position):
                stream.refuse(
                    f"its position is {position} (NaN or infinite); check the driver", now
                )
            else:
                stream.add(stamp, position, now, foreign)
                # In batches, because this runs for each joint at up to 1 kHz.
                if len(stream.stamps) % 256 == 255:
                    oldest = stream.stamps[-min(len(stream.stamps), _MAX_SAMPLES)]
                    stream.forget(max(stamp - 3 * self._timeout, oldest))
        return readings

    def latest(self, now: int) -> tuple[int, dict[str, float]] | None:
        """The newest stamp and positions, if all are fresh."""
        if not all(stream.is_fresh(now) for stream in self.streams.values()):
            return None
        stamp = min(stream.stamps[-1] for stream in self.streams.values())
        return stamp, self.at(stamp)

    def at(self, stamp: int) -> dict[str, float]:
        """Each joint's position in the reading that is nearest to `stamp`."""
        return {name: stream.values[stream.nearest(stamp)] for name, stream in self.streams.items()}
