"""Checkpoints as trainers leave them, and files that ask for absurd sizes."""

import json
import shutil
from dataclasses import replace

import pytest
import yaml

from dreamzero_ros import DreamZeroError
from dreamzero_ros.policy.loading import read_checkpoint, read_transforms
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.options import ModelOptions
from support.checkpoints import DROID, describe, write_checkpoint

CONF = "experiment_cfg/conf.yaml"
METADATA = "experiment_cfg/metadata.json"
RLINF = {"model_type": "dreamzero", "embodiment_tag": "oxe_droid", "relative_action": True}
ALIASES = "a0: &a0 [x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


def change(path, edit):
    content = yaml.safe_load(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def read(folder):
    return read_checkpoint(ModelOptions(checkpoint=str(folder), device="cpu"), None, Framing())


def relative_keys(folder):
    return read_transforms(folder, None).embodiment.relative_keys


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("whole"))


def test_a_runs_folder_gives_its_last_complete_step(whole, tmp_path):
    for step in (900, 5000, 6000):
        shutil.copytree(whole, tmp_path / f"checkpoint-{step}")
    (tmp_path / "checkpoint-6000" / "model.safetensors").unlink()  # It is still being written.
    assert read(tmp_path).folder == tmp_path / "checkpoint-5000"


def test_a_step_without_its_own_experiment_takes_the_runs(whole, tmp_path):
    step = shutil.copytree(whole, tmp_path / "checkpoint-10")
    shutil.move(step / "experiment_cfg", tmp_path)
    assert read_transforms(step, None).embodiment == read_transforms(whole, None).embodiment


@pytest.mark.parametrize("relative", [False, True])
def test_the_tokenizer_is_found_where_training_read_it(whole, relative, tmp_path):
    folder = shutil.copytree(whole, tmp_path / "runs" / "mine")
    kept = shutil.move(folder / "tokenizer", tmp_path / "umt5")
    paths = {"tokenizer_path": "./umt5" if relative else str(kept), "output_dir": "./runs/mine"}
    change(folder / CONF, lambda conf: conf.update(paths))
    assert read(folder).tokenizer.to_str() == read(whole).tokenizer.to_str()


def test_null_makes_each_action_relative_that_has_a_state_and_is_no_grippers(tmp_path):
    robot = replace(DROID, action_keys=DROID.action_keys | {"base_velocity": 2})
    folder = describe(tmp_path, robot, training={"relative_action_keys": None})
    assert relative_keys(folder) == ("joint_position",)
    change(folder / CONF, lambda conf: conf.update(relative_action=False))
    assert relative_keys(folder) == ()


def test_rlinfs_checkpoint_needs_no_conf_yaml(tmp_path):
    folder = describe(tmp_path)
    (folder / CONF).unlink()
    keys = {"relative_action_keys": ["joint_position"]}
    change(folder / "config.json", lambda config: config.update(RLINF | keys))
    transforms = read_transforms(folder, None)
    assert (transforms.view_size, transforms.crop_scale) == ((176, 320), 0.95)
    assert transforms.embodiment.relative_keys == ("joint_position",)


def test_two_files_that_disagree_on_relative_actions_are_both_named(tmp_path):
    folder = describe(tmp_path)
    change(folder / "config.json", lambda config: config.update(RLINF, relative_action=False))
    with pytest.raises(
        DreamZeroError, match=r"none by .*config.json, but joint_position by .*conf"
    ):
        relative_keys(folder)


def head(config):
    return config["action_head_cfg"]["config"]


@pytest.mark.parametrize(
    ("name", "edit", "words"),
    [
        ("config.json", lambda c: head(c).update(action_horizon=10**9), "action_horizon"),
        ("config.json", lambda c: head(c)["diffusion_model_cfg"].update(dim=3 * 10**12), "dim"),
        (
            CONF,
            lambda c: c["transforms"]["oxe_droid"]["transforms"][1].update(width=10**6),
            "width",
        ),
        (
            METADATA,
            lambda m: m["oxe_droid"]["modalities"]["state"].update(
                joint_position={"shape": [1e11]}
            ),
            "shape",
        ),
    ],
)
def test_an_absurd_size_is_refused_in_one_line(name, edit, words, tmp_path):
    change(describe(tmp_path) / name, edit)
    with pytest.raises(DreamZeroError, match=words) as caught:
        relative_keys(tmp_path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("config.json", "[" * 200_000, "levels deep"),
        (CONF, "[" * 200_000, "nest"),
        (CONF, ALIASES, "aliases"),
        (CONF, "a: &a [*a]", "aliases"),
    ],
    ids=["deep JSON", "deep YAML", "aliases", "an alias of itself"],
)
def test_a_file_that_would_grow_without_bound_is_refused_in_one_line(name, text, words, tmp_path):
    (describe(tmp_path) / name).write_text(text)
    with pytest.raises(DreamZeroError, match=words) as caught:
        relative_keys(tmp_path)
    assert "\n" not in str(caught.value)
