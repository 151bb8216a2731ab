"""What the policy and the motion sides tell each other. The files in msg/ explain the fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from dreamzero_ros.schema.events import Reason


@dataclass(frozen=True)
class JointChunk:
    """A chunk in the robot's names and units. It is published as `ActionChunk`."""

    stamp: int
    episode_id: int
    sequence: int
    instruction_id: int
    joint_names: tuple[str, ...]
    step_period: float
    anchor: np.ndarray
    absolute: np.ndarray
    hardware_allowed: bool
    instruction: str = ""
    restarted: bool = False
    inference_time: float = 0.0
    outside_training: tuple[str, ...] = ()

    # The message has neither of these.
    poses: Mapping[str, np.ndarray] = field(default_factory=dict)
    """If the model predicts poses: each tip's, as rows × 4 × 4 from the URDF's root."""
    shortfall: Reason | None = None
    """Why the rows end before those poses do."""


@dataclass(frozen=True)
class Receipt:
    """A chunk that the motion node accepted, with its latency. It is sent as `ChunkReceipt`."""

    stamp: int
    episode_id: int
    sequence: int
    latency: float
    next_request: float


@dataclass(frozen=True)
class PolicyReport:
    """The episode and the instruction that the policy node is on. It is sent as `PolicyStatus`."""

    episode_id: int
    instruction_id: int
    instruction: str
    problem: str = ""


class MotionState(IntEnum):
    """What the motion node is doing. The values are the constants of `MotionStatus`."""

    DISARMED = 0
    HOLDING = 1
    MOVING = 2
    FAULT = 3

    @property
    def armed(self) -> bool:
        return self in (MotionState.HOLDING, MotionState.MOVING)


@dataclass(frozen=True)
class MotionReport:
    """The motion node's state, and the arm's progress. It is sent as `MotionStatus`."""

    stamp: int
    state: MotionState
    reason: str = ""
    episode_id: int = 0
    instruction_id: int = 0
    sequence: int = 0
    row: float = 0.0
    progress: float = 0.0
    wanted_since: int = 0
    continuous: bool = False
    limited_chunks: int = 0
    refused_chunks: int = 0

    @property
    def is_taken_over(self) -> bool:
        """Whether an operator's pedal keeps the arm from the policy. It then follows no episode."""
        return self.state.armed and not self.episode_id
