"""msgpack with NumPy arrays, and the names in DreamZero's messages."""

import math
import re
from collections.abc import Callable
from itertools import count
from typing import Any

import msgpack
import numpy as np

from dreamzero_ros.schema import Embodiment, InputError

MAX_MESSAGE_BYTES = 64 << 20
PROTOCOL_VERSION = 1
PROTOCOL_HEADER = "DreamZero-Protocol"
"""Our server gives the version in this HTTP header, because clients refuse more handshake keys."""
OBSERVATION = "observation/"

Encoding = Callable[[object], dict[bytes, object]]
"""How an array becomes a map. Two modules are called msgpack_numpy, and they differ in that."""

_MAX_ITEMS = _MAX_CONTAINERS = 1024
_DTYPES = re.compile(r"[<>|=](b1|[iu][1248]|f[248])")
# The protocol counts DROID's cameras from 0, and its checkpoints from 1.
_DROID_VIEWS = {
    "exterior_image_1_left": "exterior_image_0_left",
    "exterior_image_2_left": "exterior_image_1_left",
}


def view_keys(embodiment: Embodiment) -> dict[str, str]:
    """For each view, its key in a request."""
    names = _DROID_VIEWS if _DROID_VIEWS.keys() <= set(embodiment.views) else {}
    return {view: OBSERVATION + names.get(view, view) for view in embodiment.views}


def state_keys(embodiment: Embodiment) -> dict[str, str]:
    """For each state key, its key in a request."""
    return {key: OBSERVATION + key for key in embodiment.state_keys}


def openpi_encoding(value: object) -> dict[bytes, object]:
    """Encode an array as openpi's msgpack_numpy does."""
    if isinstance(value, np.ndarray):
        parts = {b"data": value.tobytes(), b"dtype": value.dtype.str, b"shape": value.shape}
        return {b"__ndarray__": True, **parts}
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    raise TypeError(f"cannot send a {type(value).__name__}")


def pypi_encoding(value: object) -> dict[bytes, object]:
    """Encode an array as PyPI's msgpack-numpy does, which MolmoSpaces uses.

    That library is not used here, because its decoder would unpickle.
    """
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"cannot send a {type(value).__name__}")
    parts = {b"type": value.dtype.str, b"kind": b"", b"shape": value.shape}
    return {b"nd": isinstance(value, np.ndarray), **parts, b"data": value.tobytes()}


def pack(content: object, encoding: Encoding = openpi_encoding) -> bytes:
    return msgpack.packb(content, default=encoding)


def unpack(data: bytes) -> Any:
    return unpack_with_encoding(data)[0]


def unpack_with_encoding(data: bytes) -> tuple[Any, Encoding]:
    """The content, and the encoding to answer in. What it allocates is bounded by its size."""
    containers = count(1)
    encoding: Encoding = openpi_encoding

    def counted(container: Any) -> Any:
        nonlocal encoding
        if next(containers) > _MAX_CONTAINERS:
            raise InputError(f"the message has over {_MAX_CONTAINERS} lists and maps; send arrays")
        if not isinstance(container, dict):
            return container
        if b"nd" in container:
            encoding = pypi_encoding
            return _from_pypi(container)
        return _from_openpi(container)

    limits = {"max_array_len": _MAX_ITEMS, "max_map_len": _MAX_ITEMS, "max_ext_len": 0}
    try:
        content = msgpack.unpackb(data, list_hook=counted, object_hook=counted, **limits)
    except InputError:
        raise
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise InputError(
            f"the message is not msgpack within our limits ({error!r:.200}); "
            "pack it with openpi's msgpack_numpy"
        ) from error
    return content, encoding


def _from_openpi(content: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in content:
        return content.get(b"data")
    if b"__ndarray__" not in content:
        return content
    return _array(content.get(b"data"), content.get(b"dtype"), content.get(b"shape"))


def _from_pypi(content: dict[Any, Any]) -> Any:
    data = content.get(b"data")
    dtype = content.get(b"type")
    if content[b"nd"] is False:
        return _array(data, dtype, []).item()
    return _array(data, dtype, content.get(b"shape"))


def _array(data: object, dtype: object, shape: object) -> np.ndarray:
    if not isinstance(dtype, str) or not _DTYPES.fullmatch(dtype):
        raise InputError(f"an array has the dtype {dtype!r:.40}; send integers or floats")
    if not isinstance(shape, list) or len(shape) > 5 or not isinstance(data, bytes):
        raise InputError("an array needs bytes as its data, and a shape of at most 5 sizes")
    if not all(type(size) is int and 0 <= size <= MAX_MESSAGE_BYTES for size in shape):
        raise InputError(f"an array has the shape {shape!r:.80}; send whole numbers")
    if math.prod(shape) * np.dtype(dtype).itemsize != len(data):
        raise InputError(f"an array of {dtype} {shape} has {len(data)} bytes; fix the sender")
    return np.frombuffer(data, dtype).reshape(shape)
