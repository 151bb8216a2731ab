"""Why torch sees no GPU."""

import ctypes
import os

import torch


def why_no_gpu() -> str:
    """The cause and its fix, or "" if torch does see a GPU."""
    if torch.cuda.is_available():
        return ""
    name = f"torch {torch.__version__}"
    if torch.version.cuda is None:
        return f"{name} is a build without CUDA; install a CUDA build of it"
    supported = _driver_cuda_version()
    if supported is None:
        return "there is no NVIDIA GPU, or its driver is not installed; see what `nvidia-smi` says"
    needed = int(torch.version.cuda.partition(".")[0])
    if supported[0] < needed:  # Within one major release, an older driver will do.
        return (
            f"the NVIDIA driver is too old: it supports CUDA {supported[0]}.{supported[1]}, and "
            f"{name} needs CUDA {needed}; update it, or install a torch for CUDA {supported[0]}"
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES is {visible!r}, which leaves no GPU; unset it"
    return "the NVIDIA driver finds no GPU; see what `nvidia-smi` says"


def _driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver supports, or None without a driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None
