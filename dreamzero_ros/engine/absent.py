"""What takes the model's place while an operator demonstrates."""

from collections.abc import Callable, Sequence

from dreamzero_ros.engine import Engine
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import Chunk, DreamZeroError, Embodiment, Observation, TrainingData
from dreamzero_ros.schema.options import SamplingOptions
from dreamzero_ros.schema.runtime import PlanSummary

_HORIZON = 24


class NoModel(Engine):
    """It needs neither torch nor a checkpoint, and describes the robot by its profile alone."""

    source = fingerprint = "no model"
    plan = PlanSummary(source, exact=True)

    def __init__(self, profile: Profile) -> None:
        self.embodiment = Embodiment(
            tag=profile.embodiment or "",
            views=tuple(profile.cameras),
            resolutions={},
            state_keys={key: len(values) for key, values in profile.keys.items()},
            action_keys={key: len(values) for key, values in profile.action_keys.items()},
            relative_keys=(),
            horizon=_HORIZON,
            rate=profile.training_rate or profile.control_rate,
            hardware_allowed=True,
        )

    def describe(self) -> Embodiment:
        return self.embodiment

    def training_data(self) -> TrainingData:
        return TrainingData()

    def open(self) -> Engine:
        return self

    def warm_up(self, instructions: Sequence[str] = ()) -> float:
        return 0.0

    def set_sampling(self, options: SamplingOptions) -> None:
        """Nothing is sampled."""

    def infer(
        self, observation: Observation, restart: bool, wanted: Callable[[], bool] = lambda: True
    ) -> Chunk | None:
        raise DreamZeroError("with demonstrate, there is no model to call")

    def close(self) -> None:
        """It holds nothing."""
