"""The 5B model, which is built on Wan 2.2, in all that sets it apart from the 14B.

It has another VAE, resizes its images twice more, and is not conditioned on the first frame's
latents. The DiT is the same code, which the goldens check.
"""

import json
import re
from importlib.resources import files

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLWan
from safetensors.torch import load_file

from dreamzero_ros import Observation, Policy, Sampling
from support.checkpoints import CROP_SCALE, DROID, VIEW_SIZE, drawn_observation, write_checkpoint
from support.reference import assert_close

SAMPLING = Sampling(steps=3, video=True)

SNAPSHOT = [
    [-1.3875, -1.0161, 1.2661, -0.947, -0.2802, -1.0725],
    [-1.4332, -1.0322, 1.3503, -1.0101, -0.3544, -1.2166],
    [-1.4134, -1.0341, 1.3145, -1.0016, -0.3446, -1.1509],
    [-1.4294, -1.097, 1.4024, -0.9864, -0.3525, -1.2187],
    [-1.3515, -1.0211, 1.2689, -0.9798, -0.1983, -1.0456],
]
"""Our own output, not NVIDIA's: `snapshot_of(chunks)`, recorded in float32 on an x86-64 CPU.

The code that gave it also passed the `wan22-5b` golden in test_goldens.py. Record it again, by
printing that value, only with code that does.
"""
SNAPSHOT_TOLERANCE = 5e-3
"""Another CPU's resizing puts a few pixels one level off, and that moves the actions."""

VAE = "action_head.vae.model."
DIFFUSERS_NAMES = [
    (r"^conv1", "quant_conv"),
    (r"^conv2", "post_quant_conv"),
    (r"coder\.conv1", "coder.conv_in"),
    (r"head\.0", "norm_out"),
    (r"head\.2", "conv_out"),
    (r"middle\.0", "mid_block.resnets.0"),
    (r"middle\.1", "mid_block.attentions.0"),
    (r"middle\.2", "mid_block.resnets.1"),
    (r"residual\.0", "norm1"),
    (r"residual\.2", "conv1"),
    (r"residual\.3", "norm2"),
    (r"residual\.6", "conv2"),
    (r"shortcut", "conv_shortcut"),
    (r"downsamples\.(\d)\.downsamples\.2", r"down_blocks.\1.downsampler"),
    (r"upsamples\.(\d)\.upsamples\.3", r"up_blocks.\1.upsampler"),
    (r"(down|up)samples\.(\d)\.\1samples", r"\1_blocks.\2.resnets"),
]
"""From the names of Wan 2.2's own VAE, which checkpoints use, to those of diffusers."""


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("5b"), wan22=True)


@pytest.fixture(scope="module")
def policy(checkpoint):
    return Policy.from_pretrained(checkpoint, "cpu")


@pytest.fixture(scope="module")
def chunks(policy):
    """A whole window, and the first chunk of the next."""
    session = policy.session(SAMPLING)
    return [session.step(drawn_observation(DROID, call)) for call in range(5)]


def snapshot_of(chunks):
    return np.array([chunk.normalized[-1, :6] for chunk in chunks], float)


def canvas_of(observation):
    """Stitch the newest frame as NVIDIA's code does for the 5B model."""
    height, width = VIEW_SIZE
    rows, columns = int(CROP_SCALE * height), int(CROP_SCALE * width)
    top, left = round((height - rows) / 2), round((width - columns) / 2)
    views = []
    for video in observation.images.values():
        resized = cv2.resize(video[-1], (width, height), interpolation=cv2.INTER_LINEAR)
        cropped = torch.tensor(resized[top : top + rows, left : left + columns]) / 255
        view = F.interpolate(cropped.permute(2, 0, 1)[None], VIEW_SIZE, mode="bilinear")
        views.append((255 * view[0].permute(1, 2, 0)).byte().numpy())
    first, second, wrist = views
    return np.vstack([wrist.repeat(2, axis=1), np.hstack([first, second])])


def diffusers_vae(checkpoint):
    """Load a checkpoint's VAE into the library's class, with none of our code."""
    vae = AutoencoderKLWan(
        base_dim=4,
        decoder_base_dim=6,
        z_dim=48,
        is_residual=True,
        in_channels=12,
        out_channels=12,
        patch_size=2,
        scale_factor_spatial=16,
    )
    weights = {}
    for key, tensor in load_file(checkpoint / "model.safetensors").items():
        if key.startswith(VAE):
            name = key.removeprefix(VAE)
            for pattern, replacement in DIFFUSERS_NAMES:
                name = re.sub(pattern, replacement, name)
            weights[name] = tensor
    vae.load_state_dict(weights)
    return vae.eval()


def test_each_view_is_resized_before_it_is_cropped(chunks):
    assert_close(chunks[1].canvas, canvas_of(drawn_observation(DROID, 1)), 1)


def test_latents_have_48_channels_and_a_16th_of_the_shrunk_canvas(chunks):
    assert chunks[0].video_latents.shape == (48, 2, VIEW_SIZE[0] // 16, VIEW_SIZE[1] // 16)


@torch.no_grad()
def test_the_video_is_what_diffusers_makes_of_the_first_frame_and_the_latents(checkpoint, policy):
    session = policy.session(SAMPLING)
    chunk = session.step(drawn_observation(DROID, 0))
    vae = diffusers_vae(checkpoint)
    canvas = torch.tensor(chunk.canvas).permute(2, 0, 1)[None] / 127.5 - 1
    shrunk = F.interpolate(canvas, VIEW_SIZE, mode="bilinear")
    first = vae.encode(shrunk[:, :, None]).latent_dist.mean
    statistics = json.loads((files("dreamzero_ros.model") / "latent_statistics.json").read_text())
    mean, std = (torch.tensor(statistics["wan2.2"][n]).view(48, 1, 1, 1) for n in ("mean", "std"))
    predicted = torch.tensor(chunk.video_latents) * std + mean
    video = vae.decode(torch.cat([first, predicted[None]], dim=2)).sample[0]
    expected = ((video + 1) * 127.5).byte().permute(1, 2, 3, 0)
    assert expected.float().std() > 20  # A flat video would hide any mistake.
    assert_close(session.decode_video(whole_rollout=True), expected.numpy(), 1)


def test_a_full_window_restarts_from_the_newest_frame_alone(policy, chunks):
    assert [chunk.position for chunk in chunks] == [1, 3, 5, 7, 1]
    last = drawn_observation(DROID, 4)
    newest = {view: video[-1] for view, video in last.images.items()}
    alone = policy.session(SAMPLING).step(Observation(newest, last.state, last.instruction))
    assert_close(chunks[4].absolute, alone.absolute, 1e-5)


def test_a_chunk_depends_on_frames_that_only_the_kv_cache_holds(policy, chunks):
    calls = [drawn_observation(DROID, call) for call in range(3)]
    negatives = {view: 255 - video for view, video in calls[1].images.items()}
    calls[1] = Observation(negatives, calls[1].state, calls[1].instruction)
    session = policy.session(SAMPLING)
    *_, changed = (session.step(observation) for observation in calls)
    assert abs(changed.absolute - chunks[2].absolute).max() > 1e-3


def test_the_actions_keep_their_snapshot(chunks):
    assert_close(snapshot_of(chunks), SNAPSHOT, SNAPSHOT_TOLERANCE)
