"""Filling the networks from stored tensors, strictly and with bounded host memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.driver import why_no_gpu
from dreamzero_ros.model.networks import TRANSFORMER, VAE, Networks, Shapes, Sizes
from dreamzero_ros.model.offloading import offload, offloadable
from dreamzero_ros.model.quantization import quantizable, quantize
from dreamzero_ros.model.shards import LazyTensor
from dreamzero_ros.model.transformer import stored_parts
from dreamzero_ros.schema.errors import CheckpointError, DreamZeroError, listing
from dreamzero_ros.schema.runtime import MemoryPlan

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
_SAMPLES = 8
"""About how many values of each tensor go into a fingerprint. Exported sessions depend on it."""


class WeightFingerprint(NamedTuple):
    """What tells one checkpoint's weights from another's, whatever the plan."""

    samples: Tensor
    """A few values of each tensor."""
    checksums: dict[str, list[int]]
    """Over every stored value, by the tensor's key."""


def choose_device(device: str | torch.device | None) -> torch.device:
    """The given device, or CUDA where there is a GPU."""
    if device in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda", "meta") or (index and not index.isdecimal()):
        raise DreamZeroError(f"device is {device!r}; choose auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        cause = why_no_gpu() or f"torch sees only {torch.cuda.device_count()} GPUs, counted from 0"
        raise DreamZeroError(f"device is {device!r}, but {cause}")
    return torch.device(str(device))


def choose_devices(names: str | torch.device | None) -> list[torch.device]:
    """One device, or two that are joined by a comma and take a CFG branch each."""
    first, *second = [choose_device(name.strip()) for name in str(names or "auto").split(",")]
    if second[1:] or any(other.type != first.type or other.type == "meta" for other in second):
        raise DreamZeroError("give one device, or two of a kind as in cuda:0,cuda:1")
    return [first, *second]


def choose_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    """The given dtype, or bfloat16 on anything but a CPU."""
    if dtype in (None, "auto"):
        return torch.float32 if device.type == "cpu" else torch.bfloat16
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise DreamZeroError(f"dtype is {dtype!r}; choose auto, {listing(_DTYPES)}")
    return _DTYPES[name]


def checked_skeleton(config: Config, shapes: Shapes, dtype: torch.dtype) -> Networks:
    """Networks on the meta device that take exactly these tensors."""
    networks = Networks.skeleton(config, Sizes.from_shapes(shapes), dtype)
    wanted = {key: list(shape) for key, shape in stored_shapes(networks).items()}
    extra = [key for key in shapes if key not in wanted and not key.startswith(networks.unused)]
    problems = {
        "missing": [key for key in wanted if key not in shapes],
        "unexpected": extra,
        "misshapen": [
            f"{key} is {list(shapes[key])}, not {shape}"
            for key, shape in wanted.items()
            if key in shapes and list(shapes[key]) != shape
        ],
    }
    if found := [f"{kind}: {listing(keys, 5)}" for kind, keys in problems.items() if keys]:
        raise CheckpointError(
            f"the tensors do not fit config.json ({'; '.join(found)}). "
            "Check that all files come from the same checkpoint"
        )
    return networks


def list_shapes(tensors: Mapping[str, LazyTensor]) -> Shapes:
    return {key: stored.shape for key, stored in tensors.items()}


def load_weights(
    networks: Networks,
    tensors: Mapping[str, LazyTensor],
    device: torch.device,
    plan: MemoryPlan,
    encoders: bool = True,
) -> WeightFingerprint:
    """Give a skeleton its memory, and copy one tensor at a time into it.

    Without `encoders`, all but the transformer stays a skeleton.
    """
    quantized = quantizable(networks) if plan.weights else {}
    _allocate(networks, device, plan, encoders, {layer.weight for layer in quantized.values()})
    if device.type == "meta":
        return WeightFingerprint(torch.zeros(0), {})
    places = networks.stored()
    samples = dict[str, list[float]]()
    checksums = dict[str, list[int]]()
    if not encoders:
        places = {key: views for key, views in places.items() if key.startswith(TRANSFORMER)}
    total = sum(view.nbytes for views in places.values() for view in views)
    with tqdm(desc="Loading weights", total=total, unit="B", unit_scale=True, delay=1) as progress:

        def copy(key: str, views: Sequence[Tensor]) -> None:
            stored = tensors[key].read()
            samples[key] = stored.flatten()[:: max(1, stored.numel() // _SAMPLES - 1)].tolist()
            # Of an adapter's parts, because another CPU may round their product otherwise.
            parts = [part.read() for part in tensors[key].parts] or [stored]
            checksums[key] = [_checksum(part) for part in parts if part.is_cpu]
            for view, rows in zip(views, stored.chunk(len(views)), strict=True):
                view.copy_(rows)
                if not torch.stack(view.aminmax()).isfinite().all():
                    raise CheckpointError(f"{key} in {tensors[key].file} holds NaN or infinity")
                progress.update(view.nbytes)

        for key in tensors:
            if key in places and not places[key][0].is_meta:
                copy(key, places[key])
        scratch = torch.cuda.Stream(device) if quantized and device.type == "cuda" else None
        for name, layer in quantized.items():  # So only one matrix is ever there at full precision.
            with _side_stream(scratch):
                weight = torch.empty_like(layer.weight, device=device)
                for key, rows in stored_parts(f"{name}.weight", weight).items():
                    copy(TRANSFORMER + key, [rows])
                quantize(layer, weight, str(plan.weights))
            layer.weight = nn.Parameter(layer.weight.clone(), requires_grad=False)
    values = [value for key in sorted(samples) for value in samples[key]]
    return WeightFingerprint(torch.tensor(values), checksums)


def _checksum(tensor: Tensor) -> int:
    """The sum of its 64-bit words. That is cheaper than a hash, and each start reads 46 GB."""
    data = tensor.flatten().view(torch.uint8).numpy()
    whole = len(data) // 8 * 8
    return int(data[:whole].view(np.uint64).sum()) + int.from_bytes(data[whole:], "little")


def load_vae(networks: Networks, tensors: Mapping[str, LazyTensor], device: torch.device) -> None:
    """Load the VAE alone, which is all that decoding latents needs."""
    networks.vae.to_empty(device=device)
    for key, (weight,) in networks.vae.stored().items():
        weight.copy_(tensors[VAE + key].read())


@contextmanager
def _side_stream(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """Allocate in `stream`, which has memory of its own, so that no gaps are left elsewhere."""
    if stream is None:
        yield
        return
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream().wait_stream(stream)


def _allocate(
    networks: Networks, device: torch.device, plan: MemoryPlan, encoders: bool, later: set[Any]
) -> None:
    """Give a skeleton empty memory, except for the tensors in `later`."""
    for layer in networks.vae.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d):  # Both cuDNN and the CPU convolve faster so.
            layout = torch.channels_last_3d if layer.weight.ndim == 5 else torch.channels_last
            layer.weight.data = layer.weight.to(memory_format=layout)
    modules = list((networks if encoders else networks.transformer).modules())
    offloaded = set(offloadable(networks) if plan.offload else ())
    offload([module for module in modules if module in offloaded], device, owner=networks)
    for module in (module for module in modules if module not in offloaded):
        for name, parameter in list(module.named_parameters(recurse=False)):
            if parameter not in later:
                empty = torch.empty_like(parameter, device=device)
                setattr(module, name, nn.Parameter(empty, requires_grad=False))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, torch.empty_like(buffer, device=device))
    networks.image_encoder.fill_buffers()


def stored_shapes(networks: Networks) -> dict[str, tuple[int, ...]]:
    """The shape of each tensor that a checkpoint of these networks holds."""
    places = networks.stored().items()
    return {key: (sum(map(len, views)), *views[0].shape[1:]) for key, views in places}
