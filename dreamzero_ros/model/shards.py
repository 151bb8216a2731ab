"""Listing the tensors in safetensors files, and reading them one at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from dreamzero_ros.model.files import check_file, read_mapping
from dreamzero_ros.schema.errors import CheckpointError, listing

_FLOATS = ("BF16", "F16", "F32", "F64")


@dataclass(frozen=True)
class LazyTensor:
    """A tensor that has not been read yet."""

    shape: tuple[int, ...]
    file: Path
    read: Callable[[], Tensor]
    parts: tuple["LazyTensor", ...] = ()
    """The tensors that it is computed from, if it is not stored as it is."""


def list_tensors(folder: Path, stem: str = "model") -> dict[str, LazyTensor]:
    """Every tensor of `stem`.safetensors, or of the shards that its index names."""
    index = folder / f"{stem}.safetensors.index.json"
    if not index.exists():
        return _list_shard(folder / f"{stem}.safetensors")
    weight_map = read_mapping(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise CheckpointError(f"{index} has no weight_map; download it again")
    tensors: dict[str, LazyTensor] = {}
    for name in sorted(set(map(str, weight_map.values()))):
        if Path(name).name != name:
            raise CheckpointError(f"{index} names {name}, which is outside its folder")
        shard = _list_shard(folder / name)
        if repeated := shard.keys() & tensors.keys():
            raise CheckpointError(
                f"{folder / name} repeats tensors: {listing(sorted(repeated), 3)}"
            )
        tensors |= shard
    return tensors


def _list_shard(path: Path) -> dict[str, LazyTensor]:
    check_file(path)
    try:
        with safe_open(path, "pt") as file:
            keys = file.keys()
            headers = {key: file.get_slice(key) for key in keys}
            for key, header in headers.items():
                if header.get_dtype() not in _FLOATS:
                    raise CheckpointError(
                        f"{key} in {path} is {header.get_dtype()}; use an unquantized checkpoint"
                    )
            return {
                key: LazyTensor(tuple(header.get_shape()), path, partial(_read, path, key))
                for key, header in headers.items()
            }
    except SafetensorError as error:
        raise CheckpointError(
            f"{path} is truncated or damaged ({error}); download it again"
        ) from error


def _read(path: Path, key: str) -> Tensor:
    # Opened for each tensor, so that the pages of earlier ones leave this process's memory.
    with safe_open(path, "pt") as file:
        return file.get_tensor(key)
