"""A LoRA checkpoint acts as the full one does whose weights these tests merge themselves."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from dreamzero_ros import DreamZeroError, Policy, Sampling
from dreamzero_ros.cli import main
from support.checkpoints import (
    DROID,
    describe,
    drawn_observation,
    save_weights,
    seeded_tensor,
    write_checkpoint,
)
from support.recordings import generated, write
from support.reference import ACTIONS, assert_close

RANK = 4
ALPHA = 6
DIT = "action_head.model."
WRAPPED_DIT = DIT + "base_model.model."
"""The DiT's prefix once peft has wrapped it."""
ADAPTED_LAYERS = [
    f"blocks.{block}.{layer}"
    for block in range(2)
    for layer in (
        *(f"{attention}.{part}" for attention in ("self_attn", "cross_attn") for part in "qkvo"),
        "ffn.0",
        "ffn.2",
    )
]
RETRAINED = ("state_encoder.", "action_encoder.", "action_decoder.")
"""The DiT's parts that an adapter holds whole, in place of the base's."""
WAN_FILES = {
    "action_head.text_encoder.": "models_t5_umt5-xxl-enc-bf16.pth",
    "action_head.image_encoder.model.": "models_clip_open-clip-xlm-roberta-large-vit-huge-14.pth",
    "action_head.vae.model.": "Wan2.1_VAE.pth",
}


def under(prefix, tensors):
    """Return the tensors whose keys begin with `prefix`, with that taken off."""
    return {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}


def write_adapter(folder, tensors, rank=RANK, **training):
    describe(folder, head={"lora_rank": rank, "lora_alpha": ALPHA}, training=training)
    return save_weights(folder, tensors)


def actions(checkpoint, **options):
    """Return the actions of two calls, the second of which reads the first's KV cache."""
    session = Policy.from_pretrained(checkpoint, "cpu", **options).session(Sampling(steps=2))
    return np.stack([session.step(drawn_observation(DROID, call)).absolute for call in range(2)])


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def base_weights(base):
    return load_file(base / "model.safetensors")


@pytest.fixture(scope="module")
def wan_base(base_weights, tmp_path_factory):
    """The same weights as a download of Wan has them, without the parts for a robot."""
    folder = tmp_path_factory.mktemp("wan")
    dit = {k: x for k, x in under(DIT, base_weights).items() if not k.startswith(RETRAINED)}
    save_file(dit, folder / "diffusion_pytorch_model.safetensors")
    for prefix, name in WAN_FILES.items():
        text_tower = {"textual.token_embedding.weight": torch.ones(2, 2)} if "clip" in name else {}
        torch.save(under(prefix, base_weights) | text_tower, folder / name)
    return folder


@pytest.fixture(scope="module")
def adapter_weights(base_weights):
    dit = under(DIT, base_weights)
    shapes = {key: x.shape for key, x in dit.items() if key.startswith(RETRAINED)}
    for layer in ADAPTED_LAYERS:
        outputs, inputs = dit[f"{layer}.weight"].shape
        shapes[f"{layer}.lora_A.default.weight"] = (RANK, inputs)
        shapes[f"{layer}.lora_B.default.weight"] = (outputs, RANK)
    keys = {WRAPPED_DIT + key: shape for key, shape in shapes.items()}
    return {key: seeded_tensor(key, shape) / 2 for key, shape in keys.items()}


@pytest.fixture(scope="module")
def adapter(adapter_weights, tmp_path_factory):
    return write_adapter(tmp_path_factory.mktemp("adapter"), adapter_weights)


@pytest.fixture(scope="module")
def merged(base_weights, adapter_weights, tmp_path_factory):
    """A full checkpoint with W + (alpha / rank) B A in each adapted layer."""
    trained = under(WRAPPED_DIT, adapter_weights)
    weights = base_weights | {DIT + k: x for k, x in trained.items() if k.startswith(RETRAINED)}
    for layer in ADAPTED_LAYERS:
        a = trained[f"{layer}.lora_A.default.weight"].double()
        b = trained[f"{layer}.lora_B.default.weight"].double()
        key = f"{DIT}{layer}.weight"
        weights[key] = (weights[key].double() + ALPHA / RANK * b @ a).float()
    return save_weights(describe(tmp_path_factory.mktemp("merged")), weights)


@pytest.fixture(scope="module")
def expected(merged):
    return actions(merged)


@pytest.mark.parametrize("form", ["base", "wan_base"])
def test_an_adapter_on_either_form_of_its_base_acts_as_the_merged_weights(
    adapter, expected, form, request
):
    assert_close(actions(adapter, base=request.getfixturevalue(form)), expected, ACTIONS)


def test_one_layers_adapter_moves_the_actions_by_far_more_than_the_tolerance(
    base, adapter_weights, expected, tmp_path
):
    others = {key: x for key, x in adapter_weights.items() if "1.cross_attn.k." not in key}
    lacking = actions(write_adapter(tmp_path, others), base=base)
    assert abs(lacking - expected).max() > 10 * ACTIONS


@pytest.mark.heavy
@pytest.mark.parametrize("infix", ["", ".base_layer"], ids=["older peft", "newer peft"])
def test_an_adapter_saved_with_its_base_needs_no_other(
    base_weights, adapter_weights, expected, infix, tmp_path
):
    weights = {key: x for key, x in base_weights.items() if not key.startswith(DIT)}
    for key, tensor in under(DIT, base_weights).items():
        layer, _, name = key.rpartition(".")
        saved_as = f"{layer}{infix}.{name}" if layer in ADAPTED_LAYERS else key
        weights[WRAPPED_DIT + saved_as] = tensor
    assert_close(actions(write_adapter(tmp_path, weights | adapter_weights)), expected, ACTIONS)


def test_replay_puts_an_adapter_on_its_base(adapter, base, merged, tmp_path):
    bag = write(tmp_path / "bag", generated(0.5))

    def replay(*options):
        out = tmp_path / "out.npz"
        assert main(["replay", *map(str, [bag, "--quality", "fast", "--out", out, *options])]) == 0
        return np.load(out)["actions"]

    adapted = replay("--checkpoint", adapter, "--base", base)
    assert_close(adapted, replay("--checkpoint", merged), ACTIONS)


def test_an_adapters_digest_covers_its_base(adapter, base, base_weights, tmp_path):
    other = shutil.copytree(base, tmp_path / "base")
    usual, moved = (
        Policy.from_pretrained(adapter, "cpu", base=b)._pipeline.digest for b in (base, other)
    )
    key = next(key for key in base_weights if key.endswith("self_attn.q.weight"))
    save_weights(other, base_weights | {key: 2 * base_weights[key]})
    assert usual == moved != Policy.from_pretrained(adapter, "cpu", base=other)._pipeline.digest


def test_an_adapter_without_a_base_is_refused(adapter):
    with pytest.raises(DreamZeroError, match="trained on a Wan model; give that as base"):
        actions(adapter)


def test_an_adapter_of_a_dreamzero_checkpoint_is_not_put_on_wan(
    adapter_weights, wan_base, tmp_path
):
    adapter = write_adapter(tmp_path, adapter_weights, pretrained_model_path="./DreamZero-AgiBot")
    with pytest.raises(DreamZeroError, match=r"DreamZero-AgiBot, but .* is a Wan model"):
        actions(adapter, base=wan_base)


def test_an_adapter_of_another_rank_than_its_config_says_is_refused(
    adapter_weights, base, tmp_path
):
    with pytest.raises(DreamZeroError, match="does not fit rank 8"):
        actions(write_adapter(tmp_path, adapter_weights, rank=8), base=base)


def test_half_of_a_layers_adapter_is_refused_with_the_missing_name(adapter_weights, base, tmp_path):
    missing = "blocks.1.ffn.0.lora_B.default.weight"
    others = {key: x for key, x in adapter_weights.items() if not key.endswith(missing)}
    with pytest.raises(DreamZeroError, match=f"{missing}, which is missing"):
        actions(write_adapter(tmp_path, others), base=base)


def test_an_adapter_finds_the_base_and_the_tokenizer_that_conf_yaml_names(
    base, adapter_weights, expected, tmp_path
):
    adapter = write_adapter(tmp_path, adapter_weights, pretrained_model_path=str(base))
    shutil.rmtree(adapter / "tokenizer")
    assert_close(actions(adapter), expected, ACTIONS)


def test_a_base_without_image_attention_is_named_as_wan22(wan_base, adapter, tmp_path):
    weights = shutil.copytree(wan_base, tmp_path / "base") / "diffusion_pytorch_model.safetensors"
    save_file({k: x.clone() for k, x in load_file(weights).items() if "img" not in k}, weights)
    with pytest.raises(DreamZeroError, match=r"Wan2\.2's 5B.*save_lora_only=false"):
        actions(adapter, base=weights.parent)
