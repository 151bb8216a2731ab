"""Checking picture messages when they arrive, and decoding the few that are used."""

import io
from functools import cache
from typing import Any

import cv2
import numpy as np
from PIL import Image

from dreamzero_ros.schema.errors import InputError, listing
from dreamzero_ros.schema.observation import MAX_PICTURE_SIDE

MAX_MESSAGE_BYTES = 64 << 20

# Bytes a pixel, and the conversion. OpenCV names a Bayer pattern by its second row.
_ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
}
_DEPTH = ("16uc1", "32fc1", "mono16")
_IS_DEPTH = "it is a depth image; name the camera's colour topic in the profile"
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"


def check(message: Any) -> None:
    """Refuse an Image or a CompressedImage for all that shows without decoding it."""
    if len(message.data) > MAX_MESSAGE_BYTES:
        raise InputError(f"it is larger than {MAX_MESSAGE_BYTES >> 20} MiB; lower the resolution")
    if hasattr(message, "format"):
        _check_compressed(message)
    else:
        _check_raw(message)


def decode(message: Any) -> np.ndarray:
    """H×W×3 uint8 RGB, from a message that passed `check`."""
    if hasattr(message, "format"):
        pixels, encoding = _decompress(message)
    else:
        pixels, encoding = _pixels(message), message.encoding.lower()
    conversion = _ENCODINGS[encoding][1]
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _check_size(width: int, height: int) -> None:
    if not 4 <= min(width, height) <= max(width, height) <= MAX_PICTURE_SIDE:
        raise InputError(f"it is {width}×{height}; give 4 to {MAX_PICTURE_SIDE} pixels a side")


def _check_raw(message: Any) -> None:
    encoding, width, height = message.encoding.lower(), message.width, message.height
    if encoding in _DEPTH:
        raise InputError(f"its encoding is {message.encoding}, so {_IS_DEPTH}")
    if encoding not in _ENCODINGS:
        raise InputError(f"its encoding is {encoding[:32]!r}; publish {listing(_ENCODINGS, 20)}")
    _check_size(width, height)
    depth = _ENCODINGS[encoding][0]
    if message.step < width * depth or len(message.data) != message.step * height:
        raise InputError(
            "its buffer has the wrong length: "
            f"{len(message.data)} bytes in rows of {message.step}, "
            f"for {width}×{height} {encoding}; fix the publisher"
        )
    if depth == 2 and width % 2:
        raise InputError(f"it is {width} wide, but {encoding} needs an even width")


def _check_compressed(message: Any) -> None:
    if any(word in message.format.lower() for word in ("depth", *_DEPTH)):
        raise InputError(_IS_DEPTH)
    data = bytes(message.data)
    if not data.startswith((_JPEG, _PNG)):
        raise InputError("it is corrupt, or neither JPEG nor PNG; check the camera's driver")
    # A decoder would fill the missing part with grey. Some cameras pad after the end marker.
    if data.startswith(_JPEG) and data.rfind(b"\xff\xd9") <= data.rfind(b"\xff\xda"):
        raise InputError("its JPEG is corrupt: the end is missing; check the camera's link")


@cache
def load_bridge() -> Any:
    try:
        from cv_bridge import CvBridge

        bridge = CvBridge()
        bridge.encoding_to_dtype_with_channels("rgb8")  # Loads its compiled part, if it has one.
    except Exception:  # Absent, or built for another NumPy or OpenCV: each fails in its own way.
        return None
    return bridge


def _pixels(message: Any) -> np.ndarray:
    """cv_bridge only passes through: its builds crash in conversions, and fail on padded rows."""
    depth = _ENCODINGS[message.encoding.lower()][0]
    row = message.width * depth
    plain = message.encoding in ("rgb8", "bgr8", "rgba8", "bgra8", "mono8")
    if plain and message.step == row and (bridge := load_bridge()):
        return bridge.imgmsg_to_cv2(message, "passthrough")
    rows = np.frombuffer(message.data, np.uint8).reshape(message.height, message.step)
    return rows[:, :row].reshape(message.height, message.width, depth)


def _decompress(message: Any) -> tuple[np.ndarray, str]:
    corrupt = InputError("it is corrupt and cannot be decoded; check the camera's link")
    try:  # The header first, so that a few bytes cannot ask for gigabytes.
        with Image.open(io.BytesIO(message.data), formats=("JPEG", "PNG")) as header:
            size, mode = header.size, header.mode
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise corrupt from error
    _check_size(*size)
    if mode.startswith("I"):
        raise InputError(_IS_DEPTH)
    # image_transport writes "rgb8; jpeg compressed bgr8": the camera's encoding, then the file's.
    source, _, stored = message.format.lower().partition(";")
    mosaic = source.startswith("bayer") and source in _ENCODINGS and mode == "L"
    flags = cv2.IMREAD_GRAYSCALE if mosaic else cv2.IMREAD_COLOR
    pixels = cv2.imdecode(
        np.frombuffer(message.data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION
    )
    if pixels is None:
        raise corrupt
    return pixels, source if mosaic else "rgb8" if "compressed rgb" in stored else "bgr8"
