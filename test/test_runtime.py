"""Compiled, offloaded, quantized or on two processes, the model gives the reference's numbers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from reference import PORTABLE, RANDOM_CHECKPOINT, Case, assert_close, check_case, needs_cuda

from dreamzero_ros import DreamZeroError, Policy, Sampling
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.measure.sizes import skeleton
from dreamzero_ros.model.cache import Branch
from dreamzero_ros.model.memory import GIB, choose_plan
from dreamzero_ros.policy.branches import PinnedRunner
from dreamzero_ros.policy.loading import load_pipeline
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.schema.runtime import Runtime

CASE = Case("mask8", PORTABLE)
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are no two GPUs")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options", [{"memory": "offload"}, {"attention": "math"}, {"attention": "flash"}], ids=str
)
def test_a_lossless_option_keeps_the_goldens(options, device):
    check_case(CASE, device, **options)


@needs_cuda
@pytest.mark.parametrize("kernel", ["cudnn", "efficient"])
def test_a_gpus_own_kernels_keep_the_goldens(kernel):
    check_case(CASE, "cuda", attention=kernel)


@needs_cuda
def test_offloaded_weights_stay_off_the_gpu():
    pipeline = load_pipeline(RANDOM_CHECKPOINT, "cuda", runtime=Runtime("offload"))
    Policy(pipeline).session().step(CASE.observation(0))
    block = pipeline.networks.transformer.layers[0]
    assert (block.cross_attn.k.weight.device.type, block.cross_attn.q.weight.device.type) == (
        "cpu",
        "cuda",
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("memory", ["cache8", "int8", "offload+fp8+cache8"])
def test_quantization_takes_effect_and_stays_near(memory, device):
    pytest.importorskip("torchao")
    if device == "cuda" and "fp8" in memory and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    session = Policy.from_pretrained(RANDOM_CHECKPOINT, device, memory=memory).session()
    actions = np.stack([chunk.normalized for chunk in CASE.run(session)])
    error = np.sqrt(np.mean((actions - CASE.golden["actions_normalized"]) ** 2))
    assert 1e-4 < error < (0.1 if "fp8" in memory else 0.04)


@pytest.mark.parametrize(
    ("device", "mode"),
    [
        ("cpu", "blocks"),
        *(pytest.param("cuda", mode, marks=needs_cuda) for mode in ("blocks", "graphs")),
    ],
)
def test_compiled_it_keeps_the_goldens_and_compiles_nothing_after_the_warm_up(
    device, mode, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    pipeline = load_pipeline(RANDOM_CHECKPOINT, device, "float32", runtime=Runtime(compile=mode))
    engine = LocalEngine(pipeline, CASE.sampling())
    engine.warm_up()
    assert any((tmp_path / "dreamzero_ros" / "compiled").iterdir())
    with torch.compiler.set_stance("fail_on_recompile"):
        actions = [chunk.absolute for chunk in CASE.run(engine.session)]
        other = replace(
            CASE.observation(0), instruction="do something that takes many more words to say"
        )
        positions = [engine.infer(other, restart=False).position for _ in range(12)]
    assert_close(actions, CASE.golden["actions"], 1e-4)
    assert positions == [1, 3, 5, 7] * 3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("video", [True, False])
@pytest.mark.parametrize("batched", [True, False])
def test_guidance_keeps_the_goldens_batched_or_not(device, video, batched):
    pipeline, batches = load_pipeline(RANDOM_CHECKPOINT, device, "float32"), set()
    pipeline.batched = batched
    pipeline.networks.transformer.register_forward_pre_hook(
        lambda _, inputs: batches.add(len(inputs[0]))
    )
    session = Policy(pipeline).session(CASE.sampling(video=video))
    session.step(replace(CASE.observation(1), instruction="something else"))
    assert_close([chunk.absolute for chunk in CASE.run(session)], CASE.golden["actions"], 1e-4)
    assert batches == ({1} if not batched else {2} if video else {1, 2})


def test_text_and_image_at_fixed_addresses_keep_the_goldens(monkeypatch):
    """That is the part of a CUDA graph's runner that needs no GPU."""
    runners = []

    def pinned(pipeline):
        transformer = pipeline.networks.transformer
        runners.append(
            PinnedRunner(transformer, Branch(transformer.new_cache(pipeline.frame_tokens, False)))
        )
        return runners[-1]

    monkeypatch.setattr(Pipeline, "local_runner", pinned)
    session = Policy.from_pretrained(RANDOM_CHECKPOINT, "cpu").session()
    session.step(replace(CASE.observation(1), instruction="something else"))
    branch = runners[0].branch
    assert_close([chunk.absolute for chunk in CASE.run(session)], CASE.golden["actions"], 1e-4)
    assert runners[0].branch is branch


@pytest.mark.parametrize(
    "devices", ["cpu,cpu", pytest.param("cuda:0,cuda:1", marks=needs_two_gpus)]
)
def test_two_processes_keep_the_goldens_and_a_dead_one_is_an_error(devices):
    pipeline = load_pipeline(RANDOM_CHECKPOINT, devices, "float32")
    policy = Policy(pipeline)
    session, other = policy.session(), policy.session()
    for index, chunk in enumerate(CASE.run(session)):
        assert_close(chunk.absolute, CASE.golden["actions"][index], 1e-4)
        next(other.steps(CASE.observation(1)))
    with pytest.raises(DreamZeroError, match="nothing to do at guidance 1"):
        policy.session(Sampling(guidance=1))
    pipeline.peer.process.kill()
    with pytest.raises(DreamZeroError, match="second GPU's process died"):
        session.step(CASE.observation(0))


def test_a_known_instruction_is_not_encoded_again_and_grey_frames_wait_for_a_pause():
    pipeline = load_pipeline(RANDOM_CHECKPOINT, "cpu")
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
    assert (texts, counts) == ([], [3, 5, 8])
    assert_close(chunk.absolute, CASE.golden["actions"][1], 1e-4)


@pytest.fixture(scope="module")
def full_size():
    return skeleton("14b", torch.bfloat16).networks


@pytest.mark.parametrize(
    ("free", "plan"),
    [
        (79, "resident"),
        (47, "offload"),
        (39, "offload+cache8"),
        (31, "offload+int8"),
        (23, "offload+int8+cache8"),
    ],
)
def test_auto_picks_the_least_lossy_plan_that_fits_and_logs_it(full_size, free, plan, caplog):
    caplog.set_level("INFO", "dreamzero_ros")
    assert str(choose_plan("auto", full_size, (352, 640), 2, free * GIB)) == plan
    assert f"memory plan {plan}:" in caplog.text
    assert ("changes the actions" in caplog.text) == ("8" in plan)


def test_if_no_plan_fits_it_says_so_with_the_sizes(full_size):
    with pytest.raises(
        DreamZeroError, match=r"16.0 GiB free, but resident needs 59.\d GiB.*cache8 needs 22.\d"
    ):
        choose_plan("auto", full_size, (352, 640), 2, 16 * GIB)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory": "fp8+int8"}, "not both"),
        ({"compile": "graphs"}, "needs a CUDA GPU"),
        ({"attention": "cudnn"}, "needs a CUDA GPU"),
        ({"device": "cpu,cpu,cpu"}, "one device, or two"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(options, words):
    with pytest.raises(DreamZeroError, match=words):
        Policy.from_pretrained(RANDOM_CHECKPOINT, **{"device": "cpu"} | options)
