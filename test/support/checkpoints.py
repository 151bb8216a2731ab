"""Tiny checkpoints with seeded weights, in the format that DreamZero's training saves.

Their actions are noise. They let tests of the model's variants run without any download.
"""

import json
import math
import shutil
import zlib
from dataclasses import dataclass

import numpy as np
import torch
import yaml
from safetensors.torch import save_file

from dreamzero_ros import Observation
from dreamzero_ros.model.config import Config
from dreamzero_ros.model.image_encoder import ImageSizes
from dreamzero_ros.model.networks import Networks, Sizes
from dreamzero_ros.model.text_encoder import TextSizes
from dreamzero_ros.model.vae import VaeSizes
from support.reference import CAMERAS, RANDOM_CHECKPOINT

CAMERA_SIZE = (60, 108)
"""Height and width of what each camera gives."""
VIEW_SIZE = (32, 64)
"""Height and width of one view on the canvas. The 5B model shrinks the whole canvas to it too."""
CROP_SCALE = 0.95
INSTRUCTION = "put the cup on the plate"

_VOCABULARY = 448
"""Rows of the token embedding, enough for the tokenizer in test/portable."""


@dataclass(frozen=True)
class Robot:
    """What a checkpoint's experiment_cfg/ says about an embodiment. Keys map to their sizes."""

    tag: str
    views: tuple[str, ...]
    state_keys: dict[str, int]
    action_keys: dict[str, int]
    relative_keys: tuple[str, ...]
    rate: int
    normalized: bool = True


_DROID_KEYS = {"joint_position": 7, "gripper_position": 1}
DROID = Robot("oxe_droid", CAMERAS, _DROID_KEYS, _DROID_KEYS, ("joint_position",), 15)


def _generator(name):
    """Each name has a stream of its own. NumPy promises never to change `RandomState`'s."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def seeded_tensor(name, shape):
    """Return bfloat16 weights that depend only on their name, at a scale that keeps a signal."""
    values = _generator(name).standard_normal(shape)
    if name.endswith("gamma") or (name.endswith("weight") and len(shape) == 1):
        values = 1 + 0.2 * values  # A norm's gain.
    elif len(shape) == 1 or name.endswith(".b"):
        values = 0.1 * values
    elif name.endswith(".W"):  # These are stored as 1 × inputs × outputs.
        values = values / math.sqrt(shape[1])
    else:
        values = values / math.sqrt(math.prod(shape[1:]))
    return torch.from_numpy(values).bfloat16()


def quantiles(kind, key, size):
    """Return q01 and q99 of a "state" or "action" key. No two values have the same range."""
    generator = _generator(f"{kind}.{key}")
    return -generator.uniform(0.5, 1.5, size), generator.uniform(0.5, 1.5, size)


def describe(folder, robot=DROID, *, wan22=False, head=None, training=None):
    """Write all of a checkpoint but its weights.

    `wan22` makes it the 5B variant. `head` adds to config.json, and `training` to conf.yaml.
    """
    backbone = {"dim": 48, "ffn_dim": 64, "num_heads": 3, "num_layers": 2}
    settings = {"diffusion_model_cfg": backbone} | (head or {})
    if wan22:
        backbone |= {"in_dim": 48, "out_dim": 48, "concat_first_frame_latent": False}
        settings |= {"target_video_height": VIEW_SIZE[0], "target_video_width": VIEW_SIZE[1]}
    else:
        backbone |= {"in_dim": 36, "out_dim": 16}
    experiment = folder / "experiment_cfg"
    experiment.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"action_head_cfg": {"config": settings}}))
    (experiment / "conf.yaml").write_text(yaml.safe_dump(_training(robot) | (training or {})))
    (experiment / "metadata.json").write_text(json.dumps(_metadata(robot), sort_keys=True))
    (folder / "tokenizer").mkdir()
    tokenizer = "tokenizer/tokenizer.json"
    shutil.copyfile(RANDOM_CHECKPOINT / tokenizer, folder / tokenizer)
    return folder


def save_weights(folder, tensors):
    save_file(tensors, folder / "model.safetensors")
    return folder


def write_checkpoint(folder, robot=DROID, *, wan22=False):
    """Write a whole checkpoint. All robots get the same weights."""
    describe(folder, robot, wan22=wan22)
    sizes = Sizes(
        TextSizes(_VOCABULARY, width=32, heads=2, head_dim=16, feed_forward=32, layers=1),
        ImageSizes(width=32, layers=2),
        VaeSizes(width=4, decoder_width=6, channels=48) if wan22 else VaeSizes(4, 4),
        robot_dim=40,
    )
    with torch.device("meta"):
        places = Networks(Config.read(folder), sizes).stored()
    shapes = {key: (sum(map(len, views)), *views[0].shape[1:]) for key, views in places.items()}
    return save_weights(folder, {key: seeded_tensor(key, shape) for key, shape in shapes.items()})


def _training(robot):
    states = [f"state.{key}" for key in robot.state_keys]
    actions = [f"action.{key}" for key in robot.action_keys]
    modes = dict.fromkeys(states + actions, "q99") if robot.normalized else {}
    transforms = [
        {"_target_": "VideoCrop", "scale": CROP_SCALE},
        {"_target_": "VideoResize", "height": VIEW_SIZE[0], "width": VIEW_SIZE[1]},
        {"_target_": "StateActionTransform", "normalization_modes": modes},
        {
            "_target_": "ConcatTransform",
            "video_concat_order": [f"video.{view}" for view in robot.views],
            "state_concat_order": states,
            "action_concat_order": actions,
        },
    ]
    return {
        "relative_action": True,
        "relative_action_keys": list(robot.relative_keys),
        "transforms": {robot.tag: {"transforms": transforms}},
    }


def _metadata(robot):
    video = {"resolution": CAMERA_SIZE[::-1], "fps": robot.rate}
    modalities = {"video": dict.fromkeys(robot.views, video), "state": {}, "action": {}}
    statistics = {"state": {}, "action": {}}
    for kind, keys in (("state", robot.state_keys), ("action", robot.action_keys)):
        for key, size in keys.items():
            low, high = quantiles(kind, key, size)
            modalities[kind][key] = {"shape": [size]}
            statistics[kind][key] = {"q01": low.tolist(), "q99": high.tolist()}
    return {robot.tag: {"modalities": modalities, "statistics": statistics}}


def drawn_image(view, step):
    """Return a camera's RGB image at a control step: coloured tiles that slide sideways."""
    height, width = CAMERA_SIZE
    tiles = _generator(view).randint(0, 256, (height // 6, width // 6, 3)).astype(np.uint8)
    return np.roll(tiles.repeat(6, axis=0).repeat(6, axis=1), step, axis=1)


def drawn_state(robot, step):
    """Return the state at a control step. Each value is another, and lies between 0 and 0.5."""
    return {
        key: 0.25 + 0.2 * np.sin(_generator(key).uniform(0, 6, size) + step / 20)
        for key, size in robot.state_keys.items()
    }


def drawn_observation(robot, call):
    """Return the observation of an episode's call number `call`.

    The first has one frame. Later ones have nine that span a chunk's 24 steps, as in training.
    """
    newest = 24 * call
    steps = range(max(0, newest - 24), newest + 1, 3)
    images = {view: np.stack([drawn_image(view, step) for step in steps]) for view in robot.views}
    return Observation(images, drawn_state(robot, newest), INSTRUCTION)
