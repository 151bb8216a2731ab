"""What a GPU and its host offer."""

import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

from dreamzero_ros.model.device import device_guard

_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class GpuInfo:
    """A GPU: its name, its compute capability and its free memory."""

    name: str
    capability: tuple[int, int]
    free: int
    """Bytes."""
    unified: bool = False
    """Whether its memory is the host's, as on a Jetson."""

    @property
    def has_fp8(self) -> bool:
        return self.capability >= (8, 9)

    @property
    def has_nvfp4(self) -> bool:
        return self.capability >= (10, 0)

    @property
    def fast_formats(self) -> tuple[str, ...]:
        """The narrow formats that it multiplies in, fastest first. Before Hopper, that is int8."""
        if self.has_nvfp4:
            return ("nvfp4", "w8a8", "fp8")
        if self.capability >= (9, 0):
            return ("fp8", "w8a8")
        return ("w8a8", "fp8") if self.has_fp8 else ("w8a8",)


def read_gpu_info(device: torch.device) -> GpuInfo | None:
    """Describe a GPU as it is now. Any other device gives None."""
    if device.type != "cuda":
        return None
    properties = torch.cuda.get_device_properties(device)
    unified = bool(properties.is_integrated)
    with device_guard(device):
        torch.cuda.empty_cache()
        # With unified memory, CUDA counts the page cache as used, although Linux would give it up.
        free = _available_host_bytes() if unified else torch.cuda.mem_get_info(device)[0]
    return GpuInfo(properties.name, (properties.major, properties.minor), free, unified)


def enable_expandable_segments() -> None:
    """Let torch's allocator grow its segments, which saves over 2 GiB at 14B on a full card.

    It holds for the whole process, so a user's own setting is left alone.
    """
    if not os.environ.keys() & {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # Its successor is missing before 2.10.
            torch.cuda.memory._set_allocator_settings("expandable_segments:True")


def host_bytes() -> int:
    """The size of the computer's memory, or the limit of the container that we are in."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _MEMORY_LIMIT.read_text().strip() if _MEMORY_LIMIT.exists() else ""
    return min(physical, int(limit)) if limit.isdecimal() else physical


def _available_host_bytes() -> int:
    (kibibytes,) = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    return int(kibibytes) * 1024
