"""Host memory while a full-size checkpoint of sparse files is loaded.

Without a GPU, every weight is a view of one scratch buffer, which stands in for the device.
"""

import json
import math
import resource
import struct
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch

from dreamzero_ros.bench.sizes import skeleton
from dreamzero_ros.model.loading import choose_device, load_weights, stored_shapes
from dreamzero_ros.model.memory import GIB
from dreamzero_ros.model.shards import list_tensors
from dreamzero_ros.schema.runtime import MemoryPlan

SHARDS = 10


def write_sparse(folder: Path, shapes: dict[str, tuple[int, ...]]) -> None:
    places = {key: f"model-{i * SHARDS // len(shapes)}.safetensors" for i, key in enumerate(shapes)}
    for shard in set(places.values()):
        header, end = {}, 0
        for key in (key for key in shapes if places[key] == shard):
            offsets = [end, end := end + 2 * math.prod(shapes[key])]
            header[key] = {"dtype": "BF16", "shape": shapes[key], "data_offsets": offsets}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with (folder / shard).open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            file.truncate(file.tell() + end)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / GIB


def main() -> None:
    networks, device = skeleton("14b", torch.bfloat16).networks, choose_device("auto")
    shapes = stored_shapes(networks)
    sizes = [math.prod(shape) for shape in shapes.values()]
    scratch, allocate = torch.ones(max(sizes), dtype=torch.bfloat16), torch.empty_like

    def stand_in(like: torch.Tensor, device: torch.device) -> torch.Tensor:
        on_scratch = device.type == "cpu" and like.is_floating_point()
        return (
            scratch[: like.numel()].view(like.shape)
            if on_scratch
            else allocate(like, device=device)
        )

    with tempfile.TemporaryDirectory() as folder, patch.object(torch, "empty_like", stand_in):
        write_sparse(Path(folder), shapes)
        before, start = peak(), time.monotonic()
        load_weights(networks, list_tensors(Path(folder)), device, MemoryPlan())
    print(
        f"Loaded {2 * sum(sizes) / GIB:.1f} GiB in {time.monotonic() - start:.0f} s. Peak host "
        "memory rose by "
        f"{peak() - before:.2f} GiB; the largest tensor has {2 * max(sizes) / GIB:.2f} GiB."
    )


if __name__ == "__main__":
    main()
