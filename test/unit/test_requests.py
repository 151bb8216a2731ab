"""Each request may bring its own settings, and a session can be moved and given events."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import save

from dreamzero_ros import DreamZeroError, Policy, Request, Sampling, demo
from dreamzero_ros.policy.noise import drawn_noise
from dreamzero_ros.policy.sampler import noise_levels
from support.reference import PORTABLE, RANDOM_CHECKPOINT, Case, assert_close, load_pipeline

CASE = Case("mask8", PORTABLE)
FIRST, SECOND = CASE.observation(0), CASE.observation(1)
GOLDEN, QUICK = CASE.golden["actions"], Sampling(steps=2)
SILENT = replace(SECOND, instruction=None)


def test_a_branch_that_was_not_used_catches_up(policy):
    session = policy.session(QUICK)
    session.step(FIRST, Sampling(steps=1, guidance=1))
    session.step(SECOND, Sampling(steps=1, negative_prompt="blurred"))
    assert_close(session.step(CASE.observation(2), Sampling()).absolute, GOLDEN[2], 1e-4)


def test_the_references_settings_spelt_out_give_the_goldens(policy, pipeline):
    ids, negative = pipeline.prompter.token_ids(FIRST.instruction), pipeline.prompter.negative
    noise = [
        part[0].numpy()
        for part in drawn_noise(Sampling.seed, "portable", pipeline.noise_shapes, pipeline.device)
    ]
    forms = [
        ([*ids, 0, 0], pipeline.texts.encode(negative)[0].numpy()),
        (pipeline.texts.encode(ids)[0], negative),
    ]
    for instruction, against in forms:
        sampling = Sampling(seed=1, negative_prompt=against)
        chunk = policy.session().step(replace(FIRST, instruction=instruction), sampling, noise)
        assert_close(chunk.absolute, GOLDEN[0], 1e-4)


def test_a_number_of_steps_is_its_sigmas_and_has_a_trajectory(policy):
    counted = policy.session(Sampling(steps=3, video=True, trajectory=True)).step(FIRST)
    sigmas = noise_levels(0, Sampling(steps=3))[:-1].numpy()
    assert_close(sigmas, [0.9998, 0.9088, 0.7140], 1e-4)
    assert_close(
        policy.session(Sampling(sigmas=sigmas)).step(FIRST).absolute, counted.absolute, 1e-6
    )
    assert (counted.steps_ran, len(counted.trajectory)) == ((0, 1, 2), 3)
    assert_close(counted.trajectory[-1], counted.normalized, 0)
    assert_close(counted.video_trajectory[-1], counted.video_latents, 0)
    assert_close(noise_levels(0, Sampling(steps=16)), noise_levels(), 0)


@pytest.mark.heavy
@pytest.mark.parametrize("change", [{"seed": 2}, {"guidance": 2}, {"negative_prompt": "a cup"}])
def test_a_setting_holds_for_its_request_alone(policy, change):
    session = policy.session(QUICK)
    usual = session.step(FIRST).absolute
    session.reset()
    assert abs(session.step(FIRST, replace(QUICK, **change)).absolute - usual).max() > 1e-4
    session.reset()
    assert_close(session.step(FIRST).absolute, usual, 1e-6)


@pytest.mark.parametrize(
    "instruction", [[], [0], [-1, 5], [10**9], [1.5], [1] * 513, np.ones((3, 5)), {"a": 1}, 7]
)
def test_an_instruction_in_no_known_form_is_refused(policy, instruction):
    with pytest.raises(DreamZeroError, match="the instruction must be"):
        policy.session().step(replace(FIRST, instruction=instruction))


@pytest.mark.heavy
def test_an_instruction_takes_effect_after_its_chunks_and_its_id_is_echoed(policy):
    session = policy.session(Sampling(steps=1))
    with pytest.raises(DreamZeroError, match="there is no instruction"):
        session.step(SILENT)
    now, later = session.instruct("one"), session.instruct("two", after_chunks=2)
    with pytest.raises(DreamZeroError, match="change is waiting"):
        session.step(SECOND)
    chunks = [session.step(SILENT) for _ in range(4)]
    assert [chunk.instruction_id for chunk in chunks] == [now, now, later, later]
    assert [chunk.restarted for chunk in chunks] == [True, False, True, False]
    steps = session.steps(SILENT)
    next(steps)
    assert session.instruct("three") > later > now
    with pytest.raises(DreamZeroError, match="abandoned"):
        next(steps)


def test_a_list_of_requests_shares_passes_and_a_failure_stays_alone():
    pipeline, rows = load_pipeline(), []
    policy = Policy(pipeline)

    def fail_for_the_third(_, inputs):
        rows.append(len(inputs[0]))
        if (inputs[3] == 500).any():
            raise torch.OutOfMemoryError("no room")

    one, two, three, four = (policy.session() for _ in range(4))
    two.step(FIRST)
    pipeline.networks.transformer.register_forward_pre_hook(fail_for_the_third)
    results = policy.step_many(
        [
            Request(one, FIRST),
            Request(two, SECOND),
            Request(three, FIRST, Sampling(sigmas=[0.9, 0.5])),
            Request(four, replace(FIRST, state={})),
        ]
    )
    assert_close([chunk.absolute for chunk in results[:2]], GOLDEN[:2], 1e-4)
    assert [type(error).__name__ for error in results[2:]] == ["OutOfMemoryError", "InputError"]
    assert max(rows) == 6
    for second in (one, Policy(replace(pipeline)).session()):
        with pytest.raises(DreamZeroError, match="a session of its own, made by this policy"):
            policy.step_many([Request(one, FIRST), Request(second, SECOND)])


def test_sessions_are_bounded_and_reset_and_close_give_their_memory_back(
    policy, pipeline, monkeypatch
):
    slots = pipeline.slots
    monkeypatch.setattr(slots, "capacity", len(slots) + 1)
    one, other = policy.session(QUICK), policy.session(QUICK)
    one.step(FIRST)
    cache = torch.multiprocessing.reductions.StorageWeakRef(
        one._session.caches.branches[0].runner.cache.video[0].keys.untyped_storage()
    )
    monkeypatch.setattr(slots, "capacity", len(slots))
    with pytest.raises(DreamZeroError, match="all are in use"):
        other.step(FIRST)
    one.reset()
    assert cache.expired()
    with other:
        other.step(FIRST)
    assert one.step(FIRST).restarted
    with pytest.raises(DreamZeroError, match="closed"):
        other.step(FIRST)


@pytest.fixture(scope="module")
def exported(policy):
    session = policy.session()
    session.step(FIRST, QUICK)
    session.instruct("later", after_chunks=1)
    return session.export()


@pytest.mark.heavy
def test_an_imported_session_goes_on_with_its_settings_and_events(exported):
    session = Policy.from_pretrained(RANDOM_CHECKPOINT, "cpu", memory="offload").import_session(
        exported
    )
    assert session.decode_video().shape == (8, 64, 128, 3)
    assert_close(session.step(SILENT).absolute, GOLDEN[1], 1e-4)
    assert session.step(SILENT, QUICK).instruction_id == 2


def test_a_session_of_format_1_still_opens(policy):
    session = policy.import_session(
        (PORTABLE.with_name("formats") / "session-1.safetensors").read_bytes()
    )
    assert_close(session.step(SECOND).absolute, GOLDEN[1], 1e-4)


def test_a_session_of_another_checkpoint_or_version_or_a_damaged_one_is_refused(
    policy, exported, tmp_path
):
    with pytest.raises(DreamZeroError, match="another checkpoint"):
        Policy.from_pretrained(demo.CHECKPOINT, "cpu").import_session(exported)
    (path := tmp_path / "session").write_bytes(exported)
    with safe_open(path, "numpy") as file:
        names, ((key, text),) = file.keys(), file.metadata().items()
        arrays = {name: file.get_tensor(name) for name in names}

    def changed(header=(), **more):
        return save(arrays | more, {key: json.dumps(json.loads(text) | dict(header))})

    for data, words in [
        (changed(checkpoint=arrays["checkpoint"] * 1.004), "another checkpoint"),
        (changed({"version": 2}), "version 2"),
        (changed({"instruction_ids": {"5": 1}}), "damaged"),
        (changed(observed=arrays["observed"][1:]), "another shape"),
        (changed(observed=arrays["observed"] * np.nan), "finite"),
        (changed(anchor=arrays["anchor"][1:]), "another size"),
        (exported[:-5], "damaged"),
    ]:
        with pytest.raises(DreamZeroError, match=words):
            policy.import_session(data)
