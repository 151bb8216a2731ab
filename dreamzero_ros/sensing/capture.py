"""The messages that sensing chose for one call of the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import Chunk, Observation
from dreamzero_ros.schema.parameters import Value
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.sensing.decoding import FrameDecoder, Frames


@dataclass(frozen=True, eq=False)
class Capture:
    """The frames, joint positions and instruction for one call of the model, not yet decoded.

    It shares nothing that changes with the `Observer`, so another thread may decode it.
    """

    binding: Binding
    moment: int
    """The time that is observed, in nanoseconds. With a head start, the frames end before it."""
    stamp: int
    """The stamp of the joint state that is nearest to `moment`."""
    episode_id: int
    sequence: int
    """How many chunks this episode has had before."""
    instruction_id: int
    instruction: str
    restart: bool
    """Whether the model must forget the calls before this one."""
    positions: Mapping[str, float]
    """Each joint's position at `moment`, in the robot's units."""
    frames: Frames
    start: Mapping[str, float] | None = None
    """The positions at the task's start, if a pose counts from there."""
    requested: int = 0
    """When the motion node asked for it, or 0 if none did."""
    settings: Mapping[str, Value] | None = None
    """For a call from a recording, the changeable parameters that were not at their defaults."""
    notices: set[str] = field(default_factory=set)
    """Remarks for the user, such as that an image was cropped. `observation` adds them."""

    @property
    def image_stamp(self) -> int:
        """The stamp of the newest frame, of the view in which that is oldest."""
        return min(part[-1].stamp for part in self.frames.values())

    def observation(self, decoder: FrameDecoder | None = None) -> Observation:
        """Decode the frames, reusing the images that `decoder` holds.

        Raises `FrameError` for a frame that is corrupt.
        """
        decoder = decoder or FrameDecoder(self.binding.embodiment)
        videos = decoder.videos(self.frames)
        self.notices.update(decoder.notices)
        state = self.binding.state(self.positions, self.start)
        return Observation(videos, state, self.instruction)

    def answer(self, chunk: Chunk, inference_time: float) -> JointChunk:
        """Convert the model's chunk for this capture to the robot's joints and units."""
        binding = self.binding
        rows, poses, shortfall = binding.solve(
            chunk.absolute, self.positions, self.start or self.positions
        )
        return JointChunk(
            stamp=self.stamp,
            episode_id=self.episode_id,
            sequence=self.sequence,
            instruction_id=self.instruction_id,
            instruction=self.instruction,
            joint_names=tuple(rows),
            step_period=1 / binding.profile.control_rate,
            anchor=np.array([self.positions.get(name, 0.0) for name in rows]),
            absolute=np.column_stack(list(rows.values())),
            hardware_allowed=binding.embodiment.hardware_allowed,
            restarted=chunk.restarted,
            inference_time=inference_time,
            outside_training=binding.joints_of(chunk.outside_training),
            poses=poses,
            shortfall=shortfall,
        )
