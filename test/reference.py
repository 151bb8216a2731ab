"""Where the reference data is, and how its cases become observations."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from dreamzero_ros import Observation, Sampling

ROOT = Path(__file__).resolve().parent.parent
PORTABLE = ROOT / "test" / "portable"
RANDOM_CHECKPOINT = PORTABLE / "checkpoint"
SHARED = ROOT.parent / "shared"
REFERENCE = SHARED / "reference"
CHECKPOINTS = REFERENCE / "checkpoints"
BAGS = SHARED / "bags"
CAMERAS = ("exterior_image_1_left", "exterior_image_2_left", "wrist_image_left")

needs_shared = pytest.mark.skipif(
    not REFERENCE.is_dir(), reason="the full reference data is not in ../shared"
)


class Case:
    """Calls, and what NVIDIA's code computed from them."""

    def __init__(self, name, folder=REFERENCE):
        self.folder = folder
        self.spec = json.loads((folder / "cases.json").read_text())[name]
        self.golden = np.load(folder / self.spec["golden"])
        self.calls = self.spec["calls"]
        parent = folder if folder == PORTABLE else CHECKPOINTS
        self.checkpoint = parent / self.spec["checkpoint"]

    def sampling(self, **more):
        spec = self.spec
        return Sampling(spec["steps"], spec["cfg_scale"], spec["video_final_noise"], **more)

    def observation(self, index, views=CAMERAS):
        call = self.calls[index]
        images = {
            view: np.stack([self._frame(camera, number) for number in call["frames"]])
            for view, camera in zip(views, CAMERAS, strict=True)
        }
        state = {key.removeprefix("state."): values for key, values in call["state"].items()}
        return Observation(images, state, call["prompt"])

    def run(self, session, views=CAMERAS):
        for index, call in enumerate(self.calls):
            if call["new_episode"]:
                session.reset()
            yield session.step(self.observation(index, views))

    def _frame(self, camera, number):
        return cv2.imread(str(self.folder / "frames" / f"{camera}_{number:03d}.png"))[..., ::-1]


def assert_close(actual, expected, tolerance):
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
