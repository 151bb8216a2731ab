"""How much of a device's memory the model needs under a memory plan. It errs on the high side."""

from dataclasses import dataclass

from dreamzero_ros.model.heads import PATCH
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.offloading import offloadable
from dreamzero_ros.model.quantization import BYTES_A_WEIGHT, quantizable
from dreamzero_ros.model.transformer import TEXT_ROWS
from dreamzero_ros.schema.runtime import MemoryPlan

GIB = 1 << 30

_CLIP_TOKENS = 257
_NEGATIVE_PROMPT_ROWS = 128
# The VAE's first stage dominates all activations. These are numbers of its feature maps, as torch's
# caching allocator holds them at 14B, its gaps included.
_STREAM_MAPS = 15
"""What a `VideoEncoder` keeps between two groups of images."""
_CHUNK_MAPS = 66
"""The encoder at work, and the scratch memory of the CUDA graphs."""
_GAP_MAPS = 20
"""The further gaps of an allocator whose segments cannot grow, as they do when offloading."""
_DECODER_MAPS = 84
_WORKSPACE = GIB
"""For cuDNN's scratch space and the kernels that CUDA loads. A guess: no count shows it."""


@dataclass(frozen=True)
class Footprint:
    """The bytes that the networks need under one memory plan. They may be a skeleton."""

    networks: Networks
    plan: MemoryPlan
    image: tuple[int, int]
    """Height and width of what the VAE is given."""
    encoders: bool = True
    """False on a second GPU, which holds the transformer alone."""

    @property
    def frame_tokens(self) -> int:
        return self.image[0] * self.image[1] // (PATCH * self.networks.sizes.vae.stride) ** 2

    @property
    def weights(self) -> int:
        """Bytes of weights on the device."""
        networks = self.networks
        plan = self.plan
        layers = offloadable(networks) if plan.offload else []
        offloaded = {parameter for layer in layers for parameter in layer.parameters()}
        quantized = {layer.weight for layer in quantizable(networks).values() if plan.weights}
        held = networks if self.encoders else networks.transformer
        plain = sum(
            p.numel() for p in held.parameters() if p not in offloaded and p not in quantized
        )
        codes = sum(p.numel() * BYTES_A_WEIGHT[str(plan.weights)] + 8 * len(p) for p in quantized)
        return int(plain * networks.dtype.itemsize + codes)

    @property
    def host(self) -> int:
        """Bytes of offloaded weights in host memory."""
        layers = offloadable(self.networks) if self.plan.offload else []
        return sum(parameter.nbytes for layer in layers for parameter in layer.parameters())

    @property
    def decoding(self) -> int:
        """Further bytes for decoding the predicted video while a chunk is computed."""
        return self._maps(_DECODER_MAPS, self.networks.sizes.vae.decoder_width)

    def session(self, branches: int) -> int:
        """Bytes of one session with so many CFG branches: its KV caches, and the VAE's state."""
        networks = self.networks
        backbone = self.networks.config.backbone
        size = networks.dtype.itemsize
        int8 = self.plan.cache8
        tokens = networks.transformer.cache_tokens(self.frame_tokens, int8)
        video = tokens * (1 + size / backbone.head_dim if int8 else size)
        text = TEXT_ROWS + (branches - 1) * _NEGATIVE_PROMPT_ROWS
        channel = branches * (video + _CLIP_TOKENS * size) + text * size
        caches = 2 * backbone.num_layers * backbone.dim * channel
        return int(caches) + self._maps(_STREAM_MAPS * self.encoders, networks.sizes.vae.width)

    def total(self, branches: int) -> int:
        """Bytes on the device with one session, while no video is decoded."""
        gaps = 0 if self.plan.offload else _GAP_MAPS
        activations = self._maps(_CHUNK_MAPS + gaps, self.networks.sizes.vae.width)
        return self.weights + self.session(branches) + activations + _WORKSPACE

    def _maps(self, count: int, width: int) -> int:
        """Bytes of so many feature maps of the VAE's first stage, with `width` channels each."""
        pixels = self.image[0] * self.image[1] * (8 / self.networks.sizes.vae.stride) ** 2
        return int(count * width * pixels * self.networks.dtype.itemsize)
