"""`dreamzero trials` as a user runs it, with `dreamzero sim` and both nodes as real processes."""

import fcntl
import json
import os
import pty
import select
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.msg import MotionStatus
from rcl_interfaces.srv import GetParameters, SetParameters, SetParametersAtomically
from rclpy.parameter import Parameter, parameter_value_to_python
from std_srvs.srv import Trigger

from dreamzero_ros import demo
from support.recordings import assert_replays, open_recording
from support.reference import assert_close
from support.robots import profile_text
from support.ros import MotionWorld, SharedWorld

PLAN = """\
version: 1
instructions: [touch the red block]
trials: 1
time_limit: 600
seed: 5
variants:
"""
HOME = [-2.1, 1.95, 0]


@contextmanager
def running_demo():
    with MotionWorld() as world:
        robot = world.folder / "robot.yaml"
        # Four processes share the cores with another test's.
        timeouts = {"sensing": 5, "joint_states": 2, "policy": 3, "chunk": 120}
        robot.write_text(profile_text("demo", timeouts=timeouts))
        world.start_simulator(robot)
        world.start("motion-node", robot=robot, simulated=True)
        recording = {"record": world.folder / "recordings", "record_video": "pictures"}
        world.start("policy-node", robot=robot, checkpoint=demo.CHECKPOINT, **recording)
        world.wait(lambda: world.diagnostic("dreamzero") == "waiting for an instruction", 120)
        yield world


@pytest.fixture(scope="module")
def shared():
    with SharedWorld(running_demo) as shared:
        yield shared


@pytest.fixture
def world(shared, request):
    with shared.lent_to(request) as world:
        yield world


def command(world, folder, variants):
    (folder / "plan.yaml").write_text(PLAN + variants)
    arguments = ["trials", folder / "plan.yaml", "--namespace", world.namespace]
    return [sys.executable, "-m", "dreamzero_ros", *arguments]


def attempts(folder):
    return json.loads((folder / "plan_results" / "results.json").read_text())["attempts"]


def parameter(world, node, name):
    request = GetParameters.Request(names=[name])
    (value,) = world.call(f"{node}/get_parameters", GetParameters, request).values
    return parameter_value_to_python(value)


def refusal_to_set(world, node, name, value):
    request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
    return world.call(f"{node}/set_parameters", SetParameters, request).results[0].reason


class Terminal:
    """A command in a pseudo-terminal of its own, as under ssh."""

    def __init__(self, world, line):
        self._world = world
        self._keyboard, own = pty.openpty()
        self.process = subprocess.Popen(
            line,
            stdin=own,
            stdout=own,
            stderr=own,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        world.callback(self.process.kill)
        os.close(own)
        self.screen = ""
        self._answered = 0

    def answer(self, prompt, keys):
        self._world.wait(lambda: prompt in self._read()[self._answered :], 120)
        self._answered = len(self.screen)
        self.type(keys)

    def start_trial(self):
        self.answer("[h] send the arm home", "h")
        self.answer("[a] arm and start", "a")
        self._world.wait(lambda: self._world.statuses[-1].reason == "moving", 120)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def close(self):
        os.close(self._keyboard)

    def _read(self):
        with suppress(OSError):
            while select.select([self._keyboard], [], [], 0)[0]:
                self.screen += os.read(self._keyboard, 4096).decode()
        return self.screen


def test_a_plan_runs_with_homing_between_its_trials_and_is_recorded(world, tmp_path):
    line = command(world, tmp_path, "  usual:\n  quick: {quality: fast, guidance: 1}\n")
    with subprocess.Popen([*line, "--unattended"], stdout=subprocess.PIPE, text=True) as process:
        try:
            world.wait(lambda: process.poll() is not None, 300, every=0.2)
        finally:
            process.kill()
        printed = process.stdout.read()
    assert process.returncode == 0, printed
    assert [(a["verdict"], a["judge"]) for a in attempts(tmp_path)] == [("success", "topic")] * 2
    assert "could be chance" in printed
    assert parameter(world, "dreamzero", "guidance") == 5
    assert world.log.count("loading and warming up") == 1

    (path,) = (world.folder / "recordings").glob("*.mcap")

    def is_whole():
        with open_recording(path) as episode:
            trials = episode.trials[-2:]
            return all(trial.variant and trial.chunks[0].predicted for trial in trials)

    world.wait(is_whole, every=0.5)
    copy = tmp_path / "copy.mcap"
    copy.write_bytes(path.read_bytes())
    with open_recording(copy) as episode:
        trials = episode.trials[-2:]
        assert [(t.notice.variant, t.settings.get("guidance")) for t in trials] == [
            ("quick", 1),
            ("usual", None),
        ]
        homings = [mark.time for mark in episode.marks if mark.code == "going_home"]
        assert any(trials[0].end < time < trials[1].start for time in homings)
        assert {"armed", "at_home"} <= {mark.code for mark in episode.marks}
        for trial in trials:
            start, end = (
                [np.interp(time, *series) for series in episode.measured.values()]
                for time in (trial.start, trial.end)
            )
            assert_close(start, HOME, 0.005)
            assert end[0] > HOME[0] + 0.3
    assert_replays(copy, tmp_path)


def test_a_robot_that_is_armed_by_hand_is_stopped_when_its_lease_lapses(world):
    slow = Parameter("speed_scale", value=0.2).to_parameter_msg()
    request = SetParametersAtomically.Request(parameters=[slow])

    def arms_under_a_lease():
        leased = world.call("dreamzero_motion/lease_settings", SetParametersAtomically, request)
        return leased.result.successful and world.call("dreamzero/arm", Trigger).success

    world.wait(arms_under_a_lease, every=0.2)
    world.wait(lambda: "is dead or silent" in world.statuses[-1].reason)
    assert world.statuses[-1].state == MotionStatus.FAULT
    world.wait(lambda: parameter(world, "dreamzero_motion", "speed_scale") == 1, every=0.2)


def test_the_arm_stops_for_a_key_ctrl_c_a_closed_terminal_and_a_kill(world, tmp_path):
    line = command(world, tmp_path, "  blind: {black_views: all, speed_scale: 0.2}\n")

    def settings():
        black_views = parameter(world, "dreamzero", "black_views")
        return black_views, parameter(world, "dreamzero_motion", "speed_scale")

    def wait_for_stop(state, words):
        world.wait(
            lambda: world.statuses[-1].state not in (MotionStatus.HOLDING, MotionStatus.MOVING)
        )
        assert world.statuses[-1].state == state
        assert words in world.statuses[-1].reason

    terminal = Terminal(world, line)
    terminal.start_trial()
    terminal.type("\x03")
    wait_for_stop(MotionStatus.DISARMED, "a stop was requested")
    world.wait(lambda: terminal.process.poll() == 3)
    assert settings() == ("", 1)
    terminal.close()

    terminal = Terminal(world, line)
    terminal.start_trial()
    terminal.close()
    wait_for_stop(MotionStatus.DISARMED, "a stop was requested")
    world.wait(lambda: terminal.process.poll() is not None)

    terminal = Terminal(world, line)
    terminal.start_trial()
    assert settings() == ("all", 0.2)
    assert "quit it first" in refusal_to_set(world, "dreamzero_motion", "speed_scale", 0.1)
    terminal.process.kill()
    wait_for_stop(MotionStatus.FAULT, "called keep_alive")
    terminal.close()
    world.wait(lambda: settings() == ("", 1), every=0.2)

    terminal = Terminal(world, line)
    terminal.start_trial()
    terminal.type(" ")
    wait_for_stop(MotionStatus.DISARMED, "a stop was requested")
    terminal.answer("[p] partial progress", "p")
    assert "blind" not in terminal.screen
    terminal.answer("Type a note", "it wandered\n")
    terminal.answer("[t] show the table", "t")
    terminal.answer("0 of 1", "")
    terminal.close()
    assert [attempt["verdict"] for attempt in attempts(tmp_path)] == ["void"] * 3 + ["partial"]
    last = attempts(tmp_path)[-1]
    assert (last["note"], last["ended_by"]) == ("it wandered", "the operator")
