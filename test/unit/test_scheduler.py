"""Order, aborts and limits, and results that do not depend on who shares the batch."""

from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros import DreamZeroError, Sampling
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.serving.scheduler import MAX_DEADLINE, MAX_WAITING, Scheduler
from support.reference import PORTABLE, Case, assert_close, with_batching

CASE = Case("mask8", PORTABLE)
FIRST, SECOND = CASE.observation(0), CASE.observation(1)
QUICK = Sampling(steps=1, guidance=1)
SETTINGS = [
    Sampling("mask4"),
    Sampling(3, guidance=1),
    Sampling(2, video_final_noise=0.8),
    Sampling(2, seed=5, video=True),
    Sampling(sigmas=[0.95, 0.6, 0.2], guidance=2),
    Sampling(2, negative_prompt="a blurred image"),
    Sampling("dynamic", guidance=1),
    Sampling(1, video=True),
]


@pytest.fixture
def scheduler(pipeline):
    """One chunk at a time, on a clock that the test moves."""
    scheduler = Scheduler(with_batching(pipeline, False), lambda: scheduler.now)
    scheduler.now = 0
    return scheduler


def finish(scheduler, future):
    while not future.done():
        scheduler.step()
    return future.result()


@pytest.mark.heavy
def test_eight_interleaved_sessions_equal_their_solo_runs(pipeline):
    unbatched = with_batching(pipeline, False)
    calls = [
        [replace(CASE.observation(i), instruction="move " * (1 + n)) for i in range(2 + n % 2)]
        for n in range(8)
    ]
    solo = []
    for sampling, observations in zip(SETTINGS, calls, strict=True):
        session = InferenceSession(unbatched, sampling)
        solo.append([session.step(observation) for observation in observations])

    scheduler = Scheduler(with_batching(pipeline, True), lambda: 0)
    batches, aborts = [], 0
    hook = pipeline.networks.transformer.register_forward_pre_hook(
        lambda _, inputs: batches.append((inputs[3], {part.start_frame for part in inputs[4]}))
    )
    sessions, generator = (
        [InferenceSession(pipeline, s) for s in SETTINGS],
        np.random.default_rng(0),
    )
    chunks, futures, doomed = [[] for _ in calls], {}, dict.fromkeys(range(8), 2)
    while any(len(done) < len(asked) for done, asked in zip(chunks, calls, strict=True)):
        for n, session in enumerate(sessions):
            if n not in futures and len(chunks[n]) < len(calls[n]) and generator.random() < 0.6:
                wrong = len(chunks[n]) == 1 and n in doomed  # Its images must leave no trace.
                job = session.job(calls[n][0 if wrong else len(chunks[n])])
                futures[n] = scheduler.submit(job, generator.random())
        scheduler.step()
        for n, future in list(futures.items()):
            if len(chunks[n]) == 1 and n in doomed:
                doomed[n] -= 1
                if not doomed[n] or n == 7:
                    aborts += futures.pop(n).cancel()
                    del doomed[n]
            elif future.done():
                chunks[n].append(futures.pop(n).result())
                if n % 2 and len(chunks[n]) == 2:
                    exported = sessions[n].export()
                    sessions[n] = InferenceSession(pipeline)
                    sessions[n].restore(exported)
    hook.remove()

    assert aborts == 8
    assert max(len(timesteps) for timesteps, _ in batches) >= 8
    assert any(len(t.unique()) > 2 and len(positions) > 1 for t, positions in batches)
    for together, alone in zip(sum(chunks, []), sum(solo, []), strict=True):  # noqa: RUF017
        assert (together.position, together.steps_ran) == (alone.position, alone.steps_ran)
        assert_close(together.normalized, alone.normalized, 1e-4)
        if alone.video_latents is not None:
            assert_close(together.video_latents, alone.video_latents, 1e-4)


def test_no_pass_runs_after_an_abort(pipeline, scheduler):
    session, passes = InferenceSession(pipeline), []
    future = scheduler.submit(session.job(FIRST), 1)
    scheduler.step()
    scheduler.step()
    with pipeline.networks.transformer.head.register_forward_hook(lambda *_: passes.append(1)):
        assert future.cancel()
        scheduler.step()
    assert passes == []


def test_an_earlier_deadline_overtakes_a_chunk_that_has_begun(pipeline, scheduler):
    slow = scheduler.submit(InferenceSession(pipeline, Sampling(2)).job(FIRST), 5)
    scheduler.step()
    finish(scheduler, scheduler.submit(InferenceSession(pipeline, Sampling(4)).job(FIRST), 1))
    assert not slow.done()
    assert finish(scheduler, slow).steps_ran == (0, 1)


@pytest.mark.heavy
def test_a_client_that_is_always_urgent_starves_no_other(pipeline, scheduler):
    patient, greedy = (
        scheduler.submit(InferenceSession(pipeline, QUICK).job(FIRST), 1e9),
        InferenceSession(pipeline, QUICK),
    )
    while not patient.done():
        finish(scheduler, scheduler.submit(greedy.job(FIRST), -1e9))
        assert scheduler.now <= MAX_DEADLINE
        scheduler.now += 20


def test_a_newer_observation_replaces_a_waiting_one_and_not_a_running_one(pipeline, scheduler):
    session = InferenceSession(pipeline)
    running = scheduler.submit(session.job(FIRST), 1)
    scheduler.step()
    older, newer = (scheduler.submit(session.job(call), 0) for call in (FIRST, SECOND))
    with pytest.raises(DreamZeroError, match="newer observation replaced"):
        older.result(0)
    assert_close(finish(scheduler, newer).absolute, CASE.golden["actions"][1], 1e-4)
    assert running.result(0).restarted


def test_a_full_queue_refuses(pipeline, scheduler):
    futures = [
        scheduler.submit(InferenceSession(pipeline).job(FIRST), 1) for _ in range(MAX_WAITING)
    ]
    with pytest.raises(DreamZeroError, match="64 requests are waiting"):
        scheduler.submit(InferenceSession(pipeline).job(FIRST), 1)
    futures[0].cancel()
    assert finish(
        scheduler, scheduler.submit(InferenceSession(pipeline, QUICK).job(FIRST), 0)
    ).restarted
