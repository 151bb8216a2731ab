"""A checkpoint that is wide enough to take the 14B model's kernels, and its golden.

It is the portable checkpoint with a seeded DiT a quarter as wide as the 14B model's. Its heads have
their real size, every number format accepts its widths, and its norms are looped reductions.
"""

import json
import shutil

import numpy as np
import torch
from safetensors.torch import load_file

from dreamzero_ros.model.config import Backbone, Config
from dreamzero_ros.model.loading import stored_shapes
from dreamzero_ros.model.networks import TRANSFORMER, Networks, Sizes
from support.checkpoints import save_weights, seeded_tensor
from support.reference import PORTABLE, RANDOM_CHECKPOINT, Case

BACKBONE = Backbone(dim=1280, ffn_dim=3456, num_heads=10, num_layers=2, in_dim=36, out_dim=16)
CASE = Case("nine-frames", PORTABLE)
GOLDEN = np.load(PORTABLE / "goldens" / "wide.npz")["actions_normalized"]
"""What NVIDIA's code computed in float32 for the first calls of `CASE`."""


def write_wide_checkpoint(folder, layers=BACKBONE.num_layers, query_gain=4):
    """Write the checkpoint, about 130 MB, into a new folder. The golden is for the defaults.

    `query_gain` sharpens attention. At 1, actions without RoPE stay within bfloat16's bound.
    """
    shutil.copytree(RANDOM_CHECKPOINT, folder)
    config = json.loads((folder / "config.json").read_text())
    sizes = BACKBONE.model_dump(exclude_unset=True) | {"num_layers": layers}
    config["action_head_cfg"]["config"]["diffusion_model_cfg"] |= sizes
    config["hardware_allowed"] = False  # By its width it would pass for a trained model.
    (folder / "config.json").write_text(json.dumps(config))

    tensors = load_file(RANDOM_CHECKPOINT / "model.safetensors")
    encoders = Sizes.from_shapes({key: tensor.shape for key, tensor in tensors.items()})
    networks = Networks.skeleton(Config.read(folder), encoders, torch.bfloat16)
    weights = {
        key: _seeded_weight(key, shape, query_gain) if key.startswith(TRANSFORMER) else tensors[key]
        for key, shape in stored_shapes(networks).items()
    }
    unused = {key: tensor for key, tensor in tensors.items() if key.startswith(networks.unused)}
    return save_weights(folder, weights | unused)


def _seeded_weight(key, shape, query_gain):
    gain = query_gain if key.endswith("norm_q.weight") else 1
    return gain * seeded_tensor(key, shape)


def wide_actions(policy):
    """The normalized actions to compare with `GOLDEN`."""
    with policy.session(CASE.sampling()) as session:
        calls = range(len(GOLDEN))
        return np.stack([session.step(CASE.observation(call)).normalized for call in calls])
