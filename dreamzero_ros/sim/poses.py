"""Where any robot's simulation begins, and images that show its pose."""

from collections.abc import Sequence

import cv2
import numpy as np

from dreamzero_ros.robot.profile import Arm, Joint, Profile

WIDTH, HEIGHT = 320, 180

_NOISE = 4
"""The grey levels of a sensor's noise. Without any, a camera may be taken for frozen."""


def starting_pose(arms: Sequence[Arm]) -> dict[str, float]:
    """Each joint's home, or else the middle of its range."""
    return {name: _start(joint) for arm in arms for name, joint in arm.joints.items()}


def _start(joint: Joint) -> float:
    if joint.range is None:
        return joint.home or 0.0
    lower, upper = joint.range
    at_home = joint.home is not None and lower <= joint.home <= upper
    return float(joint.home or 0) if at_home else (lower + upper) / 2


class Gauges:
    """Cameras for a robot whose looks are unknown. Each shows a bar for every driven joint."""

    def __init__(self, profile: Profile) -> None:
        self._views = list(profile.camera_topics)
        self._ranges = np.array([joint.range for joint in profile.driven_joints.values()], float)
        self._generator = np.random.default_rng(0)

    def __call__(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        lower, upper = self._ranges.T
        shares = (positions - lower) / (upper - lower)
        edges = np.linspace(30, HEIGHT, len(shares) + 1).astype(int).tolist()
        images = {}
        for index, view in enumerate(self._views):
            image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
            image[:] = np.roll([50, 70, 110], index)
            cv2.putText(image, view, (6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (240, 240, 240))
            for share, top, bottom in zip(shares, edges, edges[1:], strict=False):
                cv2.rectangle(
                    image, (0, top), (round(share * WIDTH), bottom - 3), (240, 200, 40), -1
                )
            image[0] += self._generator.integers(0, _NOISE, image[0].shape, np.uint8)
            images[view] = image
        return images
