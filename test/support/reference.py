"""Where the reference data is, and how its cases become observations."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from dreamzero_ros import Observation, Policy, Sampling
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.runtime.batching import Batcher
from dreamzero_ros.schema.options import ModelOptions

ROOT = Path(__file__).resolve().parents[2]
PORTABLE = ROOT / "test" / "portable"
RANDOM_CHECKPOINT = PORTABLE / "checkpoint"
SHARED = ROOT.parent / "shared"
REFERENCE = SHARED / "reference"
CHECKPOINTS = REFERENCE / "checkpoints"
BAGS = SHARED / "bags"
CAMERAS = ("exterior_image_1_left", "exterior_image_2_left", "wrist_image_left")
ACTIONS, LATENTS = 1e-4, 3e-4
ROUNDING_BOUNDS = {"cache8": 0.04, "int8": 0.04, "w8a8": 0.04, "fp8": 0.1, "nvfp4": 0.3}
"""The RMS by which each format may move the portable case's normalized actions."""

torch.backends.cudnn.allow_tf32 = False  # The goldens are float32.
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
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


def load_pipeline(checkpoint=RANDOM_CHECKPOINT, device="cpu", **options):
    """A pipeline of the test's own, which has not been warmed up."""
    return Pipeline.from_options(ModelOptions(checkpoint=checkpoint, device=device, **options))


def with_batching(pipeline, enabled):
    """The same pipeline, with its passes batched or not."""
    return replace(pipeline, batcher=Batcher(pipeline.networks.transformer, "auto", enabled))


def assert_close(actual, expected, tolerance):
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def check_case(case, device="cpu", video=True, **options):
    policy = Policy.from_pretrained(case.checkpoint, device, "float32", **options)
    session, golden = policy.session(case.sampling(video=video)), case.golden
    stride, decoded = case.spec["latent_stride"], case.spec["decoded"]
    for index, chunk in enumerate(case.run(session, policy.embodiment.views)):
        assert chunk.position == golden["start_frame"][index]
        assert chunk.steps_ran == tuple(np.flatnonzero(golden["steps_ran"][index]))
        assert_close(chunk.normalized, golden["actions_normalized"][index], ACTIONS)
        assert_close(chunk.absolute, golden["actions"][index], ACTIONS)
        if f"call{index}.stitched" in golden:
            assert_close(chunk.canvas, golden[f"call{index}.stitched"][-1], 0)
        if not video:
            assert chunk.video_latents is None
            continue
        latents = chunk.video_latents[..., ::stride, ::stride]
        assert_close(latents, golden["video_latents"][index], LATENTS)
        if decoded and decoded["calls"] == index + 1:
            step = decoded["pixel_stride"]
            whole = session.decode_video(whole_rollout=True)
            assert_close(whole[:, ::step, ::step], golden["decoded"], 1)
