"""The solver's table of weights, the real-time steps, and guidance on the first steps alone."""

from dataclasses import replace

import pytest
import torch
from diffusers import UniPCMultistepScheduler

from dreamzero_ros import DreamZeroError, Policy, Sampling
from dreamzero_ros.policy.sampler import VideoAndActions, denoise, noise_levels, solve, to_timesteps
from support.reference import PORTABLE, Case, assert_close

CASE = Case("mask8", PORTABLE)
FIRST = CASE.observation(0)


@pytest.mark.parametrize(
    ("sigmas", "ran"),
    [
        (noise_levels(), (0, 1, 6, 11)),
        (noise_levels(0.8), range(16)),
        (noise_levels(0, Sampling(1)), (0,)),
        (noise_levels(0, Sampling(64)), range(64)),
        (noise_levels(0, Sampling(sigmas=[0.9, 0.5, 0.01])), range(3)),
    ],
)
def test_the_weights_give_what_the_librarys_solver_does(sigmas, ran):
    solver = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True)
    solver.set_timesteps(len(sigmas) - 1)
    solver.sigmas, solver.timesteps = sigmas, to_timesteps(sigmas[:-1])
    solver.set_begin_index(0)
    generator, velocities = torch.Generator().manual_seed(0), {}
    sample = noise = torch.randn(1, 50, generator=generator)
    for step, timestep in enumerate(solver.timesteps):
        if step in ran:
            velocities[step] = velocity = torch.randn(1, 50, generator=generator)
        sample = solver.step(velocity, timestep, sample).prev_sample
        assert_close(solve(sigmas, noise, velocities, step + 1), sample, 1e-5)


def guided_steps(sampling):
    """Each step that runs a network whose velocity never changes, and whether it is guided."""
    flags, ones = [], VideoAndActions(torch.ones(1, 4), torch.ones(1, 4))

    def network(sample, timesteps, guided):
        flags.append(guided)
        return [ones] * (1 + guided)
        yield

    with pytest.raises(StopIteration) as end:
        next(denoise(network, ones, sampling, 0))
    return dict(zip(end.value.value, flags, strict=True))


def test_real_time_runs_the_steps_of_the_references_rule_and_guides_the_first_two():
    steps = guided_steps(Sampling.for_quality("realtime"))
    assert steps == {0: True, 1: True, 6: False, 11: False}
    assert list(steps) == list(guided_steps(Sampling("dynamic")))
    assert not any(guided_steps(Sampling.for_quality("realtime", guidance=1)).values())
    assert guided_steps(Sampling.for_quality("fast")) == {0: True, 2: True, 7: True, 12: False}


def test_guiding_all_the_steps_that_matter_is_lossless_and_fewer_is_not(policy):
    def actions(count):
        return policy.session(Sampling(guided_steps=count)).step(FIRST).absolute

    assert_close(actions(7), CASE.golden["actions"][0], 1e-4)
    assert abs(actions(6) - CASE.golden["actions"][0]).max() > 1e-4


@pytest.mark.heavy
def test_a_policys_quality_is_that_of_its_sessions_and_survives_an_export():
    policy = Policy.from_pretrained(CASE.checkpoint, "cpu", quality="realtime")
    session = policy.session()
    assert session.step(FIRST).steps_ran == (0, 1, 6, 11)
    moved = policy.import_session(session.export())
    second = CASE.observation(1)
    assert_close(moved.step(second).absolute, session.step(second).absolute, 1e-6)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"guided_steps": 0}, "set guidance to 1 for none"),
        ({"guided_steps": 2, "guidance": 1}, "no effect at guidance 1"),
        ({"noise_source": "cuda"}, "portable, reference"),
        ({"noise_source": "reference"}, "needs a CUDA GPU"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(policy, settings, words):
    with pytest.raises(DreamZeroError, match=words):
        policy.session().step(FIRST, replace(Sampling(), **settings))
