"""Checking image messages when they arrive, and decoding the few that are used."""

import io
import re
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from dreamzero_ros.schema.errors import InputError, listing
from dreamzero_ros.schema.observation import MAX_IMAGE_SIDE

MAX_MESSAGE_BYTES = 64 << 20

# OpenCV names a Bayer pattern by its second row.
_COLOURS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}


class _Encoding(NamedTuple):
    """How an Image holds its pixels."""

    channels: int
    to_rgb: int | None
    """OpenCV's conversion."""
    sample_bytes: int = 1
    rows: float = 1
    """The buffer's rows for each of the image's. It is more where colour follows brightness."""


_ENCODINGS = {
    **{f"{name}8": _Encoding(*colour) for name, colour in _COLOURS.items()},
    "mono8": _Encoding(1, cv2.COLOR_GRAY2RGB),
    "yuv422": _Encoding(2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": _Encoding(2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": _Encoding(2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": _Encoding(2, cv2.COLOR_YUV2RGB_YUY2),
    "nv12": _Encoding(1, cv2.COLOR_YUV2RGB_NV12, rows=1.5),
    "nv21": _Encoding(1, cv2.COLOR_YUV2RGB_NV21, rows=1.5),
    **{f"{name}16": _Encoding(*colour, sample_bytes=2) for name, colour in _COLOURS.items()},
}
_DEPTH_ENCODINGS = ("16uc1", "32fc1", "mono16")
_IS_DEPTH = "it is a depth image; name the camera's colour topic in the profile"

_FILE_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "JPEG2000", "PPM", "SUN", "GIF", "AVIF")
"""What OpenCV decodes to 8 or 16 bits, by the names of Pillow, which reads the file's header."""
_VIDEO_CODEC = re.compile(r"h\.?26[456]|hevc|x26[45]|avc|av1|vp[89]|mpeg|theora")
_VIDEO_TYPES = ("CompressedVideo", "FFMPEGPacket", "theora_image_transport/msg/Packet")
_NO_VIDEO = "which is not supported; publish single images, raw or as JPEG or PNG"
_CORRUPT = "it is corrupt, or no image file; check the camera's driver and link"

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
    return to_rgb(*unpack(message))


def unpack(message: Any) -> tuple[np.ndarray, str]:
    """The pixels of a message that passed `check`, in 8 bits, and the encoding that they are in."""
    if hasattr(message, "format"):
        return _decompress(message)
    return _raw_pixels(message), message.encoding.lower()


def to_rgb(pixels: np.ndarray, encoding: str) -> np.ndarray:
    conversion = _ENCODINGS[encoding].to_rgb
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def decode_file(data: bytes) -> np.ndarray:
    """Check and decode the bytes of an image file, as if they had come in a message."""
    message = SimpleNamespace(format="", data=data)
    check(message)
    return decode(message)


def video_refusal(kind: str) -> str:
    """For a message type that holds a video stream, say that it is not taken. Or return ""."""
    return f"it is video, as {kind}, {_NO_VIDEO}" if kind.endswith(_VIDEO_TYPES) else ""


def _check_size(width: int, height: int) -> None:
    if not 4 <= min(width, height) <= max(width, height) <= MAX_IMAGE_SIDE:
        raise InputError(f"it is {width}×{height}; give 4 to {MAX_IMAGE_SIDE} pixels a side")


def _check_raw(message: Any) -> None:
    encoding = message.encoding.lower()
    width, height = message.width, message.height
    if encoding in _DEPTH_ENCODINGS:
        raise InputError(f"its encoding is {message.encoding}, so {_IS_DEPTH}")
    if encoding not in _ENCODINGS:
        raise InputError(f"its encoding is {encoding[:32]!r}; publish {listing(_ENCODINGS, 24)}")
    _check_size(width, height)
    layout = _ENCODINGS[encoding]
    if (layout.channels == 2 and width % 2) or (layout.rows > 1 and (width % 2 or height % 2)):
        raise InputError(f"it is {width}×{height}, but {encoding} needs even sides")
    step = _row_step(message)
    row_bytes = width * layout.channels * layout.sample_bytes
    if step < row_bytes or len(message.data) != step * height * layout.rows:
        raise InputError(
            "its buffer has the wrong length: "
            f"{len(message.data)} bytes in rows of {message.step}, "
            f"for {width}×{height} {encoding}; fix the publisher"
        )


def _row_step(message: Any) -> int:
    """The bytes from one row of the buffer to the next."""
    rows = _ENCODINGS[message.encoding.lower()].rows
    # For NV12, some drivers give the buffer's length divided by the image's height.
    if rows > 1 and message.step * message.height == len(message.data):
        return int(message.step / rows)
    return message.step


def _check_compressed(message: Any) -> None:
    described = message.format.lower()
    if any(word in described for word in ("depth", *_DEPTH_ENCODINGS)):
        raise InputError(_IS_DEPTH)
    data = bytes(message.data)
    if data.startswith(_JPEG_START):
        # A decoder would fill the missing part with grey. Some cameras pad after the end marker.
        if data.rfind(_JPEG_END) <= data.rfind(_JPEG_SCAN):
            raise InputError("its JPEG is corrupt: the end is missing; check the camera's link")
    elif not data.startswith(_PNG_START):
        if codec := _VIDEO_CODEC.search(described):
            raise InputError(f"it is {codec[0]} video, {_NO_VIDEO}")
        if data.startswith((b"\0\0\1", b"\0\0\0\1")):
            raise InputError(f"it is H.264 or H.265 video, {_NO_VIDEO}")
        _file_header(message)


def warm_up() -> None:
    """Load the decoders. On a busy computer, that would hold the first image up for seconds."""
    load_bridge()
    for suffix in (".jpg", ".png"):
        decode_file(cv2.imencode(suffix, np.zeros((8, 8, 3), np.uint8))[1].tobytes())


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
    """Return an Image's pixels in its own encoding, in 8 bits and without the padding of rows."""
    layout = _ENCODINGS[message.encoding.lower()]
    row_bytes = message.width * layout.channels * layout.sample_bytes
    # cv_bridge only passes through: its builds crash in conversions, and fail on padded rows.
    plain = message.encoding in ("rgb8", "bgr8", "rgba8", "bgra8", "mono8")
    if plain and message.step == row_bytes and (bridge := load_bridge()):
        return bridge.imgmsg_to_cv2(message, "passthrough")
    rows = np.frombuffer(message.data, np.uint8).reshape(-1, _row_step(message))[:, :row_bytes]
    if layout.sample_bytes == 2:  # The upper byte of each sample.
        rows = np.ascontiguousarray(rows[:, 0::2] if message.is_bigendian else rows[:, 1::2])
    return rows.reshape(len(rows), message.width, layout.channels)


def _file_header(message: Any) -> tuple[tuple[int, int], str]:
    """The size and Pillow's mode of a CompressedImage, which is not decoded for that."""
    Image.init()
    formats = [name for name in _FILE_FORMATS if name in Image.OPEN]
    try:
        with Image.open(io.BytesIO(message.data), formats=formats) as header:
            return header.size, header.mode
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(_CORRUPT) from error


def _decompress(message: Any) -> tuple[np.ndarray, str]:
    size, mode = _file_header(message)  # First, so that a few bytes cannot ask for gigabytes.
    _check_size(*size)
    # image_transport writes "rgb8; jpeg compressed bgr8": the camera's encoding, then the file's.
    source = message.format.lower().partition(";")[0]
    wide = mode.startswith(("I", "F"))
    mosaic = source.startswith("bayer") and source in _ENCODINGS and (wide or mode == "L")
    if wide and not mosaic:
        raise InputError(_IS_DEPTH)
    one_channel = mosaic or mode == "L"
    flags = cv2.IMREAD_GRAYSCALE if one_channel else cv2.IMREAD_COLOR
    pixels = cv2.imdecode(
        np.frombuffer(message.data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION
    )
    if pixels is None:
        raise InputError(_CORRUPT)
    if one_channel:
        return pixels, source if mosaic else "mono8"
    return pixels, "rgb8" if "compressed rgb" in message.format.lower() else "bgr8"
