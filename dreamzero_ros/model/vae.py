"""The Wan video autoencoder, from diffusers. 1 + 4k pictures are 1 + k latent frames."""

import copy
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLWan
from diffusers.models.autoencoders.autoencoder_kl_wan import patchify
from torch import Tensor, nn

from dreamzero_ros.model.naming import Rules, rename

PICTURES_PER_LATENT = 4

_STATISTICS = json.loads(Path(__file__).with_name("latent_statistics.json").read_text())
_NAMES: Rules = (
    (r"(resnets\.\d|down_blocks\.\d+)\.norm1", r"\1.residual.0"),
    (r"(resnets\.\d|down_blocks\.\d+)\.conv1", r"\1.residual.2"),
    (r"(resnets\.\d|down_blocks\.\d+)\.norm2", r"\1.residual.3"),
    (r"(resnets\.\d|down_blocks\.\d+)\.conv2", r"\1.residual.6"),
    (r"conv_shortcut", "shortcut"),
    (r"^quant_conv|conv_in", "conv1"),
    (r"^post_quant_conv", "conv2"),
    (r"norm_out", "head.0"),
    (r"conv_out", "head.2"),
    (r"mid_block\.resnets\.0", "middle.0"),
    (r"mid_block\.attentions\.0", "middle.1"),
    (r"mid_block\.resnets\.1", "middle.2"),
)


def _flat_upsample(match: re.Match[str]) -> str:
    return f"upsamples.{4 * int(match[1]) + int(match[2] or 3)}"


_WAN21_NAMES: Rules = (
    (r"down_blocks", "downsamples"),
    (r"up_blocks\.(\d)\.(?:resnets\.(\d)|upsamplers\.0)", _flat_upsample),
)
_WAN22_NAMES: Rules = (
    (r"downsampler", "resnets.2"),
    (r"upsampler", "resnets.3"),
    (r"(down|up)_blocks\.(\d)\.resnets", r"\1samples.\2.\1samples"),
)


@dataclass(frozen=True)
class VaeSizes:
    """The defaults are Wan2.1's. Wan2.2 has 48 channels."""

    width: int = 96
    decoder_width: int = 96
    channels: int = 16

    @property
    def wan22(self) -> bool:
        return self.channels == 48

    @property
    def stride(self) -> int:
        """Pixels along one side of a latent."""
        return 16 if self.wan22 else 8


class Vae(nn.Module):
    def __init__(self, sizes: VaeSizes) -> None:
        super().__init__()
        options: dict[str, Any] = {"base_dim": sizes.width, "z_dim": sizes.channels}
        if sizes.wan22:
            options |= {"is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2}
        self.autoencoder = AutoencoderKLWan(
            decoder_base_dim=sizes.decoder_width, scale_factor_spatial=sizes.stride, **options
        )
        self._names = (*_NAMES, *(_WAN22_NAMES if sizes.wan22 else _WAN21_NAMES))
        self._statistics = _STATISTICS["wan2.2" if sizes.wan22 else "wan2.1"]

    def encode(self, video: Tensor) -> Tensor:
        """Normalized latents of batch × 3 × pictures × height × width in [-1, 1]."""
        groups = video.tensor_split(list(range(1, video.shape[2], PICTURES_PER_LATENT)), dim=2)
        return torch.cat(list(self.encode_stream(groups)), dim=2)

    def encode_stream(self, groups: Iterable[Tensor]) -> Iterator[Tensor]:
        """A latent frame for the first picture, and then one for each four."""
        library = self.autoencoder
        past: list[Tensor | None] = [None] * len(list(library.encoder.modules()))
        for group in groups:
            pixels = patchify(group, library.config.patch_size or 1)
            posterior = library.quant_conv(library.encoder(pixels, feat_cache=past, feat_idx=[0]))
            mean, std = self.mean_and_std(posterior)
            yield (posterior.chunk(2, dim=1)[0] - mean) / std

    def decode(self, latents: Tensor) -> Tensor:
        """Pictures in [-1, 1]."""
        mean, std = self.mean_and_std(latents)
        # A copy with the same weights, because the library keeps a call's state on the module.
        return copy.copy(self.autoencoder).decode(latents * std + mean).sample

    def stored(self) -> dict[str, list[Tensor]]:
        """Where each of the checkpoint's tensors belongs."""
        tensors = self.autoencoder.state_dict()
        return {rename(name, self._names): [tensor] for name, tensor in tensors.items()}

    def mean_and_std(self, like: Tensor) -> Tensor:
        values = [self._statistics["mean"], self._statistics["std"]]
        return like.new_tensor(values)[..., None, None, None]
