"""Cameras that are frozen or black, with fresh stamps."""

import numpy as np
import pytest

from dreamzero_ros.cli import main
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.bag.source import BagSource
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.observer import Observer
from support.recordings import calls_of, generated, stamp, write
from support.rig import START, image, joint_state
from support.robots import (
    ARM,
    DROID,
    HOME,
    KNUCKLE,
    TOPICS,
    compressed,
    encoded,
    profile,
    profile_text,
)

WRIST = TOPICS[2]


def doctor(bag):
    robot = bag.with_name("robot.yaml")
    robot.write_text(profile_text(arm={"workspace": {"floor": 0.0}}))
    return main(["doctor", "--bag", str(bag), "--robot", str(robot)])


def noise(time, lowest=0, highest=256):
    """Make an image that is different at each time, and the same in every run."""
    return np.random.default_rng(time).integers(lowest, highest, (36, 64, 3), np.uint8)


STILL = noise(0)
OPAQUE = np.full((36, 64), 255, np.uint8)
CAMERAS = {
    "frozen": lambda time: image(time, STILL),
    "frozen JPEG": lambda time: compressed(time, encoded(STILL, ".jpg")),
    "black": lambda time: image(time, noise(time, 0, 1)),
    "black with noise": lambda time: compressed(time, encoded(noise(time, 0, 12), ".jpg")),
    "black and opaque": lambda time: image(time, np.dstack([noise(time, 0, 9), OPAQUE]), "bgra8"),
    "black in YUV": lambda time: image(time, np.tile(np.uint8([16, 128]), (36, 64, 1)), "yuyv"),
    "dim": lambda time: image(time, noise(time, 10, 40)),
    "sound": lambda time: image(time, noise(time)),
}


class Robot:
    """Publishes joint states and images at 10 Hz, in simulated time."""

    def __init__(self, **changes):
        self.observer = Observer(Binding(profile(**changes), DROID), print)
        self.now = START
        self.position = HOME

    def run(self, seconds, wrist, speed):
        """Move at `speed` rad/s with this wrist camera, and return the policy's problem."""
        for _ in range(round(10 * seconds)):
            self.now += SECOND // 10
            self.position = self.position + speed / 10
            state = joint_state(self.now, [*ARM, KNUCKLE], [*self.position, 0])
            self.observer.add("joint_states", state, self.now)
            for topic in TOPICS:
                message = CAMERAS[wrist if topic == WRIST else "sound"](self.now)
                suffix = "/compressed" if hasattr(message, "format") else ""
                self.observer.add(topic + suffix, message, self.now)
            self.observer.check_cameras(self.now, wait=True)
        return self.observer.report(self.now).problem


@pytest.mark.parametrize("camera", ["frozen", "frozen JPEG"])
def test_a_repeated_image_is_a_problem_only_once_the_arm_moves_and_until_it_changes(camera):
    robot = Robot()
    assert robot.run(3, camera, speed=0) == ""
    assert robot.run(1, camera, speed=0.3).startswith(f"{WRIST}: it repeats one image")
    assert "repeats" in robot.run(3, camera, speed=0)
    assert robot.run(2, "sound", speed=0) == ""


@pytest.mark.parametrize("camera", [name for name in CAMERAS if name.startswith("black")])
def test_a_black_camera_is_a_problem_before_the_arm_moves(camera):
    assert Robot().run(1.1, camera, speed=0).startswith(f"{WRIST}: its image is black")


def test_a_dim_scene_and_a_moment_of_darkness_are_none():
    robot = Robot()
    assert robot.run(2, "dim", speed=0.3) == ""
    assert [robot.run(0.1, c, speed=0.3) for c in ["black"] * 3 + ["sound"] * 9] == [""] * 12


@pytest.mark.parametrize("camera", ["frozen", "black"])
def test_a_profile_turns_it_off(camera):
    assert Robot(check_cameras=False).run(3, camera, speed=0.3) == ""


@pytest.mark.parametrize(("image", "words"), [(STILL, "repeats one"), (0 * STILL, "is black")])
def test_it_is_found_in_a_bag_also_after_it_has_recovered(image, words, tmp_path, capsys):
    messages = [
        (topic, compressed(stamp(message), encoded(image, ".jpg")))
        if topic.startswith(WRIST) and stamp(message) < START + 5 * SECOND
        else (topic, message)
        for topic, message in generated(7)
    ]
    path = write(tmp_path / "bag", messages)
    with Bag(path) as bag, pytest.raises(InputError, match=f"{WRIST}/compressed: .*{words}"):
        calls_of(BagSource(bag), Binding(profile(), DROID))
    assert doctor(path) == 1
    (fault,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("FAULT"))
    assert WRIST in fault
    assert words in fault


def late_camera(latency):
    """Yield the topic, message and arrival of each input, as an arm rests and then moves off.

    The cameras have no noise, like a decoded video stream, and deliver `latency` nanoseconds late.
    """

    def travel(time):
        return max(0, time - START - 2 * SECOND) / SECOND

    for now in range(START, START + 4 * SECOND, SECOND // 10):
        yield "joint_states", joint_state(now, [*ARM, KNUCKLE], [*HOME + travel(now) / 2, 0]), now
        taken = now - latency
        for topic in TOPICS:
            yield topic, image(taken, noise(round(10 * travel(taken)))), now


LATENCY = 4 * SECOND // 10


def test_a_late_image_is_compared_with_the_pose_at_which_it_was_taken():
    observer = Observer(Binding(profile(), DROID), print)
    for topic, message, now in late_camera(LATENCY):
        observer.add(topic, message, now)
        observer.check_cameras(now, wait=True)
        assert "repeats" not in observer.report(now).problem


def test_the_doctor_does_not_take_a_late_camera_for_a_frozen_one(tmp_path, capsys):
    bag = write(tmp_path / "bag", late_camera(LATENCY))
    assert doctor(bag) == 0, capsys.readouterr().out
