"""The blocks' matrices in 8 or 4 bits, through torchao.

A CPU has no FP8 or NVFP4 product. There both factors are rounded as a GPU would round them and
then multiplied in full, so that what a format costs can be judged without a card.
"""

from typing import Any

import torch
from torch import Tensor, nn

from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.offloading import offloadable
from dreamzero_ros.model.versions import torch_is_at_least

BYTES_A_WEIGHT = {"int8": 1, "fp8": 1, "w8a8": 1, "nvfp4": 0.5 + 1 / 16}

_TINY = 1e-12
"""A row of zeros would get a scale of zero, and dividing by that gives NaN."""


def quantizable(networks: Networks) -> dict[str, nn.Linear]:
    """The matrices that every pass multiplies by, under their names in the transformer."""
    offloaded = set(offloadable(networks))
    layers = networks.transformer.blocks.named_modules(prefix="blocks")
    return {name: m for name, m in layers if isinstance(m, nn.Linear) and m not in offloaded}


def quantize(layer: nn.Linear, weight: Tensor, kind: str) -> None:
    """Give a layer this weight, in one of `WEIGHT_FORMATS`."""
    from torchao.quantization import quantize_

    first = weight[:, 0]
    first.masked_fill_(first == 0, _TINY)
    layer.weight = nn.Parameter(weight, requires_grad=False)
    quantize_(layer, _CONFIGS[kind](weight.device))
    if not weight.is_cuda and kind in _ROUNDINGS:
        layer.register_forward_pre_hook(lambda _, inputs: _ROUNDINGS[kind](inputs[0]))


def _int8(device: torch.device) -> Any:
    from torchao.quantization import Int8WeightOnlyConfig

    return Int8WeightOnlyConfig(set_inductor_config=False)


def _w8a8(device: torch.device) -> Any:
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig

    return Int8DynamicActivationInt8WeightConfig(set_inductor_config=False)


def _fp8(device: torch.device) -> Any:
    from torchao import quantization as ao

    if device.type != "cuda":
        return ao.Float8WeightOnlyConfig(set_inductor_config=False)
    # There the row-wise kernel is reported to ignore the stream, so a CUDA graph would miss it.
    escapes = torch.cuda.get_device_capability(device) == (8, 9) and not torch_is_at_least("2.12")
    return ao.Float8DynamicActivationFloat8WeightConfig(
        granularity=ao.PerTensor() if escapes else ao.PerRow(),
        activation_value_lb=_TINY,
        set_inductor_config=False,
    )


def _nvfp4(device: torch.device) -> Any:
    from torchao.prototype import mx_formats

    if device.type != "cuda":
        return mx_formats.NVFP4WeightOnlyConfig()
    # torchao's own kernel needs another package. Inductor fuses the plain rounding instead.
    return mx_formats.NVFP4DynamicActivationNVFP4WeightConfig(use_triton_kernel=False)


def _round_to_fp8(x: Tensor) -> Tensor:
    from torchao.quantization import Float8Tensor, PerRow

    # torchao 0.13, which is the one for torch 2.6 to 2.8, has the second name.
    convert = getattr(Float8Tensor, "from_hp", None) or Float8Tensor.to_float8
    return convert(x, granularity=PerRow(), hp_value_lb=_TINY).dequantize()


def _round_to_nvfp4(x: Tensor) -> Tensor:
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    scale = per_tensor_amax_to_scale(x.abs().max())
    rows = NVFP4Tensor.to_nvfp4(x.flatten(0, -2).contiguous(), per_tensor_scale=scale)
    return rows.dequantize(x.dtype).view_as(x)


_CONFIGS = {"int8": _int8, "w8a8": _w8a8, "fp8": _fp8, "nvfp4": _nvfp4}
_ROUNDINGS = {"fp8": _round_to_fp8, "nvfp4": _round_to_nvfp4}
