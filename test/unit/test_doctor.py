"""`dreamzero doctor` names each planted fault, and none on a sound set-up."""

import re
import shutil
from dataclasses import replace
from tempfile import NamedTemporaryFile

import numpy as np
import pytest

from dreamzero_ros.cli import main
from dreamzero_ros.runtime import planning
from dreamzero_ros.runtime.gpu_info import GpuInfo
from dreamzero_ros.schema.time import SECOND
from support import cells
from support.doctor import faults
from support.recordings import generated, stamp, write
from support.reference import BAGS, RANDOM_CHECKPOINT, needs_shared
from support.rig import START, header, image
from support.robots import KNUCKLE, profile_text, text

WRIST = "camera/wrist/image_raw/compressed"


FLOOR = {"workspace": {"floor": 0.0}}


def doctor(capsys, *options):
    """The faults that it finds. The profile is DROID's with a floor, unless `options` name one."""
    with NamedTemporaryFile("w") as robot:
        print(profile_text(arm=FLOOR), file=robot, flush=True)
        status = main(["doctor", "--robot", robot.name, *map(str, options)])
    found = faults(capsys.readouterr().out)
    assert status == bool(found)
    return found


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write(tmp_path_factory.mktemp("doctor") / "bag", generated(3))


def test_a_sound_bag_has_no_fault(bag, capsys):
    assert doctor(capsys, "--bag", bag, "--checkpoint", RANDOM_CHECKPOINT) == []


@needs_shared
@pytest.mark.parametrize("name", ["blue_block", "green_towel"])
def test_the_real_bags_have_no_fault(name, capsys):
    assert doctor(capsys, "--bag", BAGS / name) == []


def test_a_soft_arm_on_a_forward_controller_is_a_fault(bag, capsys, tmp_path):
    robot = tmp_path / "robot.yaml"
    robot.write_text(profile_text("ur5e", arm={"output": "positions"}, controller="soft"))
    assert any("a soft arm hides" in f for f in doctor(capsys, "--bag", bag, "--robot", robot))


def test_a_shipped_profile_lacks_its_floor(bag, capsys):
    (found,) = doctor(capsys, "--bag", bag, "--robot", "droid")
    assert "`workspace: {floor: 0.0}`" in found


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda urdf: urdf, ""),
        (lambda urdf: urdf.replace("link3.stl", "lost.stl"), "shapes of panda_link3 do not load"),
        (lambda _: cells.panda_on_a_rail().urdf, "does not drive rail"),
    ],
)
def test_whatever_keeps_collisions_from_being_checked_is_a_fault(change, words, tmp_path, capsys):
    urdf = ("robot_description", text(change(cells.panda().urdf)), START)
    found = doctor(capsys, "--bag", write(tmp_path / "bag", [urdf, *generated(3)]))
    assert [words in fault for fault in found] == [True] * bool(words)


def scaled(*factors):
    return lambda topic, m, _: (topic, replace(m, position=m.position * factors))


PLANTED = {
    "no image came.*wrist_cam": (WRIST, lambda _, m, i: ("wrist_cam", m)),
    "rate is 1.7 Hz; raise it to 5": (WRIST, lambda t, m, i: i % 3 == 0 and (t, m)),
    "depth image": (
        WRIST,
        lambda t, m, i: (t[:-11], image(stamp(m), np.ones((9, 16), "u2"), "16UC1")),
    ),
    "corrupt": (WRIST, lambda t, m, i: (t, replace(m, data=m.data[:-9]))),
    "not among the joints.*fr3_joint1": (
        "joint_states",
        lambda t, m, i: (t, replace(m, name=[n.replace("panda", "fr3") for n in m.name])),
    ),
    "panda_joint4.*looks like degrees": ("joint_states", scaled(1, 1, 1, 57.3, 1, 1, 1, 1)),
    "panda_joint4.*outside its range": ("joint_states", scaled(1, 1, 1, -1, 1, 1, 1, 1)),
    f"{KNUCKLE}.*outside the gripper's range": ("joint_states", scaled(*[1] * 7, 100)),
    "not finite": ("joint_states", scaled(np.nan, *[1] * 7)),
    "silent for 0.7 s": ("joint_states", lambda t, m, i: not 10 <= i < 20 and (t, m)),
}


@pytest.mark.parametrize("words", PLANTED)
def test_a_fault_in_a_bag_is_named_alone(words, tmp_path, capsys):
    where, change = PLANTED[words]
    messages = generated(3)
    chosen = [pair for pair in messages if pair[0] == where]
    changed = filter(None, (change(*pair, index) for index, pair in enumerate(chosen)))
    bag = write(tmp_path / "bag", [*(pair for pair in messages if pair[0] != where), *changed])
    (found,) = doctor(capsys, "--bag", bag)
    assert re.search(words, found)
    assert ";" in found  # The fix follows it.


@pytest.mark.parametrize(("seconds", "words"), [(-3, "3.0 s behind"), (0.4, "0.4 s ahead")])
def test_a_skewed_clock_is_named(seconds, words, tmp_path, capsys):
    shift = round(seconds * SECOND)
    messages = [
        (t, replace(m, header=header(stamp(m) + shift)), stamp(m)) if t == WRIST else (t, m)
        for t, m in generated(3)
    ]
    (found,) = doctor(capsys, "--bag", write(tmp_path / "bag", messages))
    assert f"{WRIST}: its clock is {words}; synchronize" in found


def test_faults_of_the_model_are_named(bag, tmp_path, capsys, monkeypatch):
    def fault(checkpoint, *options):
        (found,) = doctor(capsys, "--bag", bag, "--checkpoint", checkpoint, *options)
        return found

    shard = next(shutil.copytree(RANDOM_CHECKPOINT, tmp_path / "cut").glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-100])
    assert shard.name in fault(tmp_path / "cut")
    (robot := tmp_path / "robot.yaml").write_text(profile_text(arm=FLOOR | {"key": "joints"}))
    assert "does not fit the checkpoint" in fault(RANDOM_CHECKPOINT, "--robot", robot)
    monkeypatch.setattr(planning, "read_gpu_info", lambda _: GpuInfo("small", (9, 0), 1 << 29))
    assert "0.5 GiB free, but resident needs" in fault(RANDOM_CHECKPOINT)
