"""What the robot really did, at the times that a chunk's rows were meant for."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from dreamzero_ros.episodes import recording
from dreamzero_ros.episodes.bag import Bag
from dreamzero_ros.robot.clocks import Clocks, TimeJump
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.reports import JointChunk, MotionState
from dreamzero_ros.schema.time import SECOND, stamp_of

COMMANDS = "joint_commands"


class Truth:
    """A bag's joint positions over time. Times are seconds from the start of the bag."""

    def __init__(self, bag: Bag, profile: Profile, commands: str | None) -> None:
        if commands and not bag.has(commands):
            raise InputError(f"{bag.path} has no topic {commands}; correct --commands")
        self._origin = bag.span[0]
        self._longest_gap = profile.timeouts.sensing
        self.recorded = bag.has(recording.SETTINGS)
        topics = [recording.JOINTS] if self.recorded else profile.joint_state_topics
        commanded = self._read(bag, profile, [commands or COMMANDS])
        self.commanded = set(commanded)
        self.series = self._read(bag, profile, topics) | commanded
        """For each joint, times and positions: the commands if there are any."""
        self._rows = defaultdict[tuple[int, int], list[tuple[float, float]]](list)
        kinds = {recording.MOTION_STATUS: "dreamzero_ros/msg/MotionStatus"} if self.recorded else {}
        self._armed_episodes = set[int]()
        for _, status, _ in bag.messages(kinds):
            if status.state in (MotionState.HOLDING, MotionState.MOVING):
                self._armed_episodes.add(status.episode_id)
            if status.state == MotionState.MOVING:
                rows = self._rows[status.episode_id, status.sequence]
                if not rows or status.row > rows[-1][0]:
                    rows.append((status.row, self.seconds(stamp_of(status.header.stamp))))

    def seconds(self, stamp: int) -> float:
        return (stamp - self._origin) / SECOND

    def row_times(self, chunk: JointChunk) -> np.ndarray:
        """The time of each row of a chunk.

        If the robot was armed, that is when the arm reached the row, and NaN if it never did.
        """
        rows = np.arange(len(chunk.absolute))
        if reached := self._rows.get((chunk.episode_id, chunk.sequence)):
            known, times = np.transpose(reached)
            return np.interp(rows, known, times, left=np.nan, right=np.nan)
        if chunk.episode_id in self._armed_episodes:
            return np.full(len(rows), np.nan)
        return self.seconds(chunk.stamp) + rows * chunk.step_period

    def at(self, joint: str, times: np.ndarray) -> np.ndarray:
        """A joint's positions at these times. They are NaN beyond the bag and in its gaps."""
        if joint not in self.series:
            return np.full(len(times), np.nan)
        known, positions = self.series[joint]
        after = np.searchsorted(known, times).clip(1, len(known) - 1)
        values = np.interp(times, known, positions, left=np.nan, right=np.nan)
        return np.where(known[after] - known[after - 1] > self._longest_gap, np.nan, values)

    def _read(self, bag: Bag, profile: Profile, topics: Iterable[str]) -> dict[str, np.ndarray]:
        clocks = Clocks(profile.stamps == "arrival" and not self.recorded, lambda _: None)
        samples = defaultdict[str, dict[float, float]](dict)
        ours = set(profile.joint_names)
        for topic, message, now in bag.messages(
            dict.fromkeys(topics, "sensor_msgs/msg/JointState")
        ):
            source = (topic, *message.name), topic, stamp_of(message.header.stamp), now
            try:
                stamp = clocks.localize(*source)
            except TimeJump:
                clocks.reset()
                stamp = clocks.localize(*source)
            for name, position in zip(message.name, message.position, strict=False):
                if name in ours and np.isfinite(position):
                    samples[name][self.seconds(stamp)] = float(position)
        return {name: np.transpose(sorted(series.items())) for name, series in samples.items()}
