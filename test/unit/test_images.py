"""Pictures as drivers send them."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.pictures import fit
from dreamzero_ros.sensing import images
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


def test_a_jpeg_may_be_padded_after_its_end():
    assert_close(decode(compressed(0, JPEG + bytes(99))), decode(compressed(0, JPEG)), 0)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (image(0, np.zeros((18, 32), np.uint16), "16UC1"), "depth image"),
        (image(0, np.zeros((18, 32), np.float32), "32FC1"), "depth image"),
        (compressed(0, bytes(12) + encoded(RGB), "16UC1; compressedDepth png"), "depth image"),
        (compressed(0, encoded(np.zeros((18, 32), np.uint16)), "png"), "depth image"),
        (image(0, RGB, "nv21"), "'nv21'; publish rgb8"),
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
def test_a_bad_picture_is_refused_with_its_cause(message, words):
    with pytest.raises(InputError, match=words):
        decode(message)


def test_a_larger_picture_is_averaged_down():
    assert_close(fit(cv2.resize(RGB, (128, 72), interpolation=cv2.INTER_NEAREST), (32, 18)), RGB, 0)


def test_another_aspect_ratio_is_cropped_and_not_stretched():
    assert_close(fit(np.pad(RGB, ((3, 3), (0, 0), (0, 0))), (32, 18)), RGB, 0)
