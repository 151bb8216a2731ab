"""CLIP's vision tower, from transformers."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import CLIPVisionConfig, CLIPVisionModel

from dreamzero_ros.model.device import constant
from dreamzero_ros.model.naming import Rules, rename

_SIDE = 224
_MEAN = (0.48145466, 0.4578275, 0.40821073)
_STD = (0.26862954, 0.26130258, 0.27577711)
_NAMES: Rules = (
    (r"^embeddings\.class_embedding", "cls_embedding"),
    (r"^embeddings\.position_embedding\.weight", "pos_embedding"),
    (r"^embeddings\.", ""),
    (r"^pre_layrnorm", "pre_norm"),
    (r"^encoder\.layers", "transformer"),
    (r"layer_norm", "norm"),
    (r"mlp\.fc1", "mlp.0"),
    (r"mlp\.fc2", "mlp.2"),
    (r"self_attn\.out_proj", "attn.proj"),
    (r"self_attn\.[qkv]_proj", "attn.to_qkv"),
)


@dataclass(frozen=True)
class ImageSizes:
    """The sizes of CLIP's vision tower. The defaults are ViT-H/14's."""

    width: int = 1280
    layers: int = 32
    """As stored. The last one is never run."""


class ImageEncoder(nn.Module):
    """CLIP's vision tower without its last layer. It encodes the first frame of each window."""

    def __init__(self, sizes: ImageSizes) -> None:
        super().__init__()
        self.unused = ("head", "post_norm.", f"transformer.{sizes.layers - 1}.")
        config = CLIPVisionConfig(
            hidden_size=sizes.width,
            intermediate_size=4 * sizes.width,
            num_hidden_layers=sizes.layers - 1,
            num_attention_heads=16,
            image_size=_SIDE,
            patch_size=14,
            hidden_act="gelu",
            layer_norm_eps=1e-5,
        )
        model = CLIPVisionModel(config)
        self.tower = getattr(model, "vision_model", model)  # Transformers 4 has one more level.
        self.tower.post_layernorm = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        """Batch × 257 × width, from batch × 3 × height × width in [-1, 1]."""
        x = F.interpolate(images.float(), (_SIDE, _SIDE), mode="bicubic", align_corners=False)
        mean, std = (constant(v, x.dtype, x.device)[:, None, None] for v in (_MEAN, _STD))
        x = (x / 2 + 0.5 - mean) / std
        return self.tower(pixel_values=x.to(images.dtype)).last_hidden_state

    def fill_buffers(self) -> None:
        """Set what no checkpoint stores, after the memory was allocated empty."""
        positions = self.tower.embeddings.position_ids
        positions.copy_(torch.arange(positions.numel()))

    def stored(self) -> dict[str, list[Tensor]]:
        """Where each of the checkpoint's tensors belongs. `to_qkv` is split over three."""
        tensors = self.tower.state_dict()
        places: dict[str, list[Tensor]] = {}
        for name in sorted(tensors, key=lambda name: name.replace("q_proj", "0")):  # q, k, v
            places.setdefault(rename(name, _NAMES), []).append(tensors[name])
        places["cls_embedding"] = [places["cls_embedding"][0][None, None]]
        places["pos_embedding"] = [places["pos_embedding"][0][None]]
        return places
