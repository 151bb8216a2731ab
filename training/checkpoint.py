"""The demo's checkpoint, in the format that DreamZero's own training saves."""

import json
from pathlib import Path

import torch
import yaml
from safetensors.torch import save_file

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.image_encoder import ImageSizes
from dreamzero_ros.model.networks import Networks, Sizes
from dreamzero_ros.model.text_encoder import TextSizes
from dreamzero_ros.model.vae import VaeSizes
from dreamzero_ros.policy.experiment import Experiment
from dreamzero_ros.policy.loading import Checkpoint
from dreamzero_ros.sim.cameras import CAMERAS, HEIGHT, WIDTH
from dreamzero_ros.sim.scene import COLOURS, JOINTS
from training import expert, language

KEY = "joint_position"

_BACKBONE = {"dim": 128, "ffn_dim": 256, "num_heads": 4, "num_layers": 4, "freq_dim": 64}
_BACKBONE |= {"in_dim": 36, "out_dim": 16, "frame_seqlen": 24, "max_chunk_size": 4}
_HEAD = {"action_horizon": expert.HORIZON, "action_dim": 4, "max_state_dim": 4, "num_frames": 33}


def untrained(folder: Path) -> Checkpoint:
    """Describe the checkpoint in `folder`, and build its networks with random weights."""
    tokenizer = language.tokenizer(COLOURS)
    config = {"action_head_cfg": {"config": _HEAD | {"diffusion_model_cfg": _BACKBONE}}}
    for name, text in {
        "config.json": json.dumps(config | {"hardware_allowed": False}, indent=1),
        "experiment_cfg/conf.yaml": yaml.safe_dump(_transforms()),
        "experiment_cfg/metadata.json": json.dumps(_metadata(), indent=1),
        "tokenizer/tokenizer.json": tokenizer.to_str(pretty=True),
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.rstrip() + "\n")
    text_sizes = TextSizes(tokenizer.get_vocab_size(), 32, 2, 16, feed_forward=32, layers=1)
    sizes = Sizes(text_sizes, ImageSizes(width=16, layers=2), VaeSizes(8, 8), robot_dim=128)
    networks = Networks(Config.read(folder), sizes).eval()
    return Checkpoint(networks, Experiment(folder).transforms(networks.config, None), tokenizer)


def save(networks: Networks, folder: Path) -> None:
    tensors = {key: torch.cat(views).bfloat16() for key, views in networks.stored().items()}
    save_file({key: x.contiguous() for key, x in tensors.items()}, folder / "model.safetensors")


def _transforms() -> dict[str, object]:
    chain = [
        {"_target_": "VideoResize", "height": HEIGHT // 4, "width": WIDTH // 4},
        {"_target_": "StateActionTransform", "normalization_modes": {f"state.{KEY}": "q99"}},
        {"_target_": "StateActionTransform", "normalization_modes": {f"action.{KEY}": "q99"}},
        {
            "_target_": "ConcatTransform",
            "video_concat_order": [f"video.{camera}" for camera in CAMERAS],
            "state_concat_order": [f"state.{KEY}"],
            "action_concat_order": [f"action.{KEY}"],
        },
    ]
    relative = {"relative_action": True, "relative_action_keys": [KEY], "save_lora_only": False}
    return relative | {"transforms": {language.TAG: {"transforms": chain}}}


def _metadata() -> dict[str, object]:
    video = {"resolution": [WIDTH // 4, HEIGHT // 4], "channels": 3, "fps": expert.RATE}
    values = {KEY: {"shape": [len(JOINTS)]}}
    statistics = {
        "state": {KEY: {"q01": [-2.5, 0.4, 0.0], "q99": [0.7, 2.8, expert.DEEPEST]}},
        "action": {KEY: {"q01": [-0.6, -0.5, -0.07], "q99": [0.6, 0.5, 0.07]}},
    }
    modalities = {"video": dict.fromkeys(CAMERAS, video), "state": values, "action": values}
    robot = {"embodiment_tag": language.TAG, "statistics": statistics, "modalities": modalities}
    return {language.TAG: robot}
