"""Keeping weights in host memory, and streaming them to the GPU for each call that needs them."""

import logging
import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from dreamzero_ros.model.networks import Networks

_ALIGNMENT = 256

_log = logging.getLogger("dreamzero_ros")


def offloadable(networks: Networks) -> list[nn.Module]:
    """The large layers that only a restart, a new instruction or video decoding runs."""
    parts = [networks.text_encoder, networks.image_encoder, networks.vae.autoencoder.decoder]
    for attention in (block.cross_attn for block in networks.transformer.layers):
        parts += [attention.k, attention.v, attention.k_img, attention.v_img]
    layers = (layer for part in parts for layer in part.modules())
    large = [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv3d)]
    return [networks.text_encoder.encoder.embed_tokens, *large]


def offload(layers: Sequence[nn.Module], device: torch.device, owner: object) -> None:
    """Give these layers of a skeleton empty host memory, and make them work on `device`.

    The memory stays pinned for as long as `owner` lives.
    """
    # An embedding is looked up where it lies, so it needs no pinning.
    streamed = [layer for layer in layers if not isinstance(layer, nn.Embedding)]
    for table in set(layers) - set(streamed):
        table.to_empty(device="meta" if device.type == "meta" else "cpu")
    slots = [(layer, *pair) for layer in streamed for pair in layer.named_parameters()]
    if slots and device.type != "meta":
        tensors = _host_tensors([like for _, _, like in slots], device, owner)
        for (layer, name, _), tensor in zip(slots, tensors, strict=True):
            setattr(layer, name, nn.Parameter(tensor, requires_grad=False))
    for layer in streamed:
        _stream(layer, device)


def _host_tensors(likes: Sequence[Tensor], device: torch.device, owner: object) -> list[Tensor]:
    """Empty host tensors like these, in one buffer. torch would round each up to a power of two."""
    sizes = (-(-like.nbytes // _ALIGNMENT) * _ALIGNMENT for like in likes)
    *starts, total = accumulate(sizes, initial=0)
    pages = mmap.mmap(-1, total, flags=mmap.MAP_PRIVATE)
    if device.type == "cuda":
        _pin(torch.frombuffer(pages, dtype=torch.uint8), device, owner)
    flat = (
        torch.frombuffer(pages, dtype=like.dtype, count=like.numel(), offset=start)
        for like, start in zip(likes, starts, strict=True)
    )
    return [x.as_strided(like.shape, like.stride()) for x, like in zip(flat, likes, strict=True)]


def _pin(buffer: Tensor, device: torch.device, owner: object) -> None:
    cuda: Any = torch.cuda.cudart()
    if cuda.cudaHostRegister(buffer.data_ptr(), buffer.nbytes, 0) == cuda.cudaError.success:
        unpin = weakref.finalize(owner, lambda: cuda.cudaHostUnregister(buffer.data_ptr()))
        unpin.atexit = False
        return
    with suppress(RuntimeError):  # CUDA repeats the error at the next kernel, and then forgets it.
        torch.ones(1, device=device)
    _log.warning(
        f"{buffer.nbytes / 2**30:.1f} GiB of host memory cannot be pinned, so restarts and new "
        "instructions will be slower; free some memory"
    )


def _stream(layer: nn.Module, device: torch.device) -> None:
    """Copy a layer's weights to `device` before each call, and drop the copies after it."""
    stored: dict[str, Any] = dict(layer.named_parameters())

    def fetch(*_: object) -> None:
        copies = {name: x.to(device, non_blocking=True, copy=True) for name, x in stored.items()}
        layer._parameters.update(copies)

    layer.register_forward_pre_hook(fetch)
    layer.register_forward_hook(lambda *_: layer._parameters.update(stored), always_call=True)
