"""The bytes that Inductor's kernels read and write, counted as they are launched."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from torch import Tensor
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

_NEAR = 16


@dataclass
class Traffic:
    bytes: int = 0


@contextmanager
def kernel_traffic() -> Iterator[Traffic]:
    """Matrix products, convolutions and attention are other libraries' kernels, and left out."""
    traffic, launch = Traffic(), CachingAutotuner.run

    def counted(kernel: Any, *arguments: Any, **options: Any) -> Any:
        named = dict(zip(kernel.fn.arg_names, arguments, strict=False))
        traffic.bytes += _bytes_moved(kernel.fn.src, named)
        return launch(kernel, *arguments, **options)

    with patch.object(CachingAutotuner, "run", counted):
        yield traffic


def _bytes_moved(source: str, arguments: dict[str, Any]) -> int:
    """Each access covers the kernel's range once, but no more than its whole tensor.

    Accesses whose constant offsets are near each other share their cache lines, and count as one.
    """
    points = math.prod(size for name, size in arguments.items() if re.fullmatch(r"\w+numel", name))
    total = 0
    for name, tensor in arguments.items():
        for kind in ("load", "store") if isinstance(tensor, Tensor) else ():
            offsets = re.findall(rf"tl\.{kind}\({name} \+ \((?:(\d+) \+ )?", source)
            accesses = {int(offset or 0) // _NEAR for offset in offsets}
            total += min(tensor.numel(), len(accesses) * points) * tensor.itemsize
    return total
