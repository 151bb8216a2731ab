"""The four networks together, and their sizes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.image_encoder import ImageEncoder, ImageSizes
from dreamzero_ros.model.text_encoder import TextEncoder, TextSizes
from dreamzero_ros.model.transformer import Transformer
from dreamzero_ros.model.vae import WAN22_VAE, Vae, VaeSizes
from dreamzero_ros.schema.errors import CheckpointError

TRANSFORMER = "action_head.model."
TEXT = "action_head.text_encoder."
CLIP = "action_head.image_encoder.model."
IMAGE = CLIP + "visual."
VAE = "action_head.vae.model."

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Sizes:
    """The sizes that no configuration file holds. The defaults are the released model's."""

    text: TextSizes = field(default_factory=TextSizes)
    image: ImageSizes = field(default_factory=ImageSizes)
    vae: VaeSizes = field(default_factory=VaeSizes)
    robot_dim: int = 1024

    @classmethod
    def default_for(cls, config: Config) -> "Sizes":
        """The sizes of a full-size checkpoint's Wan base, for planning before it is downloaded."""
        return cls(vae=WAN22_VAE) if config.backbone.out_dim == WAN22_VAE.channels else cls()

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> "Sizes":
        """Read the sizes off the shapes of a checkpoint's tensors."""

        def size(key: str, axis: int) -> int:
            if key not in shapes:
                raise CheckpointError(f"the checkpoint lacks the tensor {key}; download it again")
            if len(shapes[key]) <= axis or not shapes[key][axis]:
                raise CheckpointError(f"the tensor {key} has the wrong shape {list(shapes[key])}")
            return shapes[key][axis]

        def depth(prefix: str) -> int:
            matches = (re.match(re.escape(prefix) + r"(\d{1,3})\.", key) for key in shapes)
            return 1 + max((int(match[1]) for match in matches if match), default=0)

        positions = TEXT + "blocks.0.pos_embedding.embedding.weight"
        text = TextSizes(
            vocabulary=size(TEXT + "token_embedding.weight", 0),
            width=size(TEXT + "token_embedding.weight", 1),
            heads=size(positions, 1),
            head_dim=size(TEXT + "blocks.0.attn.q.weight", 0) // size(positions, 1),
            feed_forward=size(TEXT + "blocks.0.ffn.fc1.weight", 0),
            layers=depth(TEXT + "blocks."),
            buckets=size(positions, 0),
        )
        image = ImageSizes(size(IMAGE + "cls_embedding", 2), depth(IMAGE + "transformer."))
        vae = VaeSizes(
            width=size(VAE + "encoder.conv1.weight", 0),
            decoder_width=size(VAE + "decoder.head.2.weight", 1),
            channels=size(VAE + "conv2.weight", 0),
        )
        if image.width % 16:
            raise CheckpointError(f"{IMAGE}cls_embedding is {image.width} wide: not 16 heads")
        if vae.channels not in (16, 48):
            raise CheckpointError(f"{VAE}conv2.weight has {vae.channels} rows; Wan has 16 or 48")
        return cls(text, image, vae, size(TRANSFORMER + "state_encoder.layer1.W", 2))


class Networks(nn.Module):
    """The DiT, the text encoder (umT5), the image encoder (CLIP) and the VAE."""

    def __init__(self, config: Config, sizes: Sizes) -> None:
        super().__init__()
        self.config = config
        self.sizes = sizes
        self.transformer = Transformer(config, sizes.text.width, sizes.image.width, sizes.robot_dim)
        self.text_encoder = TextEncoder(sizes.text)
        self.image_encoder = ImageEncoder(sizes.image)
        self.vae = Vae(sizes.vae)

    @classmethod
    def skeleton(cls, config: Config, sizes: Sizes, dtype: torch.dtype) -> "Networks":
        """Build the networks on the meta device, where they have shapes and take no memory."""
        with torch.device("meta"):
            return cls(config, sizes).to(dtype).eval().requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return self.transformer.patch_embedding.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.transformer.patch_embedding.weight.dtype

    @property
    def unused(self) -> tuple[str, ...]:
        """Prefixes of tensors that checkpoints store and inference never reads."""
        return (CLIP + "log_scale", *(IMAGE + name for name in self.image_encoder.unused))

    def stored(self) -> dict[str, list[Tensor]]:
        """For each checkpoint key, the views of our weights that take its rows, in order."""
        parts = {
            TRANSFORMER: self.transformer.stored(),
            TEXT: self.text_encoder.stored(),
            IMAGE: self.image_encoder.stored(),
            VAE: self.vae.stored(),
        }
        return {
            prefix + key: views for prefix, part in parts.items() for key, views in part.items()
        }
