"""A checkpoint loads whole, or is refused with the name of what is wrong."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from dreamzero_ros import DreamZeroError, Policy
from dreamzero_ros.model.config import Config
from dreamzero_ros.model.driver import why_no_gpu
from dreamzero_ros.model.loading import checked_skeleton
from support.reference import (
    CHECKPOINTS,
    RANDOM_CHECKPOINT,
    REFERENCE,
    Case,
    assert_close,
    needs_shared,
)

KEY = "action_head.model.blocks.1.self_attn.k.weight"


@pytest.fixture
def folder(tmp_path):
    return Path(
        shutil.copytree(RANDOM_CHECKPOINT, tmp_path / "copy", copy_function=shutil.copyfile)
    )


def refusal(folder, **options):
    with pytest.raises(DreamZeroError) as caught:
        Policy.from_pretrained(folder, **{"device": "cpu"} | options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tensors: tensors.pop(KEY), f"missing: {KEY}"),
        (lambda tensors: tensors.update(stray=torch.ones(1)), "unexpected: stray"),
        (
            lambda tensors: tensors.update({KEY: torch.ones(48, 47)}),
            f"{KEY} is [48, 47], not [48, 48]",
        ),
        (lambda tensors: tensors[KEY][0].fill_(torch.nan), "NaN"),
        (lambda tensors: tensors.update({KEY: tensors[KEY].to(torch.int8)}), "unquantized"),
    ],
)
def test_a_wrong_tensor_is_named(folder, change, words):
    tensors = load_file(RANDOM_CHECKPOINT / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
    assert words in refusal(folder)


@pytest.mark.parametrize(
    "name",
    [
        "model.safetensors",
        "config.json",
        "experiment_cfg/metadata.json",
        "tokenizer/tokenizer.json",
    ],
)
@pytest.mark.parametrize("damage", ["truncated", "pointer", "absent"])
def test_a_damaged_file_is_named(folder, name, damage):
    path = folder / name
    content = path.read_bytes()
    path.unlink()
    if damage != "absent":
        pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
        path.write_bytes(pointer if damage == "pointer" else content[: len(content) // 2])
    message = refusal(folder)
    assert str(path) in message
    assert ("git lfs pull" in message) == (damage == "pointer")


def test_shards_give_the_same_weights_as_one_file(folder, policy):
    tensors = load_file(RANDOM_CHECKPOINT / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {key: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, key in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({k: v for k, v in tensors.items() if places[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    observation = Case("mask8", RANDOM_CHECKPOINT.parent).observation(0)
    sharded = Policy.from_pretrained(folder, "cpu").session().step(observation)
    assert_close(sharded.absolute, policy.session().step(observation).absolute, 0)


@pytest.mark.parametrize("source", ["./no/such", "/no/such", "nothing", "a/b/c"])
def test_a_mistyped_path_is_not_downloaded(source):
    assert f"there is no folder {source}" in refusal(source)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"embodiment": "yam"}, "offers: oxe_droid"),
        ({"dtype": "float16"}, "float32, bfloat16"),
        ({"device": "gpu"}, "cuda:N"),
        ({"device": "cuda:99"}, f"device is 'cuda:99', but {why_no_gpu() or 'torch sees only'}"),
        ({"base": RANDOM_CHECKPOINT}, "takes no base"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(options, words):
    assert words in refusal(RANDOM_CHECKPOINT, **options)


@needs_shared
def test_an_adapter_is_never_put_on_a_guessed_or_wrong_base(tmp_path):
    assert "give that as base" in refusal(CHECKPOINTS / "droid-tiny-lora")
    adapter = shutil.copytree(
        CHECKPOINTS / "droid-tiny-lora", tmp_path / "a", copy_function=shutil.copyfile
    )
    with (adapter / "experiment_cfg" / "conf.yaml").open("a") as conf:
        conf.write("\npretrained_model_path: ./checkpoints/DreamZero-AgiBot\n")
    assert "DreamZero-AgiBot" in refusal(adapter, base=CHECKPOINTS / "wan-base-tiny")


@needs_shared
@pytest.mark.parametrize("size", ["14b", "5b"])
def test_the_real_model_takes_exactly_the_real_tensors(size):
    manifest = json.loads((REFERENCE / "real" / f"manifest-{size}.json").read_text())
    config = Config.model_validate_json((REFERENCE / "real" / f"config-{size}.json").read_text())
    networks = checked_skeleton(config, manifest, torch.bfloat16)
    unused = {
        key.split("image_encoder.model.")[1] for key in manifest.keys() - networks.stored().keys()
    }
    kinds = {".".join(key.split(".")[:3]) for key in unused}
    assert kinds == {
        "log_scale",
        "visual.head",
        "visual.post_norm.weight",
        "visual.post_norm.bias",
        "visual.transformer.31",
    }
    assert config.fit_for_hardware
