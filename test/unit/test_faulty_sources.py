"""In every command, a faulty bag gives each part's clean result, or a refusal with the cause."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dreamzero_ros import DreamZeroError
from dreamzero_ros.data.episode import ReadOptions
from dreamzero_ros.data.formats import open_sources
from dreamzero_ros.schema.time import SECOND
from support.command import run
from support.exports import Exported
from support.recordings import STORE, generated, stamp
from support.reference import RANDOM_CHECKPOINT
from support.rig import START, header, joint_state
from support.robots import ARM, HOME, KNUCKLE, profile
from support.storage import write_db3, write_mcap

MODEL = ["--checkpoint", RANDOM_CHECKPOINT, "--steps", "mask4", "--guidance", 1]
LENGTH = 2 * SECOND
"""From the start of one demonstration to that of the next."""


def demonstration(number):
    """Return (topic, message, time) for just under two seconds. Only the first has the task."""
    messages = []
    for topic, message in generated(28 / 15)[bool(number) :]:
        messages.append((topic, message, stamp(message)))
        if topic == "joint_states":
            message.position[0] += 0.3 * number
            told = replace(message, position=message.position + 0.01)
            messages.append(("joint_commands", told, stamp(message)))
    return messages


def moved(messages, arrivals, stamps):
    """The same messages on clocks that are so many nanoseconds ahead."""
    return [
        (
            topic,
            m if topic == "instruction" else replace(m, header=header(stamp(m) + stamps)),
            time + arrivals,
        )
        for topic, m, time in messages
    ]


def stored(folder, pieces, storage="mcap"):
    """Write lists of messages in the order given, into one file or as splits into one each."""
    rows = [
        [
            (f"/{t}", m.__msgtype__, time, bytes(STORE.serialize_cdr(m, m.__msgtype__)))
            for t, m, time in piece
        ]
        for piece in pieces
    ]
    if storage == "splits":
        for number, own in enumerate(rows, 9):
            write_mcap(folder / f"bag/bag_{number}.mcap", own)
        return folder / "bag"
    whole = [row for own in rows for row in own]
    if storage == "db3":
        return write_db3(folder / "bag/bag_0.db3", whole)
    options = {"mcap": {"chunk_size": 9000}, "unchunked": {"use_chunking": False}}[storage]
    return write_mcap(folder / "bag/bag_0.mcap", whole, **options)


def stepped(fault, step):
    """Two demonstrations, between which a clock is set by `step` nanoseconds."""
    first, second = demonstration(0), demonstration(1)
    simulated = SECOND - START
    return {
        "set back": [first, moved(second, LENGTH - step, LENGTH - step)],
        "set forward": [first, moved(second, *[LENGTH + SECOND + step] * 2)],
        "reset": [moved(first, 0, simulated + step), moved(second, LENGTH, simulated)],
        "leap": [moved(first, 0, simulated), moved(second, LENGTH, simulated + 2 * LENGTH + step)],
        "loop": [first, second],
    }[fault]


def results_of(command, bag, *options):
    """What a command makes of each part of a bag."""
    folder = bag.parent.parent if bag.is_file() else bag.parent
    if command == "export":
        exported = Exported(folder, bag, "--robot", "droid", "--pad", *options)
        return [(episode["observation.state"], episode["action"]) for episode in exported.episodes]
    out = folder / ("out.npz" if command == "replay" else "out.html")
    status, said = run(command, bag, *MODEL, "--out", out, *options)
    assert status == 0, said
    if command == "replay":
        result = np.load(out)
        return [result["actions"][result["source"] == n].tolist() for n in set(result["source"])]
    (variant,) = json.loads(out.with_suffix(".json").read_text())["variants"]
    return [
        [round(chunk["error_ratio"], 4) for chunk in part["chunks"]] for part in variant["bags"]
    ]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    @cache
    def results(command):
        bags = (stored(tmp_path_factory.mktemp("clean"), [demonstration(n)]) for n in (0, 1))
        return [results_of(command, bag, "--instruction", "pick up the cup")[0] for bag in bags]

    return results


STEPS = {
    "fault": st.sampled_from(["set back", "set forward", "reset", "leap", "loop"]),
    "step": st.floats(-0.5, 8.6).map(lambda power: round(10**power * SECOND)),
    "storage": st.sampled_from(["mcap", "unchunked", "db3", "splits"]),
}


@pytest.mark.heavy
@settings(max_examples=60)
@given(**STEPS)
def test_a_bag_is_cut_exactly_where_a_clock_was_set(tmp_path_factory, fault, step, storage):
    bag = stored(tmp_path_factory.mktemp("bag"), stepped(fault, step), storage)
    options = ReadOptions(profile(), commands=())
    with open_sources(bag) as (source,):
        episodes = [part.read(options) for part in source.parts(options)]
    assert len(episodes) == 2
    for number, episode in enumerate(episodes):
        times, positions = episode.measured[ARM[0]]
        assert times == pytest.approx(np.arange(29) / 15)
        assert positions == pytest.approx(0.3 * number + np.arange(29) / 500)
        assert [trial.instruction for trial in episode.trials] == ["pick up the cup"]
        assert "cut into 2 parts, since the" in episode.warnings[0]


@pytest.mark.heavy
@pytest.mark.parametrize("command", ["export", "replay", "evaluate"])
@settings(max_examples=4)
@given(**STEPS)
def test_each_part_gives_its_clean_result(tmp_path_factory, clean, command, fault, step, storage):
    bag = stored(tmp_path_factory.mktemp("bag"), stepped(fault, step), storage)
    assert results_of(command, bag) == clean(command)


@settings(max_examples=10)
@given(**STEPS)
def test_the_doctor_names_the_clock(tmp_path_factory, fault, step, storage):
    bag = stored(tmp_path_factory.mktemp("bag"), stepped(fault, step), storage)
    assert "FAULT  clock: the bag is cut into 2 parts" in run("doctor", "--bag", bag)[1]


def with_second_publisher(every, names):
    messages = demonstration(0)
    times = range(START + SECOND // 99, START + LENGTH, every * SECOND // 15)
    zeros = [("joint_states", joint_state(t, names, [0] * len(names)), t) for t in times]
    return sorted([*messages, *zeros], key=lambda entry: entry[2])


def with_swap(topics, pair):
    messages = demonstration(0)
    for topic, message, _ in messages:
        if topic in topics:
            message.position[list(pair)] = message.position[list(pair[::-1])]
    return messages


def refusal(command, bag):
    out = bag.parent.parent / {"export": "set", "replay": "out.npz"}.get(command, "out.html")
    options = {"export": ["--robot", "droid", "--out", out], "doctor": MODEL[:2]}
    source = ["--bag", bag] if command == "doctor" else [bag]
    status, said = run(command, *source, *options.get(command, [*MODEL, "--out", out]))
    assert (status, out.exists()) == (1, False)
    return said


@pytest.mark.heavy
@settings(max_examples=16)
@given(
    command=st.sampled_from(["export", "replay", "evaluate", "doctor"]),
    every=st.integers(1, 8),
    names=st.sampled_from([ARM, [ARM[3]], [*ARM, KNUCKLE]]),
)
def test_a_second_publisher_is_refused(tmp_path_factory, command, every, names):
    bag = stored(tmp_path_factory.mktemp("bag"), [with_second_publisher(every, names)])
    assert "two publishers disagree" in refusal(command, bag)


@pytest.mark.heavy
@settings(max_examples=12)
@given(
    command=st.sampled_from(["export", "evaluate"]),
    topic=st.sampled_from(["joint_states", "joint_commands"]),
    pair=st.sampled_from([(0, 3), (1, 2), (3, 5), (5, 6)]),
)
def test_commands_of_other_joints_are_refused(tmp_path_factory, command, topic, pair):
    bag = stored(tmp_path_factory.mktemp("bag"), [with_swap([topic], pair)])
    assert f"{ARM[pair[0]]}, {ARM[pair[1]]} did not follow" in refusal(command, bag)


@pytest.mark.heavy
@pytest.mark.parametrize("command", ["replay", "evaluate", "doctor"])
def test_joints_in_another_order_than_in_training_are_refused(command, tmp_path):
    bag = stored(tmp_path, [with_swap(["joint_states", "joint_commands"], (3, 5))])
    assert f"{ARM[3]}, {ARM[5]} are always outside the training range" in refusal(command, bag)


def test_one_wrong_stamp_cuts_nothing_and_one_wrong_position_costs_only_itself(tmp_path):
    messages = demonstration(0)
    states = [message for topic, message, _ in messages if topic == "joint_states"]
    states[9].header.stamp.sec -= 500
    states[20].position[3] = 0
    with open_sources(stored(tmp_path, [messages])) as (source,):
        (part,) = source.parts(ReadOptions(profile()))
        episode = part.read(ReadOptions(profile()))
    assert episode.measured[ARM[3]][1] == pytest.approx(HOME[3] + np.delete(range(29), 20) / 500)


def test_a_bag_that_is_never_on_one_clock_for_long_is_refused(tmp_path):
    pieces = [demonstration(0)[:20]] * 3
    with (
        open_sources(stored(tmp_path, pieces)) as (source,),
        pytest.raises(DreamZeroError, match="no second on one clock, since the recorder's clock"),
    ):
        source.parts(ReadOptions(profile()))


def test_a_camera_on_a_clock_that_is_behind_is_not_paired_with_the_joints(tmp_path):
    messages = [
        moved([entry], 0, -3 * SECOND)[0] if "wrist" in entry[0] else entry
        for entry in demonstration(0)
    ]
    assert "is 3.0 s behind that of other inputs" in refusal("export", stored(tmp_path, [messages]))
