"""Keeping weights in host memory, and streaming them to the GPU for each call that needs them."""

import logging
import mmap
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from dreamzero_ros.model.networks import Networks

_ALIGNMENT = 256

_log = logging.getLogger("dreamzero_ros")
_prefetched = ContextVar[dict[Tensor, list[Tensor]] | None]("prefetched", default=None)


def offloadable(networks: Networks) -> list[nn.Module]:
    """The large layers that only a restart, a new instruction or video decoding runs."""
    parts = [networks.text_encoder, networks.image_encoder, networks.vae.autoencoder.decoder]
    for attention in (block.cross_attn for block in networks.transformer.layers):
        parts += [attention.k, attention.v, attention.k_img, attention.v_img]
    layers = (layer for part in parts for layer in part.modules())
    large = [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv3d)]
    return [networks.text_encoder.encoder.embed_tokens, *large]


def restart_weights(networks: Networks) -> list[Tensor]:
    """The offloadable weights that every restart needs, in the order of their use."""
    layers = [layer for layer in networks.image_encoder.modules() if isinstance(layer, nn.Linear)]
    for block in networks.transformer.layers:
        layers += [block.cross_attn.k_img, block.cross_attn.v_img]
    return [weight for layer in layers for weight in layer.parameters()]


class Prefetch:
    """Offloaded weights, copied ahead of their use into device memory that is idle until then."""

    def __init__(self, weights: Sequence[Tensor], memory: Sequence[Tensor]) -> None:
        """Nothing else may write to `memory` until the weights have been used."""
        self._waiting = list(weights)
        self._free = [_bytes_of(buffer) for buffer in memory]
        self._pieces: dict[Tensor, list[Tensor]] = {}

    def copy(self) -> Iterator[None]:
        """Copy the weights that are left, as far as they fit, and yield after each."""
        while self._waiting and self._waiting[0].nbytes <= sum(map(len, self._free)):
            weight = self._waiting.pop(0)
            pieces = self._take(weight.nbytes)
            sources = _bytes_of(weight).split(list(map(len, pieces)))
            for piece, source in zip(pieces, sources, strict=True):
                piece.copy_(source, non_blocking=True)
            self._pieces[weight] = pieces
            yield

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this, offloaded layers take the weights that are here in place of the host's."""
        token = _prefetched.set(self._pieces)
        try:
            yield
        finally:
            _prefetched.reset(token)

    def _take(self, size: int) -> list[Tensor]:
        """So many free bytes. A weight may be larger than any one buffer."""
        pieces = []
        while size:
            buffer = self._free.pop()
            pieces.append(buffer[:size])
            if len(buffer) > size:
                self._free.append(buffer[size:])
            size -= len(pieces[-1])
        return pieces


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.view(-1).view(torch.uint8)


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
        layer._parameters.update({name: _on_device(x, device) for name, x in stored.items()})

    layer.register_forward_pre_hook(fetch)
    layer.register_forward_hook(lambda *_: layer._parameters.update(stored), always_call=True)


def _on_device(weight: Tensor, device: torch.device) -> Any:
    if pieces := (_prefetched.get() or {}).get(weight):
        return torch.cat(pieces).view(weight.dtype).view(weight.shape)
    return weight.to(device, non_blocking=True, copy=True)
