"""Other settings and other servers between episodes, without loading the weights again."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from dreamzero_ros import DreamZeroError, Sampling, demo
from dreamzero_ros.engine.factory import LocalModel, choose_model
from dreamzero_ros.engine.switching import EngineSwitcher
from dreamzero_ros.model import loading
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.observation import blank_observation
from dreamzero_ros.schema.options import EngineOptions
from dreamzero_ros.sensing.decoding import FrameDecoder, black_views
from dreamzero_ros.sensing.inputs import Frame
from dreamzero_ros.serving.server import Server
from support.reference import CAMERAS, assert_close
from support.rig import START, image
from support.robots import DROID
from support.servers import in_thread

LOCAL = EngineOptions(checkpoint=demo.CHECKPOINT, device="cpu", steps="mask4")


@pytest.mark.heavy
def test_each_switch_gives_the_chunk_of_a_model_that_was_loaded_for_it(pipeline):
    profile = load_profile("demo")
    with closing(EngineSwitcher(choose_model(LOCAL, profile), profile)) as engines:
        own = engines.current.pipeline
        observation = blank_observation(own.embodiment, "touch the red block")

        def switched_to(options):
            engines.check(options)
            engines.switch(options)
            return engines.current.infer(observation, restart=True).absolute

        def expected(**settings):
            return InferenceSession(own, Sampling("mask4", **settings)).step(observation).absolute

        assert_close(
            switched_to(replace(LOCAL, seed=3, guidance=1)), expected(seed=3, guidance=1), 1e-6
        )
        with in_thread(Server(own).listening("127.0.0.1", 0)) as url:
            assert_close(switched_to(replace(LOCAL, server=url, seed=4)), expected(seed=4), 1e-5)
            assert engines.current.video_decoder() is None
            assert_close(switched_to(LOCAL), expected(), 1e-6)
        with (
            in_thread(Server(pipeline).listening("127.0.0.1", 0)) as url,
            pytest.raises(DreamZeroError, match="a model for another robot"),
        ):
            switched_to(replace(LOCAL, server=url))
        assert engines.current.pipeline is own
        assert abs(expected(seed=4) - expected()).max() > 1e-3


@pytest.mark.parametrize(
    ("loaded", "changes", "words"),
    [
        ({"guidance": 1}, {"guidance": 5}, "planned without guidance"),
        ({}, {"quality": "realtime"}, "also choose the weights' format"),
        ({"quality": "realtime"}, {"quality": "lossless"}, "also choose the weights' format"),
    ],
)
def test_on_a_gpu_what_would_need_another_loading_is_refused(monkeypatch, loaded, changes, words):
    monkeypatch.setattr(loading, "choose_devices", lambda _: [torch.device("cuda")])
    options = EngineOptions(checkpoint="any", **loaded)
    LocalModel(options).check_change(replace(options, seed=1))
    with pytest.raises(DreamZeroError, match=words):
        LocalModel(options).check_change(replace(options, **changes))


def test_only_the_views_that_are_named_are_black():
    frame = Frame("topic", START, image(START, np.full((18, 32, 3), 9, np.uint8)))
    for text, brightness in ((None, [9, 9, 9]), (f" {CAMERAS[1]},", [9, 0, 9]), ("all", [0, 0, 0])):
        decoder = FrameDecoder(DROID, black_views(text, CAMERAS))
        videos = decoder.videos({view: [frame] * 2 for view in CAMERAS})
        assert [video[1].max() for video in videos.values()] == brightness
    with pytest.raises(DreamZeroError, match="give all, or some of exterior"):
        black_views("wrist", CAMERAS)
