"""The numbers of NVIDIA's reference code, within the tolerances that come with them."""

import json

import numpy as np
import pytest
import torch

from dreamzero_ros import Policy
from dreamzero_ros.policy.sampler import noise_levels, to_timesteps
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.policy.window import encode_first_frame
from support.reference import (
    CHECKPOINTS,
    LATENTS,
    PORTABLE,
    REFERENCE,
    Case,
    assert_close,
    check_case,
    load_pipeline,
    needs_shared,
)

CASES = [
    *(f"rollout-{name}" for name in ("mask8", "all16", "dynamic", "cfg1", "decoupled")),
    *(f"short-mask{count}" for count in (5, 6, 7)),
    *("stages-lowres", "session", "nine-frames", "yam", "agibot", "wan22-5b"),
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("stages", "rollout-fullres")),
]


@pytest.mark.parametrize("video", [True, False])
@pytest.mark.parametrize("name", ["mask8", "nine-frames"])
def test_portable_case_matches(name, video):
    check_case(Case(name, PORTABLE), video=video)


@pytest.mark.heavy
@needs_shared
@pytest.mark.parametrize("name", CASES)
def test_case_matches(name):
    check_case(Case(name))


@pytest.mark.heavy
@needs_shared
@pytest.mark.parametrize("name", ["short-mask5", "rollout-dynamic"])
def test_actions_are_the_same_without_the_last_negative_pass(name):
    check_case(Case(name), video=False)


@pytest.mark.heavy
@needs_shared
@pytest.mark.parametrize("base", ["wan-base-tiny", "droid-tiny"])
def test_adapter_matches_on_either_form_of_its_base(base):
    check_case(Case("lora"), base=CHECKPOINTS / base)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "folder"),
    [("mask8", PORTABLE), pytest.param("stages-lowres", REFERENCE, marks=needs_shared)],
)
def test_bfloat16_stays_within_the_smoke_bound(name, folder):
    case = Case(name, folder)
    session = Policy.from_pretrained(case.checkpoint, "cpu", "bfloat16").session()
    actions = np.stack([chunk.normalized for chunk in case.run(session)])
    assert np.sqrt(np.mean((actions - case.golden["actions_normalized"]) ** 2)) < 0.04


@pytest.mark.heavy
@needs_shared
@torch.no_grad()
def test_intermediates_match():
    case = Case("stages-lowres")
    pipeline, golden = load_pipeline(case.checkpoint, "cpu"), case.golden
    networks, observation = pipeline.networks, case.observation(0)
    prompts = {"": pipeline.prompter.token_ids(observation.instruction)}
    for kind, ids in (prompts | {"negative_": pipeline.prompter.negative}).items():
        assert [*ids, *[0] * (512 - len(ids))] == list(golden[f"call0.{kind}token_ids"])
        text = networks.text_encoder(torch.tensor([ids]))[0]
        assert_close(text, golden[f"call0.{kind}text"][: len(ids)], LATENTS)
    video = pipeline.stitcher.network_input(
        golden["call0.stitched"], pipeline.device, pipeline.dtype
    )
    assert_close(networks.image_encoder(video[:, :, 0])[0], golden["call0.clip"], LATENTS)
    first_latent, conditioning = encode_first_frame(pipeline, video)
    assert_close(first_latent[0], golden["call0.first_latent"], LATENTS)
    assert_close(conditioning.frames(0, 9)[0], golden["call0.y"], LATENTS)
    state = {key: np.array(values) for key, values in observation.state.items()}
    assert_close(
        pipeline.transforms.normalize_state(state, networks.config.max_state_dim)[None],
        golden["call0.state"],
        1e-6,
    )

    tokens = []
    session = InferenceSession(pipeline)
    for block in networks.transformer.blocks:
        block.register_forward_hook(lambda _, inputs, output: tokens.append(output[0]))
    for call in range(2):
        tokens.clear()
        session.step(case.observation(call))
        denoising = [x for x in tokens if len(x) == 89][:3]
        assert_close(torch.stack(denoising), golden[f"call{call}.step0_tokens"][1:], LATENTS)
        for name, layer in (("first", 0), ("last", -1)):
            expected, cache = (
                golden[f"call{call}.cache_{name}_layer"],
                session.caches.branches[0].runner.cache.video[layer],
            )
            kept = torch.cat([cache.keys, cache.values])[:, : expected.shape[1]]
            assert_close(kept, expected, LATENTS)


@needs_shared
def test_noise_schedules_match():
    plain, decoupled = Case("stages-lowres").golden, Case("rollout-decoupled").golden
    assert_close(noise_levels(), plain["call0.sigmas"], 1e-7)
    assert_close(to_timesteps(noise_levels())[:-1], plain["call0.timesteps"], 0)
    assert_close(noise_levels(0.8), decoupled["video_sigmas"], 1e-7)
    assert_close(to_timesteps(noise_levels(0.8))[:-1], decoupled["video_timesteps"], 0)


@needs_shared
def test_prompts_and_token_ids_match():
    folders = {"oxe_droid": "droid-tiny", "yam": "yam-tiny", "agibot": "agibot-tiny"}
    prompters = {tag: load_pipeline(CHECKPOINTS / f, "meta").prompter for tag, f in folders.items()}
    texts = json.loads((REFERENCE / "goldens" / "text.json").read_text())
    texts = [text for text in texts if text["kind"] not in ("python literal", "marker")]
    assert len(texts) == 10
    for text in texts:
        prompter = prompters[text["embodiment"]]
        assert prompter.text(text["instruction"]) == text["prompt"]
        assert list(prompter.token_ids(text["instruction"])) == text["token_ids"]
