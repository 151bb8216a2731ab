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

# Each encoding's bytes per pixel, and its conversion to RGB.
# OpenCV names a Bayer pattern by its second row.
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
_DEPTH_ENCODINGS = ("16uc1", "32fc1", "mono16")
_IS_DEPTH = "it is a depth image; name the camera's colour topic in the profile"

_PNG_START = b"\x89PNG"
_JPEG_START = b"\xff\xd8\xff"
_JPEG_SCAN = b"\xff\xda"
_JPEG_END = b"\xff\xd9"


def check(message: Any) -> None:
    """Raise `InputError` if an Image or CompressedImage has a fault that shows without decoding."""
    if len(message.data) > MAX_MESSAGE_BYTES:
        raise InputError(f"it is larger than {MAX_MESSAGE_BYTES >> 20} MiB; lower the resolution")
    if hasattr(message, "format"):
        _check_compressed(message)
    else:
        _check_raw(message)


def decode(message: Any) -> np.ndarray:
    """Decode a message that passed `check` into H×W×3 uint8 RGB."""
    if hasattr(message, "format"):
        pixels, encoding = _decompress(message)
    else:
        pixels = _raw_pixels(message)
        encoding = message.encoding.lower()
    conversion = _ENCODINGS[encoding][1]
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _check_size(width: int, height: int) -> None:
    if not 4 <= min(width, height) <= max(width, height) <= MAX_PICTURE_SIDE:
        raise InputError(f"it is {width}×{height}; give 4 to {MAX_PICTURE_SIDE} pixels a side")


def _check_raw(message: Any) -> None:
    encoding = message.encoding.lower()
    width, height = message.width, message.height
    if encoding in _DEPTH_ENCODINGS:
        raise InputError(f"its encoding is {message.encoding}, so {_IS_DEPTH}")
    if encoding not in _ENCODINGS:
        raise InputError(f"its encoding is {encoding[:32]!r}; publish {listing(_ENCODINGS, 20)}")
    _check_size(width, height)
    pixel_bytes = _ENCODINGS[encoding][0]
    if message.step < width * pixel_bytes or len(message.data) != message.step * height:
        raise InputError(
            "its buffer has the wrong length: "
            f"{len(message.data)} bytes in rows of {message.step}, "
            f"for {width}×{height} {encoding}; fix the publisher"
        )
    if pixel_bytes == 2 and width % 2:
        raise InputError(f"it is {width} wide, but {encoding} needs an even width")


def _check_compressed(message: Any) -> None:
    if any(word in message.format.lower() for word in ("depth", *_DEPTH_ENCODINGS)):
        raise InputError(_IS_DEPTH)
    data = bytes(message.data)
    if not data.startswith((_JPEG_START, _PNG_START)):
        raise InputError("it is corrupt, or neither JPEG nor PNG; check the camera's driver")
    # A decoder would fill the missing part with grey. Some cameras pad after the end marker.
    if data.startswith(_JPEG_START) and data.rfind(_JPEG_END) <= data.rfind(_JPEG_SCAN):
        raise InputError("its JPEG is corrupt: the end is missing; check the camera's link")


@cache
def load_bridge() -> Any:
    """Return a `CvBridge`, or None where cv_bridge is missing or does not work."""
    try:
        from cv_bridge import CvBridge

        bridge = CvBridge()
        bridge.encoding_to_dtype_with_channels("rgb8")  # Loads its compiled part, if it has one.
    except Exception:  # Absent, or built for another NumPy or OpenCV: each fails in its own way.
        return None
    return bridge


def _raw_pixels(message: Any) -> np.ndarray:
    """Return an Image's pixels in its own encoding, without the padding of its rows."""
    pixel_bytes = _ENCODINGS[message.encoding.lower()][0]
    row_bytes = message.width * pixel_bytes
    # cv_bridge only passes through: its builds crash in conversions, and fail on padded rows.
    plain = message.encoding in ("rgb8", "bgr8", "rgba8", "bgra8", "mono8")
    if plain and message.step == row_bytes and (bridge := load_bridge()):
        return bridge.imgmsg_to_cv2(message, "passthrough")
    rows = np.frombuffer(message.data, np.uint8).reshape(message.height, message.step)
    return rows[:, :row_bytes].reshape(message.height, message.width, pixel_bytes)


def _decompress(message: Any) -> tuple[np.ndarray, str]:
    """Return a CompressedImage's pixels, and the encoding that they are in."""
    corrupt = InputError("it is corrupt and cannot be decoded; check the camera's link")
    try:  # The header first, so that a few bytes cannot ask for gigabytes.
        with Image.open(io.BytesIO(message.data), formats=("JPEG", "PNG")) as header:
            size = header.size
            mode = header.mode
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
    if mosaic:
        return pixels, source
    return pixels, "rgb8" if "compressed rgb" in stored else "bgr8"
