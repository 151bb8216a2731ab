"""Whatever the robot and its flaws, `init` writes no value that `doctor` faults."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dreamzero_ros import DreamZeroError
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.time import SECOND
from support.command import run
from support.doctor import faults, filled_in
from support.fine_tunes import GRIP, PACKED, POSITIONS, PROMPT, STATE, fine_tune
from support.recordings import stamp, trajectory, write
from support.rig import START, header, image, joint_state
from support.robots import KNUCKLE, UR_JOINTS, UR_START, text

JOINTS = "joint_states"
WRIST = "camera/wrist/image_raw"
MODELS = {
    "radians": (STATE, None),
    "degrees": ({"joint_pos": np.degrees(POSITIONS), "gripper_pos": 100 * GRIP}, None),
    "packed": ({"state": PACKED}, {"action": PACKED}),
}
NAMES = {"known": UR_JOINTS, "numbered": [f"j{n}" for n in range(6)], "other": list("fbeadc")}
LIMITS = {
    "sound": 'lower="-3" upper="3" velocity="2"',
    "too fast": 'lower="-3" upper="3" velocity="100"',
    "in degrees": 'lower="-170" upper="170" velocity="2"',
    "elsewhere": 'lower="2" upper="3" velocity="2"',
}


def with_last(value):
    return lambda message, _: replace(message, position=np.append(message.position[:-1], value))


def painted(paint):
    return lambda m, _: image(stamp(m), paint(m.data.reshape(m.height, m.width, 3)))


def late(message, _):
    return replace(message, header=header(stamp(message) - 3 * SECOND))


FLAWS = {
    "grey": (WRIST, painted(lambda pixels: pixels[..., :1].repeat(3, 2))),
    "black": (WRIST, painted(np.zeros_like)),
    "slow camera": (WRIST, lambda message, step: step % 7 == 0 and message),
    "late camera": (WRIST, late),
    "cut image": (WRIST, lambda m, step: replace(m, data=m.data[:-9]) if step == 5 else m),
    "late joints": (JOINTS, late),
    "gap": (JOINTS, lambda message, step: not 2 < step < 21 and message),
    "NaN": (JOINTS, lambda m, step: with_last(np.nan)(m, step) if step == 5 else m),
    "gripper in per cent": (JOINTS, with_last(30)),
}


def urdf(names, limits):
    """The last joint has no end stops, so the user must give its range."""
    kinds = dict.fromkeys(names, "revolute") | {names[-1]: "continuous"}
    joints = [
        f'<joint name="{name}" type="{kinds[name]}"><parent link="link{index}"/>'
        f'<child link="link{index + 1}"/><limit {LIMITS[limits]} effort="1"/></joint>'
        for index, name in enumerate(names)
    ]
    links = [f'<link name="link{index}"/>' for index in range(len(names) + 1)]
    return text(f'<robot name="r">{"".join(joints + links)}</robot>')


def bag_of(folder, flaws=(), names="known", degrees=False, limits=None, controlled=False):
    """Write a second and a half of an arm with a gripper and two cameras."""
    names = NAMES[names]
    pose = [*(np.degrees(UR_START) if degrees else UR_START), 0.3]
    messages = [("robot_description", urdf(names, limits))] if limits else []
    if controlled:
        messages.append(("arm/joint_trajectory", trajectory(START, [pose[:6]], 1, names)))
    generator = np.random.default_rng(0)
    for step in range(23):
        now = START + step * SECOND // 15
        sent = {JOINTS: joint_state(now, [*names, KNUCKLE], pose)}
        for topic in ("camera/base/image_raw", WRIST):
            sent[topic] = image(now, generator.integers(0, 256, (9, 16, 3), np.uint8))
        for topic, spoil in (FLAWS[flaw] for flaw in flaws):
            sent[topic] = sent[topic] and spoil(sent[topic], step)
        messages += [(topic, message, now) for topic, message in sent.items() if message]
    return write(folder / "bag", messages)


@pytest.fixture(scope="module")
def announced_faults(tmp_path_factory):
    """Runs `init` and then `doctor` on a robot, checks that they agree, and returns the faults."""

    @cache
    def checkpoint(model):
        return fine_tune(tmp_path_factory.mktemp(model) / "model", *MODELS[model], weights=True)

    def check(model="radians", **robot):
        folder = tmp_path_factory.mktemp("robot")
        out = folder / "robot.yaml"
        options = ["--bag", bag_of(folder, **robot), "--checkpoint", checkpoint(model)]
        status, points = run("init", *options, "--prompt", PROMPT, "--out", out)
        assert status == 0, points
        if "TODO" in points:
            with pytest.raises(DreamZeroError, match="replace TODO"):
                load_profile(out)
        out.write_text(filled_in(out.read_text(), points))
        found = faults(run("doctor", *options, "--robot", out)[1])
        assert [fault for fault in found if fault.partition(": ")[2] not in points] == []
        assert bool(found) == bool(re.search("What was checked", points)), points
        return found

    return check


@pytest.mark.heavy
@settings(max_examples=40)
@given(
    model=st.sampled_from(list(MODELS)),
    flaws=st.lists(st.sampled_from(list(FLAWS)), max_size=3, unique=True).filter(
        lambda flaws: "cut image" not in flaws[:-1]  # Such an image cannot be painted over.
    ),
    names=st.sampled_from(list(NAMES)),
    degrees=st.booleans(),
    limits=st.sampled_from([None, *LIMITS]),
    controlled=st.booleans(),
)
def test_each_fault_is_a_todo_and_no_todo_is_a_false_alarm(announced_faults, **robot):
    announced_faults(**robot)


@pytest.mark.parametrize("flaw", [None, *FLAWS])
def test_each_flaw_is_announced(flaw, announced_faults):
    assert bool(announced_faults(flaws=[flaw] if flaw else [])) == bool(flaw)


@pytest.mark.parametrize(
    ("limits", "words"),
    [("in degrees", "like degrees"), ("elsewhere", "its range")],
)
def test_limits_of_a_urdf_that_cannot_be_right_are_not_copied(limits, words, announced_faults):
    assert any(words in fault for fault in announced_faults(limits=limits, controlled=True))
