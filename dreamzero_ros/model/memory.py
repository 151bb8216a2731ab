"""Where each weight lives and in which form, and choosing the plan that fits a GPU."""

import logging
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.transformer import TEXT_ROWS
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.runtime import MemoryPlan

GIB = 1 << 30
LEAST_LOSSY_FIRST = ("resident", "offload", "offload+cache8", "offload+int8", "offload+int8+cache8")

_CLIP_TOKENS = 257
# The autoencoder's first stage dominates the activations: this many maps of its width, as counted.
_VAE_MAPS = 56
_WORKSPACE = GIB
"""For the kernels' scratch space and the allocator's gaps. A guess: no count shows it."""

_log = logging.getLogger("dreamzero_ros")


def seldom_needed(networks: Networks) -> list[nn.Module]:
    """The large layers that only a restart, a new instruction or video decoding runs."""
    parts = [networks.text_encoder, networks.image_encoder, networks.vae.autoencoder.decoder]
    for attention in (block.cross_attn for block in networks.transformer.layers):
        parts += [attention.k, attention.v, attention.k_img, attention.v_img]
    layers = (layer for part in parts for layer in part.modules())
    large = [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv3d)]
    return [networks.text_encoder.encoder.embed_tokens, *large]


def quantizable(networks: Networks) -> dict[str, nn.Linear]:
    """The matrices that every pass multiplies by, under their names in the transformer."""
    seldom = set(seldom_needed(networks))
    layers = networks.transformer.blocks.named_modules(prefix="blocks")
    return {name: m for name, m in layers if isinstance(m, nn.Linear) and m not in seldom}


def weight_bytes(networks: Networks, plan: MemoryPlan) -> int:
    """On the device."""
    away = {p for layer in seldom_needed(networks) for p in layer.parameters() if plan.offload}
    small = {layer.weight for layer in quantizable(networks).values() if plan.weights}
    size = networks.dtype.itemsize
    kept = (p for p in networks.parameters() if p not in away)
    return sum(p.numel() + 8 * len(p) if p in small else p.numel() * size for p in kept)


def branch_bytes(networks: Networks, plan: MemoryPlan, picture: tuple[int, int]) -> int:
    """The keys and values of one guidance branch: a whole window, the longest text, the image."""
    backbone, size = networks.config.backbone, networks.dtype.itemsize
    frame_tokens = picture[0] * picture[1] // (2 * networks.sizes.vae.stride) ** 2
    tokens = backbone.window_frames * frame_tokens + backbone.num_action_per_block + 1
    cache = tokens * (1 + 4 / backbone.head_dim if plan.cache8 else size)
    return int(2 * backbone.num_layers * backbone.dim * (cache + (TEXT_ROWS + _CLIP_TOKENS) * size))


def needed_bytes(
    networks: Networks, plan: MemoryPlan, picture: tuple[int, int], branches: int
) -> int:
    """An estimate for one session, which errs on the high side."""
    vae, pixels = networks.sizes.vae, picture[0] * picture[1]
    activations = _VAE_MAPS * vae.width * pixels * (8 / vae.stride) ** 2 * networks.dtype.itemsize
    caches = branches * branch_bytes(networks, plan, picture)
    return int(weight_bytes(networks, plan) + caches + activations + _WORKSPACE)


def choose_plan(
    memory: str, networks: Networks, picture: tuple[int, int], branches: int, free: int | None
) -> MemoryPlan:
    """`free` is the device's free memory, if it has a limit of its own."""
    plans = [
        MemoryPlan.parse(name) for name in (LEAST_LOSSY_FIRST if memory == "auto" else [memory])
    ]
    if free is None:
        return plans[0]
    needs = {plan: needed_bytes(networks, plan, picture, branches) for plan in plans}
    plan = next((plan for plan, need in needs.items() if need <= free), None)
    if plan is None:
        sizes = ", ".join(f"{plan} needs {need / GIB:.1f} GiB" for plan, need in needs.items())
        fix = "free the GPU, or use a larger one" if memory == "auto" else "try memory: auto"
        raise DreamZeroError(f"the GPU has {free / GIB:.1f} GiB free, but {sizes}; {fix}")
    lossy = plan.weights or plan.cache8
    _log.log(
        logging.WARNING if lossy and memory == "auto" else logging.INFO,
        f"memory plan {plan}: about {needs[plan] / GIB:.1f} of {free / GIB:.1f} GiB free"
        + (". It quantizes, which changes the actions" if lossy else ""),
    )
    return plan


def stream_from_host(layer: nn.Module, device: torch.device) -> None:
    """Make a layer in host memory work on `device`, for the length of each call."""
    if isinstance(layer, nn.Embedding):  # A few of its rows are all that has to travel.
        home = layer.weight.device
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0].to(home))
        layer.register_forward_hook(lambda _, inputs, output: output.to(device))
        return
    stored: dict[str, Any] = dict(layer.named_parameters())

    def fetch(*_: object) -> None:
        layer._parameters.update({name: x.to(device, copy=True) for name, x in stored.items()})

    layer.register_forward_pre_hook(fetch)
    layer.register_forward_hook(lambda *_: layer._parameters.update(stored), always_call=True)


def quantize(layer: nn.Linear, weight: Tensor, kind: str) -> None:
    """Give a layer this weight, in 8 bits."""
    from torchao import quantization as ao

    if kind == "int8":
        config: Any = ao.Int8WeightOnlyConfig(set_inductor_config=False)
    elif weight.is_cuda:
        rows = ao.PerRow()
        config = ao.Float8DynamicActivationFloat8WeightConfig(
            granularity=rows, set_inductor_config=False
        )
    else:  # Only a GPU multiplies in FP8.
        config = ao.Float8WeightOnlyConfig(set_inductor_config=False)
    layer.weight = nn.Parameter(weight, requires_grad=False)
    ao.quantize_(layer, config)


def check_plan(plan: MemoryPlan, device: torch.device, dtype: torch.dtype) -> None:
    if plan.weights and find_spec("torchao") is None:
        raise DreamZeroError(f"the memory plan {plan} needs torchao; run `pip install torchao`")
    on_gpu = plan.weights == "fp8" and device.type == "cuda"
    if on_gpu and (torch.cuda.get_device_capability(device) < (8, 9) or dtype != torch.bfloat16):
        raise DreamZeroError(
            "fp8 needs bfloat16 and a GPU of compute capability 8.9 or more; use int8"
        )
