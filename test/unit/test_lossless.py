"""`lossless` by name is never quantized, and whatever is quantized says so."""

from dataclasses import replace

import pytest

from dreamzero_ros import DreamZeroError, Sampling, demo
from dreamzero_ros.engine.factory import choose_model
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.engine.switching import EngineSwitcher
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.options import EngineOptions
from dreamzero_ros.serving.server import Server
from support.reference import PORTABLE, Case, load_pipeline
from support.servers import Client, in_thread, message

OBSERVATION = Case("mask8", PORTABLE).observation(0)
USE_AUTO = "lossless cannot run, because .*; set quality to auto"


@pytest.fixture(scope="module")
def quantized():
    return load_pipeline(memory="cache8")


@pytest.mark.parametrize("option", [{"memory": "offload+int8"}, {"attention": "sage"}])
def test_an_option_that_quantizes_contradicts_it(option):
    with pytest.raises(DreamZeroError, match=USE_AUTO):
        EngineOptions(quality="lossless", **option).check()


def test_a_quantized_policy_refuses_it_for_a_session_and_for_a_step(quantized, pipeline):
    lossless = Sampling.for_quality("lossless")
    with pytest.raises(DreamZeroError, match="the loaded plan is cache8, quantized"):
        InferenceSession(quantized, lossless)
    with pytest.raises(DreamZeroError, match=USE_AUTO):
        InferenceSession(quantized).step(OBSERVATION, lossless)
    assert InferenceSession(pipeline, lossless).pipeline.plan.summary.name == "resident, exact"


def test_a_quantized_node_refuses_the_change():
    options = EngineOptions(checkpoint=demo.CHECKPOINT, device="cpu", memory="cache8")
    profile = load_profile("demo")
    engines = EngineSwitcher(choose_model(options, profile), profile)
    # As where `memory: auto` had to quantize.
    with pytest.raises(DreamZeroError, match="the loaded plan is cache8, quantized"):
        engines.check(replace(options, memory="auto", quality="lossless"))


@pytest.mark.heavy
def test_a_quantized_server_names_its_plan_and_refuses_it(quantized):
    server = Server(replace(quantized, sampling=Sampling.for_quality("fastest")))
    with in_thread(server.listening("127.0.0.1", 0)) as url, Client(url) as client:
        assert "set quality to auto" in client.call(
            message(OBSERVATION, sampling={"quality": "lossless"})
        )
        reply = client.call(message(OBSERVATION, sampling={"quality": "auto"}))
        expected = InferenceSession(quantized).step(OBSERVATION).absolute
        assert reply["actions"] == pytest.approx(expected, abs=1e-5)
        engine = RemoteModel(url).open()
        engine.close()
        assert engine.plan == quantized.plan.summary
        with pytest.raises(DreamZeroError, match="is cache8, quantized; set quality to auto"):
            RemoteModel(url, sampling={"quality": "lossless"}).open()
        del server._metadata["plan"]  # As a server of an earlier release.
        with pytest.raises(DreamZeroError, match="is unknown"):
            RemoteModel(url, sampling={"quality": "lossless"}).open()
