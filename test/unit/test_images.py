"""Images as drivers send them."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from dreamzero_ros.schema import InputError
from dreamzero_ros.sensing import images
from dreamzero_ros.utils.images import fit
from support.reference import assert_close
from support.rig import image
from support.robots import compressed, encoded

RGB = np.random.default_rng(0).integers(0, 256, (18, 32, 3), np.uint8)
ORANGE = np.full((18, 32, 3), (220, 120, 30), np.uint8)
JPEG = encoded(RGB, ".jpg")


def decode(message):
    images.check(message)
    return images.decode(message)


def mosaic(pattern):
    tile = np.array([dict(r=220, g=120, b=30)[colour] for colour in pattern], np.uint8)  # noqa: C408
    return np.tile(tile.reshape(2, 2), (9, 16))


@pytest.mark.parametrize("bridge", [True, False], ids=["cv_bridge", "NumPy"])
@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    ("encoding", "channels"),
    [
        ("rgb8", [0, 1, 2]),
        ("bgr8", [2, 1, 0]),
        ("rgba8", [0, 1, 2, 0]),
        ("bgra8", [2, 1, 0, 1]),
        ("mono8", [1]),
    ],
)
def test_lossless_encodings_give_the_same_pixels(encoding, channels, padding, bridge, monkeypatch):
    if bridge:
        pytest.importorskip("cv_bridge")
        assert images.load_bridge() is not None
    else:
        monkeypatch.setattr(images, "load_bridge", lambda: None)
    expected = RGB[..., [1, 1, 1]] if encoding == "mono8" else RGB
    assert_close(decode(image(0, RGB[..., channels], encoding, padding)), expected, 0)


@pytest.mark.parametrize("padding", [0, 4])
@pytest.mark.parametrize(("encoding", "order"), [("yuv422", "uyvy"), ("yuv422_yuy2", "yuyv")])
def test_both_yuv_orders_keep_their_colour(encoding, order, padding):
    orange = {"y": 136, "u": 74, "v": 178}  # By BT.601.
    pixels = np.tile(np.array([orange[part] for part in order], np.uint8), (18, 16)).reshape(
        18, 32, 2
    )
    assert_close(decode(image(0, pixels, encoding, padding)), ORANGE, 2)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_patterns_keep_their_colour(pattern):
    assert_close(decode(image(0, mosaic(pattern), f"bayer_{pattern}8")), ORANGE, 0)
    packed = compressed(0, encoded(mosaic(pattern)), f"bayer_{pattern}8; png compressed ")
    assert_close(decode(packed), ORANGE, 0)


@pytest.mark.parametrize(
    "kind", ["png", "", "rgb8; png compressed bgr8", "bgr8; png compressed bgr8"]
)
def test_png_is_lossless(kind):
    assert_close(decode(compressed(0, encoded(RGB), kind)), RGB, 0)


@pytest.mark.parametrize("suffix", [".tiff", ".bmp", ".webp", ".ppm"])
def test_other_lossless_files_give_the_same_pixels(suffix):
    assert_close(
        decode(compressed(0, encoded(RGB, suffix), f"bgr8; {suffix[1:]} compressed ")), RGB, 0
    )


@pytest.mark.parametrize("padding", [0, 4])
@pytest.mark.parametrize(("encoding", "chroma"), [("nv12", (74, 178)), ("nv21", (178, 74))])
def test_planar_yuv_keeps_its_colour(encoding, chroma, padding):
    planes = np.vstack([np.full((18, 32), 136), np.tile(chroma, (9, 16))]).astype(np.uint8)
    message = replace(image(0, planes, encoding, padding), height=18)
    assert_close(decode(message), ORANGE, 2)
    assert_close(decode(replace(message, step=len(message.data) // 18)), ORANGE, 2)


@pytest.mark.parametrize("order", ["<u2", ">u2"])
@pytest.mark.parametrize(
    ("encoding", "pixels", "expected"),
    [
        ("rgb16", RGB, RGB),
        ("bgra16", RGB[..., [2, 1, 0, 0]], RGB),
        ("bayer_grbg16", mosaic("grbg"), ORANGE),
    ],
)
def test_16_bits_give_their_upper_8_in_either_byte_order(encoding, pixels, expected, order):
    wide = (pixels.astype(int) * 256 + 77).astype(order)
    message = replace(image(0, wide, encoding, padding=3), is_bigendian=order == ">u2")
    assert_close(decode(message), expected, 0)


def test_16_bits_may_come_as_png():
    assert_close(decode(compressed(0, encoded(RGB.astype("u2") * 257), "rgb16; png")), RGB, 0)
    packed = encoded(mosaic("rggb").astype("u2") * 257)
    assert_close(decode(compressed(0, packed, "bayer_rggb16; png compressed ")), ORANGE, 0)


def test_a_jpeg_may_be_padded_after_its_end():
    assert_close(decode(compressed(0, JPEG + bytes(99))), decode(compressed(0, JPEG)), 0)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (image(0, np.zeros((18, 32), np.uint16), "16UC1"), "depth image"),
        (image(0, np.zeros((18, 32), np.float32), "32FC1"), "depth image"),
        (compressed(0, bytes(12) + encoded(RGB), "16UC1; compressedDepth png"), "depth image"),
        (compressed(0, encoded(np.zeros((18, 32), np.uint16)), "png"), "depth image"),
        (image(0, RGB, "8UC3"), "'8uc3'; publish rgb8"),
        (replace(image(0, RGB[..., 0], "nv12"), width=40), "wrong length"),
        (replace(image(0, RGB[..., 0], "nv12"), height=13), "even sides"),
        (compressed(0, b"\0\0\0\1\x67" + bytes(99), "h264"), "h264 video"),
        (compressed(0, b"\0\0\0\1\x40" + bytes(99), ""), "H.264 or H.265 video"),
        (compressed(0, b"\x12\0" + bytes(99), "AV1"), "av1 video"),
        (replace(image(0, RGB), height=19), "wrong length"),
        (replace(image(0, RGB), encoding="rgba8"), "wrong length"),
        (replace(image(0, RGB), width=0), "0×18"),
        (compressed(0, b""), "corrupt"),
        (compressed(0, JPEG[: len(JPEG) * 3 // 4]), "corrupt"),
        (compressed(0, b"\xff\xd8\xff" + bytes(50) + b"\xff\xd9"), "corrupt"),
        (compressed(0, encoded(RGB)[:200]), "corrupt"),
        (compressed(0, encoded(np.zeros((4, 9000), np.uint8))), "9000×4"),
    ],
)
def test_a_bad_image_is_refused_with_its_cause(message, words):
    with pytest.raises(InputError, match=words):
        decode(message)


def test_a_larger_image_is_averaged_down():
    assert_close(fit(cv2.resize(RGB, (128, 72), interpolation=cv2.INTER_NEAREST), (32, 18)), RGB, 0)


def test_another_aspect_ratio_is_cropped_and_not_stretched():
    assert_close(fit(np.pad(RGB, ((3, 3), (0, 0), (0, 0))), (32, 18)), RGB, 0)
