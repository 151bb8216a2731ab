"""Every CUDA path gives the reference's numbers. It needs a card, and no ROS.

The null GPU runs it too, and compares the values if it is started with `--values`.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dreamzero_ros import Policy, Request, Sampling, demo
from dreamzero_ros.bench.sizes import random_pipeline
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.runtime.attention import probe_sage
from dreamzero_ros.schema.observation import blank_observation
from dreamzero_ros.schema.runtime import Runtime
from dreamzero_ros.sim.cameras import photograph
from dreamzero_ros.sim.scene import Scene
from support.gpu import (
    BFLOAT16,
    CUDA,
    HOST_COMPUTES,
    assert_within,
    bound_for,
    skip_unless_supported,
)
from support.reference import PORTABLE, RANDOM_CHECKPOINT, Case, load_pipeline, needs_cuda, rms

pytestmark = [pytest.mark.gpu, needs_cuda]

CASE = Case("mask8", PORTABLE)
GOLDEN = CASE.golden["actions_normalized"]


def golden_actions(policy):
    """After another instruction of another length, so that nothing stale can pass."""
    with policy.session() as session:
        session.step(replace(CASE.observation(1), instruction=[5, 6, 1]))
        actions = np.stack([chunk.normalized for chunk in CASE.run(session)])
        assert session.decode_video().shape == (8, 64, 128, 3)
    return actions


def load(device="cuda", dtype="bfloat16", **options):
    return Policy.from_pretrained(RANDOM_CHECKPOINT, device, dtype, **options)


@pytest.mark.parametrize("mode", ["none", "graphs"])
def test_float32_keeps_the_goldens_exactly(mode):
    assert_within(abs(golden_actions(load(dtype="float32", compile=mode)) - GOLDEN).max(), 1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compile": "blocks", "attention": "flash"},
        {"attention": "cudnn", "memory": "offload"},
        {"compile": "none"},
        {"compile": "none", "attention": "efficient"},
        {"compile": "none", "attention": "math", "memory": "offload"},
    ],
    ids=str,
)
def test_bfloat16_stays_near_the_goldens(options):
    assert_within(rms(golden_actions(load(**options)) - GOLDEN), BFLOAT16)


@pytest.mark.parametrize(
    ("memory", "mode"),
    [
        ("offload+int8+cache8", "graphs"),
        ("fp8", "graphs"),
        ("w8a8", "graphs"),
        ("int8+cache8", "none"),
        ("fp8", "none"),
    ],
)
def test_quantized_it_stays_near_the_goldens(memory, mode):
    skip_unless_supported(memory)
    actions = golden_actions(load(memory=memory, compile=mode))
    assert_within(rms(actions - GOLDEN), bound_for(memory))


def test_nvfp4_rounds_no_worse_than_its_emulation():
    """On the demo's checkpoint, because the portable one is too narrow for that product."""
    skip_unless_supported("nvfp4")
    scene = Scene.random(0)

    def actions(device, **options):
        policy = Policy.from_pretrained(demo.CHECKPOINT, device, **options)
        blank = blank_observation(policy.embodiment, "touch the red block")
        state = dict.fromkeys(blank.state, scene.start)
        observation = replace(blank, images=photograph(scene, scene.start), state=state)
        return policy.session().step(observation).normalized

    exact = actions("cpu")
    emulated = rms(actions("cpu", memory="nvfp4") - exact)
    assert_within(rms(actions("cuda", memory="nvfp4") - exact), 2 * emulated + BFLOAT16)


@pytest.mark.skipif(HOST_COMPUTES, reason="too many tokens for the host; test_wide.py has fewer")
def test_8_bit_attention_stays_near_and_leaves_the_cache_whole():
    """On random weights, because SageAttention takes no heads as small as the portable ones."""
    if problem := probe_sage(CUDA, torch.bfloat16, 1760, 7920, (8, 128)).problem:
        pytest.skip(problem)

    def actions(attention):
        torch.manual_seed(0)
        runtime = Runtime(compile="none", attention=attention)
        policy = Policy(random_pipeline("small", CUDA, torch.bfloat16, runtime))
        session, observation = policy.session(Sampling(2)), blank_observation(policy.embodiment)
        return np.stack([session.step(observation).normalized for _ in range(3)])

    assert_within(rms(actions("sage") - actions("auto")), BFLOAT16)


def test_fastest_with_its_head_start_and_a_prefetched_restart_equals_the_cpus():
    """No golden has these steps. The CPU's shared cache is checked in test/unit."""
    case = Case("nine-frames", PORTABLE)
    fastest = Sampling.for_quality("fastest")
    engine = LocalEngine(load_pipeline(device="cuda", dtype="float32", memory="offload"), fastest)
    actions = []
    for observation in map(case.observation, range(len(case.calls))):
        engine.prepare(observation.images)
        actions.append(engine.infer(observation, restart=False).normalized)
    expected = [chunk.normalized for chunk in case.run(Policy(load_pipeline()).session(fastest))]
    assert_within(abs(np.stack(actions) - expected).max(), 1e-4)


def test_requests_that_share_passes_keep_the_goldens():
    policy = load(dtype="float32", compile="none")
    one, two = policy.session(), policy.session()
    two.step(CASE.observation(0))
    requests = [Request(one, CASE.observation(0)), Request(two, CASE.observation(1))]
    actions = [chunk.normalized for chunk in policy.step_many(requests)]
    assert_within(abs(actions - GOLDEN[:2]).max(), 1e-4)


def test_the_references_noise_is_what_its_generator_draws():
    policy, noise = load(compile="none"), []
    for shape in policy._pipeline.noise_shapes:
        generator = torch.Generator("cuda").manual_seed(1140)
        drawn = torch.randn((1, *shape), generator=generator, device="cuda", dtype=torch.bfloat16)
        noise.append(drawn[0].float().cpu().numpy())
    ours = policy.session(Sampling(noise_source="reference")).step(CASE.observation(0))
    given = policy.session(noise=noise).step(CASE.observation(0))
    assert_within(abs(ours.normalized - given.normalized).max(), 1e-6)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are no two GPUs")
def test_two_gpus_stay_near_the_goldens():
    assert_within(rms(golden_actions(load("cuda:0,cuda:1")) - GOLDEN), BFLOAT16)
