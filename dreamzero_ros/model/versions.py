"""Which releases of torch and torchao work together. pip cannot tell: torchao names no torch."""

from importlib.util import find_spec

import torch

from dreamzero_ros.schema.errors import DreamZeroError

# From each release of torch on, the torchao to install. The source is pytorch/ao's own table.
_TORCHAO_FOR_TORCH = (("2.11", "0.18.0"), ("2.10", "0.16.0"), ("2.9", "0.15.0"), ("2.0", "0.13.0"))


def torch_is_at_least(release: str) -> bool:
    """A vendor's pre-release, such as 2.9.0a0+145a3a7, counts as its release."""
    ours, wanted = (tuple(map(int, v.split(".")[:2])) for v in (torch.__version__, release))
    return ours >= wanted


def has_torchao() -> bool:
    return find_spec("torchao") is not None


def torchao_command() -> str:
    """What installs the torchao that suits this torch."""
    release = next(torchao for first, torchao in _TORCHAO_FOR_TORCH if torch_is_at_least(first))
    return f"pip install torchao=={release}"


def check_torchao() -> None:
    """Name the cause if an installed torchao is about to break every other import."""
    if not has_torchao():
        return
    try:
        import torchao.quantization  # noqa: F401
    except (ImportError, AttributeError) as error:
        raise DreamZeroError(
            f"the installed torchao does not work with torch {torch.__version__} ({error}); "
            f"run `{torchao_command()}`, or uninstall it"
        ) from error
