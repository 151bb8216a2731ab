"""What a bag's robot did and was told, in each type of message and at any speed of its clock."""

from contextlib import contextmanager

import numpy as np
import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.bag.source import BagSource
from dreamzero_ros.data.episode import ReadOptions
from dreamzero_ros.data.series import interpolate
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema.time import SECOND
from support.recordings import array, calls_of, generated, stamp, trajectory, write
from support.reference import assert_close
from support.rig import START, joint_state
from support.robots import ARM, DROID, HOME, KNUCKLE, profile, text

BINDING = Binding(profile(), DROID)
STEPS = np.arange(15)
TOLD = HOME + STEPS[:, None] / 500 + 0.01
"""A little ahead of the positions in `generated`."""


def at(step):
    return START + round(step * SECOND / 15)


@contextmanager
def source_of(folder, messages):
    with Bag(write(folder, messages)) as bag:
        yield BagSource(bag)


def episode_of(folder, commands, topics=()):
    with source_of(folder / "bag", generated(1) + commands) as source:
        episode = source.read(ReadOptions(BINDING.profile, commands=topics))
    return episode, " ".join(episode.warnings)


def rows_of(episode, steps):
    times = np.array(steps) / 15
    return np.transpose(
        [interpolate(episode.commanded[n], times, episode.longest_gap) for n in ARM]
    )


@pytest.mark.parametrize(
    "form",
    [
        lambda step: joint_state(at(step), ARM[::-1], TOLD[step][::-1]),
        lambda step: trajectory(0, [TOLD[step]], 0.1),
        lambda step: array(TOLD[step]),
        lambda step: array([*TOLD[step], 0.25]),
    ],
    ids=["joint state", "one point", "array", "array with gripper"],
)
def test_each_type_of_command_gives_the_same_targets(form, tmp_path):
    episode, _ = episode_of(tmp_path, [("told", form(step), at(step)) for step in STEPS], ["told"])
    assert set(episode.commanded) - {KNUCKLE} == set(ARM)
    assert_close(rows_of(episode, STEPS[1:-1]), TOLD[1:-1], 1e-6)


def test_an_array_in_the_controllers_own_order_is_sorted_out_by_the_measurements(tmp_path):
    order = [3, 1, 0, 2, 5, 4, 6]
    commands = [("joint_commands", array(TOLD[step][order]), at(step)) for step in STEPS]
    episode, said = episode_of(tmp_path, commands)
    assert_close(rows_of(episode, STEPS[1:-1]), TOLD[1:-1], 1e-6)
    assert f"taken as the positions of {ARM[3]}, {ARM[1]}" in said


@pytest.mark.parametrize("stamped", [False, True])
def test_a_trajectory_holds_at_its_times_until_the_next_replaces_it(stamped, tmp_path):
    first = trajectory(at(0) * stamped, TOLD[1:], 1 / 15)
    second = trajectory(at(6.5) * stamped, TOLD[:3] + 1, 1 / 15)
    sent = at(5 if stamped else 6.5)
    episode, _ = episode_of(tmp_path, [("told", first, at(0)), ("told", second, sent)], ["told"])
    assert_close(rows_of(episode, [2, 6, 8.5]), [TOLD[2], TOLD[6], TOLD[1] + 1], 1e-6)
    assert np.isnan(rows_of(episode, [12])).all()


@pytest.mark.parametrize("message", [array(np.zeros(7)), array(np.zeros(30)), text("go")])
def test_commands_that_are_no_positions_are_never_compared_with(message, tmp_path):
    commands = [("joint_commands", message, at(3))]
    episode, said = episode_of(tmp_path, commands)
    assert not episode.commanded
    assert "the measurements stand in for it" in said
    with pytest.raises(DreamZeroError, match="correct --commands"):
        episode_of(tmp_path / "named", commands, ["joint_commands"])


def simulated(folder, clock):
    """Replay a bag that is stamped from 20 s on, and recorded at the times that `clock` gives."""
    told = [("joint_commands", array(TOLD[step]), at(step + 15)) for step in STEPS]
    messages = []
    for topic, message, *time in generated(3.4) + told:
        passed = (time[0] if time else stamp(message)) - START
        if hasattr(message, "header"):
            message.header.stamp.sec, message.header.stamp.nanosec = divmod(passed, SECOND)
            message.header.stamp.sec += 20
        messages.append((topic, message, START + round(clock(passed / SECOND) * SECOND)))
    with source_of(folder, messages) as source:
        captures = [capture for capture, _ in calls_of(source, BINDING)]
        episode = source.read(ReadOptions(BINDING.profile, commands=()))
    frames = [[f.message.data.sum() for f in c.frames[DROID.views[0]]] for c in captures]
    return frames, rows_of(episode, np.arange(16, 29)), [episode.time_of(c) for c in captures]


@pytest.mark.parametrize(
    "clock",
    [lambda t: t / 0.4, lambda t: t / 0.05, lambda t: t / 3, lambda t: t + 9 * (t > 1.25)],
    ids=["slow", "very slow", "fast", "paused"],
)
def test_a_simulators_speed_does_not_matter(clock, tmp_path):
    frames, targets, times = simulated(tmp_path / "real", lambda seconds: seconds)
    other_frames, other_targets, other_times = simulated(tmp_path / "other", clock)
    assert len(frames) == 3
    assert other_frames == frames
    assert_close(other_targets, targets, 1e-6)
    assert_close(other_times, times, 1e-6)


def test_a_compressed_topic_may_have_any_name(tmp_path):
    renamed = [(t.replace("image_raw/compressed", "jpeg"), m) for t, m in generated(0.5)]
    cameras = {v: t.replace("image_raw", "jpeg") for v, t in profile().camera_topics.items()}
    with source_of(tmp_path / "bag", renamed) as source:
        assert len(calls_of(source, Binding(profile(cameras=cameras), DROID))) == 1


@pytest.mark.parametrize("output", ["trajectory", "positions"])
def test_commands_on_the_profiles_own_controller_are_found(output, tmp_path):
    names = [f"j{number}" for number in range(7)]
    joints = dict(zip(names, BINDING.profile.driven_joints.values(), strict=True))
    joints = {name: joint.model_dump(exclude_unset=True) for name, joint in joints.items()}
    robot = profile(arm={"output": output, "joints": joints, "controller_name": "arm"})
    messages = []
    for step in STEPS:
        told = TOLD[step]
        command = array(told) if output == "positions" else trajectory(0, [told], 0.1, names)
        messages.append((robot.arms[0].command_topic, command, at(step)))
        messages.append(("joint_states", joint_state(at(step), names, told - 0.05)))
    with source_of(tmp_path / "bag", messages) as source:
        episode = source.read(ReadOptions(robot, commands=()))
    assert_close(np.transpose([episode.commanded[name][1] for name in names]), TOLD, 1e-6)
    assert episode.warnings == []
