"""The toy task: a three-joint arm over a table, with three blocks to touch. Metres and radians."""

from dataclasses import dataclass

import numpy as np

JOINTS = ("shoulder", "elbow", "lift")
COLOURS = ("red", "green", "blue")
UPPER_ARM, FOREARM = 0.28, 0.26
TIP_HEIGHT = 0.15
"""Of the fingertip when `lift` is 0. Positive `lift` lowers it."""
TIP_WIDTH, BLOCK_WIDTH, BLOCK_HEIGHT = 0.02, 0.07, 0.06

_TABLE = np.array([[0.20, -0.24], [0.42, 0.24]])
_PRESS = 0.01
_BLOCK_SPACING = 0.12
_HOME = np.array([-2.1, 1.95, 0.0])
_HOME_SPREAD = np.array([0.1, 0.1, 0.0])


def elbow_and_tip(joints: np.ndarray) -> np.ndarray:
    """Their x and y, as 2 × 2."""
    headings = np.cumsum(joints[:2])
    links = np.stack([np.cos(headings), np.sin(headings)], axis=1) * [[UPPER_ARM], [FOREARM]]
    return links.cumsum(axis=0)


@dataclass(frozen=True)
class Scene:
    blocks: np.ndarray
    """The x and y of each colour's block."""
    start: np.ndarray
    """The arm's joints."""

    @classmethod
    def random(cls, seed: int) -> "Scene":
        generator = np.random.default_rng(seed)
        while True:
            blocks = generator.uniform(_TABLE[0], _TABLE[1], size=(len(COLOURS), 2))
            gaps = np.linalg.norm(blocks - np.roll(blocks, 1, axis=0), axis=1)
            if gaps.min() >= _BLOCK_SPACING:
                return cls(blocks, _HOME + generator.uniform(-_HOME_SPREAD, _HOME_SPREAD))

    def touched(self, joints: np.ndarray) -> str | None:
        """The colour of the block that the fingertip presses into. They are soft."""
        offsets = abs(self.blocks - elbow_and_tip(joints)[1]).max(axis=1)
        pressed = BLOCK_HEIGHT - (TIP_HEIGHT - joints[2])
        if pressed < _PRESS or offsets.min() > (BLOCK_WIDTH + TIP_WIDTH) / 2:
            return None
        return COLOURS[offsets.argmin()]
