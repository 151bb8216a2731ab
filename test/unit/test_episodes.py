"""Every command gets the same checks of its inputs, and the same rule for the arm's rows."""

import numpy as np
import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.bringup.survey import survey_bag
from dreamzero_ros.cli import main
from dreamzero_ros.data.checks import Checks
from dreamzero_ros.data.chunks import RecordedChunk
from dreamzero_ros.data.episode import ReadOptions
from dreamzero_ros.data.formats import open_sources
from dreamzero_ros.schema.reports import MotionState
from dreamzero_ros.schema.time import SECOND
from support.recordings import generated, stamp, write
from support.reference import RANDOM_CHECKPOINT, ROOT, assert_close
from support.rig import START, joint_state
from support.robots import ARM, HOME, TOPICS, profile

DISARMED, HOLDING, MOVING, _ = MotionState


@pytest.mark.parametrize(
    ("statuses", "reached", "executed"),
    [
        ([(HOLDING, 0)], [], []),
        ([(MOVING, 0), (MOVING, 1.5), (HOLDING, 3)], [0, 1, 2, 3], [0, 1, 2]),
        ([(MOVING, 0.4), (MOVING, 2.9999)], [1, 2, 3], [1, 2]),
        ([(MOVING, 0), (MOVING, 1.5), (DISARMED, 2.5)], [0, 1], [0, 1]),
    ],
    ids=["never moved", "came to rest", "joined late", "was stopped"],
)
def test_the_arm_reached_a_row_when_that_was_first_reported_while_armed(
    statuses, reached, executed
):
    chunk = RecordedChunk(1, 0, 0.1, {"joint": np.zeros(4)}, False)
    for state, row in statuses:
        chunk.add_progress(state, row, 5 + row)
    assert (chunk.reached_rows().tolist(), chunk.executed_rows().tolist()) == (reached, executed)
    assert chunk.times_of(chunk.reached_rows()) == pytest.approx(np.add(reached, 5), abs=1e-3)


@pytest.mark.heavy
@pytest.mark.parametrize("command", ["replay", "evaluate", "export"])
def test_each_command_tells_of_the_same_bad_samples(command, tmp_path, capsys):
    messages = generated(1)
    for topic, message in messages:
        if topic == "joint_states" and stamp(message) == START + 2 * SECOND // 5:
            message.position[2] = np.nan
        if topic.startswith(TOPICS[0]) and stamp(message) == START + 3 * SECOND // 5:
            message.data = message.data[:0]
    model = ["--checkpoint", RANDOM_CHECKPOINT, "--steps", "mask4", "--guidance", 1]
    options = {
        "replay": [*model, "--out", tmp_path / "out.npz"],
        "evaluate": [*model, "--out", tmp_path / "out.html"],
        "export": ["--robot", "droid", "--out", tmp_path / "out"],
    }[command]
    assert main([command, *map(str, [write(tmp_path / "bag", messages), *options])]) == 0
    said = capsys.readouterr().err
    assert f"{ARM[2]}: 1 positions are left out: a position is missing or not finite" in said
    assert f"{TOPICS[0]}/compressed: 1 images are left out" in said
    assert all(f"(first at {time} s)" in said for time in (0.4, 0.6))


def test_a_clock_that_is_set_is_reported_and_the_samples_go_on():
    checks = Checks(profile(), START)
    for second in range(4):
        now = START + second * SECOND
        checks.add("joint_states", joint_state(now - 500 * SECOND * (second > 1), ARM, HOME), now)
    assert {(f.code, f.time) for f in checks.findings()} == {("clock_jump", 2)}
    assert_close(checks.measured()[ARM[0]][0], [0, 1, 2, 3], 0)


def test_a_late_camera_that_is_heard_first_does_not_shift_the_joints(tmp_path):
    messages = []
    for topic, message in generated(1)[1:]:
        arrival = stamp(message) + (0 if topic == "joint_states" else SECOND // 10)
        message.header.stamp.sec -= 1000
        if topic != "joint_states" or arrival > START + SECOND // 10:
            messages.append((topic, message, arrival))
    with open_sources(write(tmp_path / "bag", messages)) as (source,):
        episode = source.read(ReadOptions(profile()))
    assert episode.measured[ARM[0]][0, 0] == pytest.approx(2 / 15 - 0.1)
    assert [camera.times[0] for camera in episode.cameras.values()] == pytest.approx([-0.1] * 3)


def test_a_recording_is_no_bag_of_the_drivers():
    path = ROOT / "test" / "formats" / "recording-1.mcap"
    with pytest.raises(DreamZeroError, match="a recording of the policy"):
        survey_bag(path, "", None)
