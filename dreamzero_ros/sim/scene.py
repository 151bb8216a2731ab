"""The toy task: a three-joint arm over a table, with three blocks to touch.

Lengths are in metres, and angles in radians. The arm's base is at the origin.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from dreamzero_ros.schema import DreamZeroError

JOINTS = ("shoulder", "elbow", "lift")
COLOURS = ("red", "green", "blue")
UPPER_ARM = 0.28
"""The distance from the shoulder to the elbow."""
FOREARM = 0.26
"""The distance from the elbow to the finger."""
TIP_HEIGHT = 0.15
"""The fingertip's height above the table when `lift` is 0. Positive `lift` lowers it."""
TIP_WIDTH = 0.02
BLOCK_WIDTH = 0.07
BLOCK_HEIGHT = 0.06
MAX_BLOCK_SPEED = 0.2
"""In metres a second."""

_TABLE = np.array([[0.20, -0.24], [0.42, 0.24]])
"""The lowest and the highest x and y of a block's centre."""
_PRESS = 0.01
"""How far the fingertip must sink into a block to have touched it."""
_BLOCK_SPACING = 0.12
"""The least distance between the centres of two blocks."""
_CIRCLE_RADIUS = 0.05
"""Moving blocks circle in step, so that they never meet."""
_HOME = np.array([-2.1, 1.95, 0.0])
_HOME_SPREAD = np.array([0.1, 0.1, 0.0])
"""How far from `_HOME` each joint may start."""


def named_colours(instruction: str) -> list[str]:
    """The colours that an instruction names. It is only for judging: the model gets the text."""
    return [colour for colour in COLOURS if re.search(rf"\b{colour}\b", instruction.lower())]


def elbow_and_tip(joints: np.ndarray) -> np.ndarray:
    """Return 2 × 2: the x and y of the elbow, and then of the fingertip."""
    headings = np.cumsum(joints[:2])
    links = np.stack([np.cos(headings), np.sin(headings)], axis=1) * [[UPPER_ARM], [FOREARM]]
    return links.cumsum(axis=0)


@dataclass(frozen=True)
class Scene:
    """Where the blocks stand, and where the arm starts."""

    blocks: np.ndarray
    """3 × 2: the x and y of each colour's block, in the order of `COLOURS`."""
    start: np.ndarray
    """The arm's first joint positions, in the order of `JOINTS`."""
    speed: float = 0.0
    """How fast the blocks circle, in metres a second."""
    phase: float = 0.0
    """The angle on its circle at which each block stands."""

    def __post_init__(self) -> None:
        if not 0 <= self.speed <= MAX_BLOCK_SPEED:
            raise DreamZeroError(
                f"the blocks' speed is {self.speed}; give 0 to {MAX_BLOCK_SPEED} metres a second"
            )

    @classmethod
    def random(cls, seed: int, speed: float = 0.0) -> "Scene":
        generator = np.random.default_rng(seed)
        while True:
            blocks = generator.uniform(_TABLE[0], _TABLE[1], size=(len(COLOURS), 2))
            gaps = np.linalg.norm(blocks - np.roll(blocks, 1, axis=0), axis=1)
            if gaps.min() >= _BLOCK_SPACING:
                start = _HOME + generator.uniform(-_HOME_SPREAD, _HOME_SPREAD)
                return cls(blocks, start, speed, generator.uniform(0, 2 * np.pi))

    def after(self, seconds: float) -> "Scene":
        """The scene when the blocks have circled for so long."""
        phases = self.phase + np.array([0, self.speed * seconds / _CIRCLE_RADIUS])
        before, now = _CIRCLE_RADIUS * np.stack([np.cos(phases), np.sin(phases)], axis=1)
        return replace(self, blocks=self.blocks + (now - before), phase=float(phases[1]))

    def touched(self, joints: np.ndarray) -> str | None:
        """Return the colour of the block that the fingertip presses into. Blocks are soft."""
        offsets = abs(self.blocks - elbow_and_tip(joints)[1]).max(axis=1)
        pressed = BLOCK_HEIGHT - (TIP_HEIGHT - joints[2])
        if pressed < _PRESS or offsets.min() > (BLOCK_WIDTH + TIP_WIDTH) / 2:
            return None
        return COLOURS[offsets.argmin()]
