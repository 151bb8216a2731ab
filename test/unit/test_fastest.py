"""The quality `fastest`, and the work that any quality does ahead of a request."""

from dataclasses import replace
from itertools import count

import pytest
import torch

from dreamzero_ros import DreamZeroError, Sampling
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.model import offloading
from dreamzero_ros.policy.loading import check_before_download
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.serving.scheduler import Scheduler
from support.reference import (
    PORTABLE,
    RANDOM_CHECKPOINT,
    Case,
    assert_close,
    load_pipeline,
    with_batching,
)

CASE = Case("nine-frames", PORTABLE)
CALLS = [CASE.observation(index) for index in range(5)]
"""A window, and the restart after it."""
FASTEST = Sampling.for_quality("fastest")


def counting(modules):
    calls = []
    hooks = [module.register_forward_hook(lambda *_: calls.append(1)) for module in modules]
    return calls, hooks


def stopping_after(steps):
    asked = count()
    return lambda: next(asked) < steps


@pytest.mark.heavy
def test_a_shared_cache_equals_a_second_one_that_holds_the_instructions_keys(pipeline):
    """The plain path is the oracle: its negative cache is overwritten after each prefill."""
    alone = with_batching(pipeline, False)
    plain = InferenceSession(alone, replace(FASTEST, shared_cache=False))
    expected = []
    for observation in CALLS:
        steps = plain.steps(observation)
        next(steps)  # The prefill.
        positive, negative = (b.runner.buffers() for b in plain.caches.branches)
        for source, target in zip(positive, negative, strict=True):
            target.copy_(source)
        *_, chunk = steps
        expected.append(chunk.normalized)
    for batched in (False, True):
        session = InferenceSession(with_batching(pipeline, batched), FASTEST)
        chunks = [session.step(observation) for observation in CALLS]
        assert_close([chunk.normalized for chunk in chunks], expected, 1e-5)
        assert chunks[0].steps_ran == (0, 6, 11)
        assert len(session.caches.branches) == 1
    unshared = InferenceSession(alone, replace(FASTEST, shared_cache=False)).step(CALLS[0])
    assert abs(unshared.normalized - expected[0]).max() > 1e-3


def test_two_devices_cannot_share_a_cache():
    options = ModelOptions(checkpoint=RANDOM_CHECKPOINT, device="cpu,cpu", quality="fastest")
    with pytest.raises(DreamZeroError, match="give one device, or set quality to realtime"):
        check_before_download(options, None, Framing(), 2)


@pytest.mark.heavy
def test_a_head_start_leaves_only_the_denoising_and_changes_no_action():
    pipeline = with_batching(load_pipeline(), False)
    plain = InferenceSession(pipeline, FASTEST)
    expected = [plain.step(observation).absolute for observation in CALLS]
    engine = LocalEngine(pipeline, FASTEST)
    engine.infer(CALLS[0], True)
    networks = pipeline.networks
    encodings, _ = counting([networks.vae.autoencoder.encoder, networks.image_encoder])
    passes, _ = counting([networks.transformer.layers[1]])
    for observation, actions in zip(CALLS[1:], expected[1:], strict=True):
        engine.prepare(observation.images)
        encodings.clear()
        passes.clear()
        assert_close(engine.infer(observation, False).absolute, actions, 0)
        assert (len(encodings), len(passes)) == (0, 4)


@pytest.mark.heavy
def test_a_head_start_on_other_frames_or_for_another_instruction_is_not_used(pipeline):
    engine = LocalEngine(pipeline, CASE.sampling())
    engine.infer(CALLS[0], True)
    for index in range(1, 5):
        engine.prepare(CALLS[index - 1 or 2].images)
        chunk = engine.infer(CALLS[index], False)
        assert_close(chunk.absolute, CASE.golden["actions"][index], 1e-4)
    other = replace(CALLS[1], instruction="something else")
    engine.prepare(other.images)
    expected = InferenceSession(pipeline, CASE.sampling()).step(other).absolute
    assert_close(engine.infer(other, False).absolute, expected, 1e-5)


@pytest.mark.heavy
@pytest.mark.parametrize("steps", [0, 2, 16])
def test_work_ahead_stops_when_it_is_told_and_none_of_it_is_done_twice(pipeline, steps):
    engine = LocalEngine(pipeline, CASE.sampling())
    engine.infer(CALLS[0], True)
    encodings, (hook,) = counting([pipeline.networks.vae.autoencoder.encoder])
    with hook:
        engine.prepare(CALLS[1].images, stopping_after(steps))
        # Six grey groups come first, then nine frames are stitched, and then encoded.
        assert len(encodings) == {0: 0, 2: 2, 16: 7}[steps]
        chunk = engine.infer(CALLS[1], False)
    assert len(encodings) == 6 + 3
    assert_close(chunk.absolute, CASE.golden["actions"][1], 1e-4)


def test_a_servers_preparation_gives_way_to_a_request_and_goes_on_later(pipeline):
    scheduler = Scheduler(pipeline)
    session, other = (
        InferenceSession(pipeline, Sampling(1)),
        InferenceSession(pipeline, Sampling(1)),
    )
    session.step(CALLS[0])
    encoder = pipeline.networks.vae.autoencoder.encoder
    futures = []
    scheduler.when_idle(session.prepare)
    with encoder.register_forward_hook(
        lambda *_: futures.append(scheduler.submit(other.job(CALLS[0]), 1))
    ):
        scheduler.step()
    assert len(futures) == 1
    while not futures[0].done():
        scheduler.step()
    encodings, (hook,) = counting([encoder])
    with hook:
        scheduler.step()
    assert len(encodings) == 5


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("memory", "steps", "all_hidden"),
    # The last cache is too small for them all.
    [("offload", 999, True), ("offload", 5, False), ("offload+cache8", 999, False)],
)
def test_a_restart_finds_its_offloaded_weights_in_the_idle_cache(
    memory, steps, all_hidden, monkeypatch
):
    pipeline = load_pipeline(memory=memory)
    sampling = Sampling(2)
    calls = [*CALLS, CALLS[1]]
    plain = InferenceSession(pipeline, sampling)
    expected = [plain.step(observation).absolute for observation in calls]
    engine = LocalEngine(pipeline, sampling)
    chunks = [engine.infer(observation, False) for observation in calls[:4]]
    engine.prepare(None, stopping_after(steps))
    weights = offloading.restart_weights(pipeline.networks)
    copied = []
    to = torch.Tensor.to
    monkeypatch.setattr(
        torch.nn.Parameter, "to", lambda x, *a, **k: copied.append(x) or to(x, *a, **k), False
    )
    chunks += [engine.infer(observation, False) for observation in calls[4:]]
    assert len(copied) < len(weights)
    assert (not copied) == all_hidden
    assert_close([chunk.absolute for chunk in chunks], expected, 0)


def test_a_weight_is_prefetched_across_buffers_or_not_at_all():
    weights = [torch.arange(6.0).view(2, 3), torch.arange(4.0)]
    prefetch = offloading.Prefetch(weights, [torch.zeros(2, 5, dtype=torch.int8) for _ in range(3)])
    assert len(list(prefetch.copy())) == 1
    for weight in weights:
        weight.neg_()
    with prefetch.in_use():
        first, second = (offloading._on_device(weight, weight.device) for weight in weights)
    assert_close(first, -weights[0], 0)
    assert_close(second, weights[1], 0)
