"""A checkpoint for a robot that we do not know: its prompt, layout, horizon and statistics."""

import json
import shutil

import numpy as np
import pytest

from dreamzero_ros import DreamZeroError, Policy, Sampling
from dreamzero_ros.cli import main
from dreamzero_ros.policy.transforms import Normalizer
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import Embodiment
from support.recordings import generated, write
from support.reference import CAMERAS, PORTABLE, RANDOM_CHECKPOINT, Case, assert_close
from support.robots import profile, profile_text

CASE = Case("mask8", PORTABLE)
LEFT, RIGHT, WRIST = CAMERAS


@pytest.fixture
def renamed(tmp_path):
    folder = shutil.copytree(RANDOM_CHECKPOINT, tmp_path / "checkpoint")
    for path in (folder / "experiment_cfg").iterdir():
        path.write_text(path.read_text().replace("oxe_droid", "my_arm"))
    return folder


def test_an_unknown_tag_needs_its_prompt_and_then_gives_the_goldens(renamed, pipeline):
    with pytest.raises(DreamZeroError, match="as `prompt` in the robot profile"):
        Policy.from_pretrained(renamed, "cpu")
    prompt, layout = pipeline.prompter.template, [[WRIST, WRIST], [LEFT, RIGHT]]
    own = Policy.from_pretrained(renamed, "cpu", prompt=prompt, layout=layout)
    assert_close(own.session().step(CASE.observation(0)).absolute, CASE.golden["actions"][0], 1e-4)


@pytest.mark.heavy
def test_a_layout_places_the_views(renamed):
    def image(layout):
        own = Policy.from_pretrained(renamed, "cpu", prompt="{instruction}", layout=layout)
        return own.session(Sampling(1)).step(CASE.observation(0)).canvas

    usual, row = image(None), image([[RIGHT, "black", LEFT, WRIST]])
    (left, wrist), (right, black) = (np.hsplit(half, 2) for half in np.vsplit(usual, 2))
    assert_close(row, np.hstack([right, black, left, wrist]), 0)
    assert not black.any()
    for layout in ([[LEFT, RIGHT]], [[LEFT, RIGHT], [WRIST]]):
        with pytest.raises(DreamZeroError, match="rows are equally long and hold"):
            image(layout)


@pytest.mark.heavy
def test_a_profile_gives_the_prompt_and_another_horizon_and_rate_set_the_pace(renamed, tmp_path):
    def changed(content):
        if not isinstance(content, dict):
            return content
        new = {"action_horizon": 10, "num_action_per_block": 10, "fps": 20}
        return {key: new.get(key) or changed(value) for key, value in content.items()}

    for path in (renamed / "config.json", renamed / "experiment_cfg" / "metadata.json"):
        path.write_text(json.dumps(changed(json.loads(path.read_text()))))
    robot, out = tmp_path / "robot.yaml", tmp_path / "out.npz"
    robot.write_text(
        profile_text(embodiment="my_arm", prompt="Please {instruction}", control_rate=20)
    )
    options = ["--checkpoint", renamed, "--robot", robot, "--quality", "fast", "--out", out]
    assert main(["replay", *map(str, [write(tmp_path / "bag", generated(1.2)), *options])]) == 0
    assert np.load(out)["actions"].shape == (3, 10, 8)
    assert_close(np.load(out)["time"], [0, 0.5, 1], 1e-9)


@pytest.mark.parametrize(
    ("mode", "normalized", "restored"),
    [
        ("q99", [0.5, 0.25], [3, 0]),
        ("min_max", [0.75, 0], [3, 0]),
        ("mean_std", [1, 0.25], [3, 0]),
        ("scale", [0.75, 0], [3, 0]),
        ("binary", [1, 0], [1, 0]),
        (None, [3, 0.25], [3, 0.25]),
    ],
)
def test_each_normalization_mode_also_where_a_value_never_varied(mode, normalized, restored):
    first = {"q01": 0, "q99": 4, "min": -4, "max": 4, "mean": 1, "std": 2}
    normalizer = Normalizer.from_statistics("key", 2, mode, {k: [x, 0] for k, x in first.items()})
    assert_close(normalizer.normalize(np.array([3, 0.25])), normalized, 1e-12)
    assert_close(normalizer.denormalize(np.array(normalized)), restored, 1e-12)


def test_the_so101_profile_gives_degrees_and_percent():
    keys, views = {"joint_pos": 5, "gripper_pos": 1}, ("top", "wrist")
    embodiment = Embodiment(
        "mine", views, dict.fromkeys(views, (64, 48)), keys, keys, (), 24, 30, True
    )
    binding = Binding(profile("so101"), embodiment)
    state = binding.state(dict.fromkeys(binding.columns, np.pi / 2) | {"gripper": 1.745})
    assert_close(np.concatenate(list(state.values())), [90] * 5 + [100], 1e-4)
