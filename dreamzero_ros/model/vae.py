"""The Wan video autoencoder, from diffusers. 1 + 4k images are 1 + k latent frames."""

import copy
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLWan
from diffusers.models.autoencoders.autoencoder_kl_wan import WanCausalConv3d, patchify
from torch import Tensor, nn

from dreamzero_ros.model.device import constant
from dreamzero_ros.model.naming import Rules, rename

IMAGES_PER_LATENT = 4

ConvCache = tuple[Tensor, ...]
"""The last two frames that each of the encoder's causal convolutions was given."""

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
    """The VAE's widths and latent channels. The defaults are Wan2.1's; Wan2.2 has 48 channels."""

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


WAN22_VAE = VaeSizes(160, 256, 48)


class Vae(nn.Module):
    """Wan's VAE with normalized latents, and an encoder that takes a video piece by piece."""

    def __init__(self, sizes: VaeSizes) -> None:
        super().__init__()
        options: dict[str, Any] = {"base_dim": sizes.width, "z_dim": sizes.channels}
        if sizes.wan22:
            options |= {"is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2}
        self.autoencoder = AutoencoderKLWan(
            decoder_base_dim=sizes.decoder_width, scale_factor_spatial=sizes.stride, **options
        )
        for layer in self.autoencoder.modules():
            if isinstance(layer, WanCausalConv3d):
                layer.__class__ = _CausalConv3d
                _pad_sides_implicitly(layer)
        self._names = (*_NAMES, *(_WAN22_NAMES if sizes.wan22 else _WAN21_NAMES))
        statistics = _STATISTICS["wan2.2" if sizes.wan22 else "wan2.1"]
        self._mean = tuple(statistics["mean"])
        self._std = tuple(statistics["std"])
        self._most_slots = len(list(self.autoencoder.encoder.modules()))

    def encode_group(self, images: Tensor, past: ConvCache) -> tuple[Tensor, ConvCache]:
        """One normalized latent frame, and the `past` for the next call.

        `images` is batch × 3 × images × height × width in [-1, 1]: the video's first one with
        an empty `past`, and after it four at a time.
        """
        posterior, past = self.encoder_step(images, past)
        mean, std = self.mean_and_std(posterior)
        return (posterior.chunk(2, dim=1)[0] - mean) / std, past

    def encoder_step(self, images: Tensor, past: ConvCache) -> tuple[Tensor, ConvCache]:
        """The part of `encode_group` that is worth compiling."""
        library = self.autoencoder
        slots: list[Any] = [*past] if past else [None] * self._most_slots
        pixels = patchify(images, library.config.patch_size or 1)
        posterior = library.quant_conv(library.encoder(pixels, feat_cache=slots, feat_idx=[0]))
        return posterior, tuple(_with_two_frames(slot) for slot in slots if slot is not None)

    def decode(self, latents: Tensor) -> Tensor:
        """Decode normalized latents to batch × 3 × images × height × width in [-1, 1]."""
        mean, std = self.mean_and_std(latents)
        # A copy with the same weights, because the library keeps a call's state on the module.
        return copy.copy(self.autoencoder).decode(latents * std + mean).sample

    def stored(self) -> dict[str, list[Tensor]]:
        """Where each of the checkpoint's tensors belongs."""
        tensors = self.autoencoder.state_dict()
        return {rename(name, self._names): [tensor] for name, tensor in tensors.items()}

    def mean_and_std(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Each latent channel's mean and deviation, to broadcast over frames, rows and columns."""
        mean, std = (constant(v, like.dtype, like.device) for v in (self._mean, self._std))
        return mean[:, None, None, None], std[:, None, None, None]


class VideoEncoder:
    """Encodes one video piece by piece. A piece that fails leaves it as it was."""

    def __init__(self, vae: Vae) -> None:
        self._vae = vae
        self._past: ConvCache = ()

    def push(self, images: Tensor) -> Tensor:
        """The latent frame of the first image, and at each later call that of the next four."""
        latent, self._past = self._vae.encode_group(images, self._past)
        return latent


class _CausalConv3d(WanCausalConv3d):
    """Uses oneDNN on a CPU. For one small video torch chooses a kernel that is far slower."""

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        eager_on_cpu = not torch.compiler.is_compiling() and x.is_cpu
        if eager_on_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            geometry = self.padding, self.stride, self.dilation, self.groups
            return torch.mkldnn_convolution(x, weight, bias, *geometry)
        return super()._conv_forward(x, weight, bias)


def _pad_sides_implicitly(layer: Any) -> None:
    """Let a convolution pad rows and columns, which is free. diffusers pads a copy."""
    columns, _, rows, _, before, after = layer._padding
    layer.padding = (0, rows, columns)
    layer._padding = (0, 0, 0, 0, before, after)


def _with_two_frames(past: Tensor) -> Tensor:
    """Fill a convolution's past up to two frames, so that all later groups have the same shapes.

    It is filled with zeros, which is what a causal convolution pads with.
    """
    if past.shape[2] == 2 and not torch.compiler.is_compiling():
        return past
    # Inductor would drop the library's copy of two frames, and so keep all four of them alive.
    frames = past.movedim(1, -1).unbind(1)
    older = frames[0] if frames[1:] else torch.zeros_like(frames[0])
    return torch.stack([older, frames[-1]], dim=1).movedim(-1, 1)
