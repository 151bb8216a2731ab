"""Filling the networks from stored tensors, strictly and with bounded host memory."""

from collections.abc import Mapping

import torch
from torch import Tensor
from tqdm.auto import tqdm

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.networks import Networks, Shapes, Sizes
from dreamzero_ros.model.shards import Stored
from dreamzero_ros.schema.errors import CheckpointError, DreamZeroError, listing

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def choose_device(device: str | torch.device | None) -> torch.device:
    """The given device, or CUDA where there is a GPU."""
    if device in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda", "meta") or (index and not index.isdecimal()):
        raise DreamZeroError(f"device is {device!r}; choose auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise DreamZeroError(
            f"device is {device!r}, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs; check the driver and torch's build, or choose cpu"
        )
    return torch.device(str(device))


def choose_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    """The given dtype, or bfloat16 on anything but a CPU."""
    if dtype in (None, "auto"):
        return torch.float32 if device.type == "cpu" else torch.bfloat16
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise DreamZeroError(f"dtype is {dtype!r}; choose auto, {listing(_DTYPES)}")
    return _DTYPES[name]


def fitting_skeleton(config: Config, shapes: Shapes, dtype: torch.dtype) -> Networks:
    """Networks on the meta device that take exactly these tensors."""
    networks = Networks.skeleton(config, Sizes.from_shapes(shapes), dtype)
    wanted = {key: _joined_shape(views) for key, views in networks.stored().items()}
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


def list_shapes(tensors: Mapping[str, Stored]) -> Shapes:
    return {key: stored.shape for key, stored in tensors.items()}


def fill(networks: Networks, tensors: Mapping[str, Stored], device: torch.device) -> None:
    """Allocate a skeleton on `device`, and copy one tensor at a time into it."""
    networks.allocate(device)
    if device.type == "meta":
        return
    places = networks.stored()
    total = sum(view.nbytes for views in places.values() for view in views)
    with tqdm(desc="Loading weights", total=total, unit="B", unit_scale=True, delay=1) as progress:
        for key, stored in tensors.items():
            if key not in places:
                continue
            for view, rows in zip(places[key], stored.read().chunk(len(places[key])), strict=True):
                view.copy_(rows)
                if not torch.stack(view.aminmax()).isfinite().all():
                    raise CheckpointError(f"{key} in {stored.file} holds NaN or infinity")
                progress.update(view.nbytes)


def _joined_shape(views: list[Tensor]) -> list[int]:
    return [sum(len(view) for view in views), *views[0].shape[1:]]
