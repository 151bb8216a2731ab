"""Recorded passes give the goldens, with a tape of CPU operations in place of a CUDA graph.

Like a graph, the tape runs no Python when it is replayed. It keeps the addresses and the numbers
that it was recorded with, so anything that is not copied to its fixed place goes stale.
"""

from contextlib import closing
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dreamzero_ros import Sampling
from dreamzero_ros.policy.loading import read_checkpoint
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.runtime import graphs
from dreamzero_ros.runtime.pool import RunnerPool
from dreamzero_ros.schema.options import ModelOptions
from support.reference import (
    PORTABLE,
    RANDOM_CHECKPOINT,
    Case,
    assert_close,
    load_pipeline,
    with_batching,
)

pytestmark = pytest.mark.heavy

CASE = Case("mask8", PORTABLE)
GOLDEN = CASE.golden["actions"]


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if not func.is_view:  # A view stays where it is, and a graph has no kernel for one either.
            self.operations.append((func, args, kwargs or {}, tree_leaves(result)))
        return result

    def replay(self):
        for func, args, kwargs, results in self.operations:
            again = func(*args, **kwargs)
            for fixed, value in zip(results, tree_leaves(again), strict=True):
                if fixed.data_ptr() != value.data_ptr():
                    fixed.copy_(value)

    def pool(self):
        return None


@pytest.fixture
def tapes(monkeypatch):
    made = []

    def capture(work, stream, pool):
        with Tape() as tape:
            result = work()
        made.append(tape)
        return tape, result

    monkeypatch.setattr(graphs, "capture", capture)
    monkeypatch.setattr(torch.cuda, "Stream", object)
    return made


def taped_pipeline(memory="auto"):
    """A pipeline that records graphs, although nothing is compiled and there is no GPU."""
    pipeline = with_batching(load_pipeline(memory=memory), False)
    plan = replace(pipeline.plan, compile="graphs")
    transformer = pipeline.networks.transformer
    transformer.always_two_timesteps = True
    checkpoint = read_checkpoint(ModelOptions(checkpoint=RANDOM_CHECKPOINT, device="cpu"))
    return replace(
        pipeline, plan=plan, runners=RunnerPool(transformer, checkpoint.frame_tokens, plan)
    )


def actions(session):
    return [chunk.absolute for chunk in CASE.run(session)]


def test_replays_follow_new_text_of_any_length_new_images_and_other_sessions(tapes):
    pipeline = taped_pipeline()
    with closing(InferenceSession(pipeline, Sampling(1, video=True))) as session:
        # The text grows, which moves it, and then shrinks.
        for tokens in (3, 150, 500, 3, 150):
            for _ in range(4):
                session.step(replace(CASE.observation(1), instruction=[5] * tokens))
    recorded = len(tapes)
    session = InferenceSession(pipeline)
    assert_close(actions(session), GOLDEN, 1e-4)
    del session  # Its graphs are given back although it was never closed.
    assert_close(actions(InferenceSession(pipeline)), GOLDEN, 1e-4)
    assert len(tapes) == recorded


def test_two_sessions_share_the_pool_between_their_passes(tapes):
    pipeline = taped_pipeline()
    one, other = InferenceSession(pipeline), InferenceSession(pipeline)
    for index in range(3):
        disturbing = other.steps(replace(CASE.observation(2 - index), instruction="wave"))
        *_, (chunk, _) = zip(one.steps(CASE.observation(index)), disturbing, strict=True)
        assert_close(chunk.absolute, GOLDEN[index], 1e-4)


def test_replays_with_an_8_bit_or_a_shared_cache_and_decoupled_noise_equal_plain_passes(tapes):
    plain, taped = (
        load_pipeline(memory="cache8"),
        taped_pipeline("cache8"),
    )
    fastest = Sampling.for_quality("fastest")
    samplings = (Sampling(2), fastest, Sampling(2, video_final_noise=0.8), fastest)
    expected = {each: actions(InferenceSession(plain, each)) for each in set(samplings)}
    for sampling in samplings:
        with closing(InferenceSession(taped, sampling)) as session:
            assert_close(actions(session), expected[sampling], 1e-3)
