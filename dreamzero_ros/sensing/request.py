"""One call of the model: the chosen messages, not yet decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import InputError, Observation
from dreamzero_ros.schema.chunk import Targets
from dreamzero_ros.schema.pictures import fit, same_aspect
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.inputs import Frame


class FrameError(InputError):
    def __init__(self, frame: Frame, cause: InputError) -> None:
        super().__init__(f"{frame.topic}: {cause}")
        self.frame = frame


@dataclass(frozen=True, eq=False)
class Request:
    """It shares nothing that changes, so another thread may work on it."""

    binding: Binding
    moment: int
    stamp: int
    """Of the joint state nearest to the moment."""
    episode_id: int
    sequence: int
    instruction_id: int
    instruction: str
    restart: bool
    """Whether the model must forget the calls before this one."""
    positions: Mapping[str, float]
    frames: Mapping[str, Sequence[Frame]]
    """For each view that is not black."""
    notices: set[str] = field(default_factory=set)
    """What decoding found worth telling the user."""

    def observation(self) -> Observation:
        """Decode the frames. Raises `FrameError` for one that is corrupt."""
        count, videos = len(next(iter(self.frames.values()))), {}
        for view, (width, height) in self.binding.embodiment.resolutions.items():
            videos[view] = np.zeros((count, height, width, 3), np.uint8)
            for index, frame in enumerate(self.frames.get(view, ())):
                videos[view][index] = self._picture(frame, (width, height))
        return Observation(videos, self.binding.state(self.positions), self.instruction)

    def answer(self, chunk: Targets, inference_time: float) -> JointChunk:
        binding = self.binding
        return JointChunk(
            stamp=self.stamp,
            episode_id=self.episode_id,
            sequence=self.sequence,
            instruction_id=self.instruction_id,
            instruction=self.instruction,
            joint_names=binding.columns,
            step_period=1 / binding.profile.control_rate,
            anchor=np.array([self.positions.get(name, 0.0) for name in binding.columns]),
            absolute=binding.to_robot(chunk.absolute),
            hardware_allowed=binding.embodiment.hardware_allowed,
            restarted=chunk.restarted,
            inference_time=inference_time,
            outside_training=binding.joints_of(chunk.outside_training),
        )

    def _picture(self, frame: Frame, size: tuple[int, int]) -> np.ndarray:
        try:
            picture = images.decode(frame.message)
        except InputError as error:
            raise FrameError(frame, error) from error
        if not same_aspect(picture.shape[1::-1], size):
            self.notices.add(
                f"{frame.topic} is {picture.shape[1]}×{picture.shape[0]}, another aspect ratio "
                f"than the {size[0]}×{size[1]} of training, so it is cropped to its centre"
            )
        return fit(picture, size)
