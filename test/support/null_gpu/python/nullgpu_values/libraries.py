"""What cuBLAS, cuDNN and the fused attention kernels compute, with sums in float32 or better.

A CPU lacks these operators, or is very slow at them in 16 bits. The arguments are aten's.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from nullgpu_values.memory import DeviceError

aten = torch.ops.aten

_E2M1_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_NVFP4_BLOCK = 16
_TILE_ROWS, _TILE_BLOCKS = 128, 4


def widened(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`product` in at least float32. The result's dtype, if it is given, is dropped."""

    def widened_product(*arguments, **options):
        tensors = [x for x in arguments if isinstance(x, Tensor)]
        dtype = torch.promote_types(tensors[-1].dtype, torch.float32)
        return product(*(x.to(dtype) for x in tensors), **options)

    return widened_product


def int_mm(a: Tensor, b: Tensor) -> Tensor:
    """float64 holds these sums exactly."""
    return a.double() @ b.double()


def scaled_mm(a, b, scale_a, scale_b, bias=None, *unused):
    """FP8 with a scale for each tensor or row, or NVFP4 with one for each block of 16."""
    if a.dtype == torch.float4_e2m1fn_x2 and scale_a.dtype == torch.float8_e4m3fn:
        product = _from_nvfp4(a, scale_a) @ _from_nvfp4(b.T, scale_b).T
    elif scale_a.numel() in (1, len(a)) and scale_a.dtype == torch.float32:
        product = _from_fp8(a) @ _from_fp8(b.T).T * scale_a.reshape(-1, 1) * scale_b.reshape(1, -1)
    else:
        raise NotImplementedError(f"null GPU: no values for {a.dtype} with {scale_a.dtype} scales")
    return product if bias is None else product + bias


def _from_fp8(codes: Tensor) -> Tensor:
    """By table, which is several times as fast as the CPU's conversion."""
    table = torch.arange(256, dtype=torch.uint8).view(codes.dtype).float()
    return table.index_select(0, codes.view(torch.uint8).flatten().int()).view(codes.shape)


def _from_nvfp4(codes: Tensor, scales: Tensor) -> Tensor:
    """Rows × columns, from bytes that hold two columns each, the earlier in the low four bits."""
    magnitudes = torch.tensor(_E2M1_MAGNITUDES)
    numbers = torch.cat([magnitudes, -magnitudes])
    byte = torch.arange(256)
    table = torch.stack([numbers[byte & 15], numbers[byte >> 4]], dim=1)
    values = F.embedding(codes.view(torch.uint8).int(), table)
    blocks = values.view(len(codes), -1, _NVFP4_BLOCK)
    return (blocks * _untiled(scales, *blocks.shape[:2])[..., None]).flatten(1)


def _untiled(scales: Tensor, rows: int, blocks: int) -> Tensor:
    """Rows × blocks, from cuBLAS's layout: tiles of 128 rows by 4 blocks, one after the other.

    Within a tile, a scale is at (row % 32) * 16 + (row // 32) * 4 + block.
    """
    flat = _from_fp8(scales.as_strided((scales.numel(),), (1,)))
    if flat.isnan().any():
        raise DeviceError("NVFP4's scales hold NaN; their padding must be written too")
    row, block = torch.arange(rows)[:, None], torch.arange(blocks)
    tiles_across = -(-blocks // _TILE_BLOCKS)
    tile = row // _TILE_ROWS * tiles_across + block // _TILE_BLOCKS
    within = row % 32 * 16 + row % _TILE_ROWS // 32 * 4 + block % _TILE_BLOCKS
    return flat[tile * _TILE_ROWS * _TILE_BLOCKS + within]


def convolution(x, weight, padding, stride, dilation, groups, *flags):
    return torch.mkldnn_convolution(
        x.float(), weight.float(), None, padding, stride, dilation, groups
    )


def attention(query, key, value, bias, log_sum, dropout=0.0, causal=False, debug=False, scale=None):
    """cuDNN's and the memory-efficient one."""
    bias = None if bias is None else bias.float()
    return F.scaled_dot_product_attention(
        query.float(), key.float(), value.float(), bias, dropout, causal, scale=scale
    )


def flash_attention(query, key, value, dropout=0.0, causal=False, debug=False, scale=None):
    return attention(query, key, value, None, False, dropout, causal, scale=scale)


HOST_VERSIONS = {
    aten.mm: widened(torch.mm),
    aten.addmm: widened(torch.addmm),
    aten.bmm: widened(torch.bmm),
    aten.baddbmm: widened(torch.baddbmm),
    aten._int_mm: int_mm,
    aten._scaled_mm: scaled_mm,
    aten.cudnn_convolution: convolution,
    aten._scaled_dot_product_cudnn_attention: attention,
    aten._scaled_dot_product_efficient_attention: attention,
    aten._scaled_dot_product_flash_attention: flash_attention,
}
