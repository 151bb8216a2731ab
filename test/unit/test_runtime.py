"""Compiled, offloaded, quantized or on two processes, the model gives the goldens."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from dreamzero_ros import DreamZeroError, Policy, Sampling
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.model.quantization import quantize
from dreamzero_ros.model.shards import list_tensors
from dreamzero_ros.model.versions import torch_is_at_least
from dreamzero_ros.policy.loading import read_checkpoint
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.runtime.placement import load_networks
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.schema.runtime import WEIGHT_FORMATS
from support.reference import (
    PORTABLE,
    RANDOM_CHECKPOINT,
    ROUNDING_BOUNDS,
    Case,
    assert_close,
    check_case,
    load_pipeline,
    rms,
    with_batching,
)

CASE = Case("mask8", PORTABLE)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "options", [{"memory": "offload"}, {"attention": "math"}, {"attention": "flash"}], ids=str
)
def test_a_lossless_option_keeps_the_goldens(options):
    check_case(CASE, **options)


@pytest.mark.heavy
@pytest.mark.parametrize("memory", ["cache8", "int8", "offload+fp8+cache8", "w8a8", "nvfp4"])
def test_quantization_takes_effect_and_stays_near(memory):
    pytest.importorskip("torchao")
    if memory == "nvfp4" and not torch_is_at_least("2.10"):
        pytest.skip("NVFP4 needs torch 2.10")
    session = Policy.from_pretrained(RANDOM_CHECKPOINT, "cpu", memory=memory).session()
    actions = np.stack([chunk.normalized for chunk in CASE.run(session)])
    bound = max(ROUNDING_BOUNDS.get(part, 0) for part in memory.split("+"))
    assert 1e-4 < rms(actions - CASE.golden["actions_normalized"]) < bound


@pytest.mark.parametrize("kind", WEIGHT_FORMATS)
def test_a_row_of_zeros_among_the_weights_or_the_inputs_gives_the_bias(kind):
    pytest.importorskip("torchao")
    if kind == "nvfp4" and not torch_is_at_least("2.10"):
        pytest.skip("NVFP4 needs torch 2.10")
    torch.manual_seed(0)
    layer, weight, x = nn.Linear(32, 32), torch.randn(32, 32), torch.randn(1, 20, 32)
    weight[3] = x[0, 5] = 0
    quantize(layer.requires_grad_(False), weight, kind)
    y = layer(x)[0]
    assert y.isfinite().all()
    assert_close(y[5], layer.bias, 1e-6)
    assert_close(y[:, 3], layer.bias[3].expand(20), 1e-6)


@pytest.mark.heavy
@pytest.mark.parametrize("video", [True, False])
@pytest.mark.parametrize("batched", [True, False])
def test_guidance_keeps_the_goldens_batched_or_not(video, batched):
    pipeline = with_batching(load_pipeline(), batched)
    batches = set()
    pipeline.networks.transformer.action_decoder.register_forward_pre_hook(
        lambda _, inputs: batches.add(len(inputs[0]))
    )
    session = InferenceSession(pipeline, CASE.sampling(video=video))
    session.step(replace(CASE.observation(1), instruction="something else"))
    assert_close([chunk.absolute for chunk in CASE.run(session)], CASE.golden["actions"], 1e-4)
    assert batches == ({1} if not batched else {2} if video else {1, 2})


@pytest.mark.heavy
def test_two_processes_keep_the_goldens_and_a_dead_one_is_an_error():
    pipeline = load_pipeline(device="cpu,cpu")
    session, other = InferenceSession(pipeline), InferenceSession(pipeline)
    for index, chunk in enumerate(CASE.run(session)):
        assert_close(chunk.absolute, CASE.golden["actions"][index], 1e-4)
        next(other.steps(CASE.observation(1)))
    with pytest.raises(DreamZeroError, match="nothing to do at guidance 1"):
        InferenceSession(pipeline, Sampling(guidance=1))
    pipeline.runners.peer.process.kill()
    with pytest.raises(DreamZeroError, match="second GPU's process died"):
        session.step(CASE.observation(0))


def test_a_second_gpu_holds_the_transformer_alone():
    skeleton = read_checkpoint(ModelOptions(checkpoint=RANDOM_CHECKPOINT, device="cpu"))
    networks, tensors = skeleton.networks, list_tensors(RANDOM_CHECKPOINT)
    load_networks(networks, tensors, torch.device("cpu"), RunPlan(), encoders=False)
    held = {name.split(".")[0] for name, x in networks.named_parameters() if not x.is_meta}
    assert held == {"transformer"}


def test_video_that_runs_out_of_memory_is_refused_and_the_episode_goes_on(pipeline):
    def fail(*_):
        raise torch.OutOfMemoryError

    session = InferenceSession(pipeline)
    session.step(CASE.observation(0))
    hook = pipeline.networks.vae.autoencoder.decoder.register_forward_hook(fail)
    with hook, pytest.raises(DreamZeroError, match="no room to decode"):
        session.predicted_video().decode_last_chunk()
    assert_close(session.step(CASE.observation(1)).absolute, CASE.golden["actions"][1], 1e-4)


@pytest.mark.heavy
def test_a_known_instruction_is_not_encoded_again_and_grey_frames_wait_for_a_pause():
    pipeline = load_pipeline()
    engine, texts, frames = LocalEngine(pipeline, Sampling()), [], []
    engine.warm_up([CASE.observation(0).instruction])
    pipeline.networks.text_encoder.register_forward_hook(lambda *_: texts.append(1))
    pipeline.networks.vae.autoencoder.encoder.register_forward_hook(lambda *_: frames.append(1))
    counts = []
    for work in (
        lambda: engine.infer(CASE.observation(0), True),
        engine.prepare,
        lambda: engine.infer(CASE.observation(1), False),
    ):
        chunk = work()
        counts.append(len(frames))
    assert (texts, counts) == ([], [3, 9, 12])
    assert_close(chunk.absolute, CASE.golden["actions"][1], 1e-4)


def test_the_branches_share_the_images_keys_and_the_first_blocks_self_attention():
    pipeline = with_batching(load_pipeline(), False)
    calls = []
    first, second, _ = pipeline.networks.transformer.layers
    layers = {"image": first.cross_attn.k_img, "0": first.self_attn.o, "1": second.self_attn.o}
    for name, layer in layers.items():
        layer.register_forward_hook(lambda *_, name=name: calls.append(name))
    InferenceSession(pipeline).step(CASE.observation(0))
    # Two prefills, and 8 + 7 denoising passes.
    assert [calls.count(name) for name in layers] == [1, 2 + 8, 2 + 15]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory": "fp8+int8"}, "not both"),
        ({"compile": "graphs"}, "needs a CUDA GPU"),
        ({"attention": "cudnn"}, "needs a CUDA GPU"),
        ({"attention": "sage"}, "needs a CUDA GPU"),
        ({"quality": "real-time"}, "lossless, high, fast, realtime"),
        ({"device": "cpu,cpu,cpu"}, "one device, or two"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(options, words):
    with pytest.raises(DreamZeroError, match=words):
        Policy.from_pretrained(RANDOM_CHECKPOINT, **{"device": "cpu"} | options)
