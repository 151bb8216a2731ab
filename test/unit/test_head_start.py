"""Frames are decoded, stitched and encoded before their request, and that changes no chunk."""

from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest

from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.decoding import FrameDecoder
from support.reference import PORTABLE, Case, assert_close, load_pipeline
from support.swaying_arm import events

CASE = Case("nine-frames", PORTABLE)
FIRST, SECOND = CASE.observation(0), CASE.observation(1)


@pytest.fixture
def watched(monkeypatch):
    """An engine after its first chunk, and the work that it does on images from then on."""
    pipeline, work = load_pipeline(), []
    engine, stitch = LocalEngine(pipeline, CASE.sampling()), pipeline.stitcher.stitch
    engine.infer(FIRST, True)
    engine.prepare()
    monkeypatch.setattr(pipeline.stitcher, "stitch", lambda f: work.append("stitch") or stitch(f))
    encoder = pipeline.networks.vae.autoencoder.encoder
    encoder.register_forward_hook(lambda *_: work.append("encode"))
    return engine, encoder, work


def first_frames(count, spoilt=None):
    videos = {view: video[:count].copy() for view, video in SECOND.images.items()}
    if spoilt is not None:
        list(videos.values())[-1][spoilt, 9, 9] ^= 128  # Enough to outlast the resizing.
    return videos


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("spoilt", "stitched", "encoded"), [(None, 1, 1), (6, 2, 1), (4, 2, 3), (0, 2, 3)]
)
def test_only_what_was_not_foreseen_is_left_and_a_wrong_guess_is_not_used(
    watched, spoilt, stitched, encoded
):
    engine, _, work = watched
    for count in (2, 5):
        engine.prepare(first_frames(count))
    assert work == ["stitch"] * 2 + ["encode"] + ["stitch"] * 3 + ["encode"]
    engine.prepare(first_frames(8, spoilt))
    work.clear()
    assert_close(engine.infer(SECOND, False).absolute, CASE.golden["actions"][1], 1e-4)
    assert (work.count("stitch"), work.count("encode")) == (stitched, encoded)


@pytest.mark.heavy
def test_a_frame_that_differs_from_its_guess_by_one_bit_is_stitched_again(watched):
    engine, _, work = watched
    guess = first_frames(8)
    list(guess.values())[-1][4, 9, 9] ^= 1
    engine.prepare(guess)
    work.clear()
    assert_close(engine.infer(SECOND, False).absolute, CASE.golden["actions"][1], 1e-4)
    assert work.count("stitch") == 2


def test_a_still_scene_is_encoded_only_once(watched):
    engine, _, work = watched
    still = {view: video[:1].repeat(9, axis=0) for view, video in SECOND.images.items()}
    for count in (5, 8):
        engine.prepare({view: video[:count] for view, video in still.items()})
    engine.infer(replace(SECOND, images=still), False)
    assert work.count("encode") == 3


@pytest.mark.heavy
def test_a_preparation_that_fails_loses_nothing(watched):
    engine, encoder, _ = watched
    engine.infer(FIRST, True)
    with (
        encoder.mid_block.register_forward_hook(lambda *_: 1 / 0),
        pytest.raises(ZeroDivisionError),
    ):
        engine.prepare(first_frames(8))
    chunk = engine.infer(SECOND, False)
    assert not chunk.restarted
    assert_close(chunk.absolute, CASE.golden["actions"][1], 1e-4)


def test_what_was_foreseen_for_one_instruction_does_not_reach_the_next(watched, pipeline):
    engine, _, _ = watched
    other = replace(SECOND, instruction="something else")
    engine.prepare(first_frames(8))
    expected = InferenceSession(pipeline, CASE.sampling()).step(other).absolute
    assert_close(engine.infer(other, False).absolute, expected, 1e-5)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("mode", "latency", "most"),
    [("stop_and_go", 0.5, 3), ("stop_and_go", 4, 3), ("continuous", 0.5, 9)],
)
def test_an_armed_robots_request_finds_its_older_frames_decoded(mode, latency, most, monkeypatch):
    greys = (np.full((32, 48, 3), 4 * level, np.uint8) for level in range(61))
    jpegs = [cv2.imencode(".jpg", grey)[1].tobytes() for grey in greys]
    decoded, decode, decoder, late = [], images.decode, None, []
    monkeypatch.setattr(images, "decode", lambda m: decoded.append(m) or decode(m))
    for event in islice(events(mode, latency, jpegs), 150):
        if isinstance(event, Capture):
            decoder, before = decoder or FrameDecoder(event.binding.embodiment), len(decoded)
            ours = event.observation(decoder).images
            late.append(len(decoded) - before)
            assert_close(list(ours.values()), list(event.observation().images.values()), 0)
        else:
            decoder.videos(event)
    assert len(late) > 5
    assert np.median(late[1:]) <= most
