"""Grey cameras are told by their pixels, and refused by the node and every command alike."""

import cv2
import numpy as np
import pytest

from dreamzero_ros.cli import main
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.colour import is_grey
from dreamzero_ros.sensing.observer import Observer
from dreamzero_ros.sim.cameras import photograph
from dreamzero_ros.sim.scene import Scene
from support.recordings import generated, read, stamp, write
from support.reference import BAGS, CAMERAS, RANDOM_CHECKPOINT, needs_shared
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
SAYS_GREY = dict(zip(CAMERAS, [*TOPICS[:2], {"topic": WRIST, "grey": True}], strict=True))
COLOUR = photograph(Scene.random(0), Scene.random(0).start)["front"]
GREY = cv2.cvtColor(COLOUR, cv2.COLOR_RGB2GRAY)


def mosaic(rgb):
    pixels = rgb[..., 1].copy()
    pixels[::2, ::2], pixels[1::2, 1::2] = rgb[::2, ::2, 0], rgb[1::2, 1::2, 2]
    return pixels


FORMS = {
    "raw": lambda rgb: image(0, rgb),
    "yuyv": lambda rgb: image(0, cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_YUY2), "yuyv"),
    "raw mosaic": lambda rgb: image(0, mosaic(rgb), "bayer_rggb8"),
    "jpeg": lambda rgb: compressed(0, encoded(rgb, ".jpg"), "rgb8; jpeg compressed bgr8"),
    "misnamed": lambda rgb: compressed(0, encoded(rgb, ".jpg"), "mono8; jpeg compressed mono8"),
    "jpeg mosaic": lambda rgb: compressed(
        0, encoded(mosaic(rgb), ".jpg"), "bayer_rggb8; jpeg compressed mono8"
    ),
}


def faded(rgb, saturation):
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None]
    return np.uint8(np.round(saturation * rgb + (1 - saturation) * grey))


@pytest.mark.parametrize("form", FORMS)
def test_the_demos_images_are_grey_only_without_their_colour_in_every_form(form):
    for seed in range(3):
        scene = Scene.random(seed)
        for rgb in photograph(scene, scene.start).values():
            assert is_grey(FORMS[form](rgb)) is False
            assert is_grey(FORMS[form](faded(rgb, 0.0))) is not False
    assert is_grey(FORMS[form](faded(COLOUR, 0.0)))


@pytest.mark.heavy
@needs_shared
@pytest.mark.parametrize("name", ["blue_block", "green_towel"])
def test_real_images_are_in_colour_even_when_dull_and_grey_without_it(name):
    messages = [message for topic, message, _ in read(BAGS / name) if "camera" in topic]
    assert {is_grey(message) for message in messages} == {False}
    for rgb in map(images.decode, messages[::25]):
        assert is_grey(FORMS["jpeg"](faded(rgb, 0.1))) is False
        for form in FORMS.values():
            assert (is_grey(form(rgb)), is_grey(form(faded(rgb, 0.0)))) == (False, True)


def test_one_small_block_in_a_grey_room_is_colour_and_a_blank_image_tells_nothing():
    room = faded(COLOUR, 0.0)
    room[60:64, 90:94] = (200, 30, 30)
    assert is_grey(image(0, room)) is False
    assert [is_grey(image(0, np.full_like(room, value))) for value in (0, 255)] == [None, None]
    assert is_grey(image(0, GREY, "mono8"))
    assert is_grey(compressed(0, encoded(GREY, ".jpg"), "yuv422_yuy2; jpeg compressed mono8"))


class Robot:
    """Publishes at 10 Hz in simulated time, with the checks for a frozen camera turned off."""

    def __init__(self, **changes):
        self.observer = Observer(Binding(profile(check_cameras=False, **changes), DROID), print)
        self.observer.instruct("wave", START)
        self.now = START

    def problems(self, wrist):
        """The policy's problem after each of these images of the wrist's camera."""
        found = []
        for pixels in wrist:
            self.now = now = self.now + SECOND // 10
            self.observer.add("joint_states", joint_state(now, [*ARM, KNUCKLE], [*HOME, 0]), now)
            for topic in TOPICS:
                self.observer.add(topic, image(now, pixels if topic == WRIST else COLOUR), now)
            found.append(self.observer.report(now).problem)
        return found


GREY_RGB = faded(COLOUR, 0.0)


def test_a_grey_camera_is_a_problem_from_its_first_image_until_it_has_colour():
    robot = Robot()
    (problem,) = set(robot.problems([GREY_RGB] * 20))
    assert problem.startswith(f"{WRIST}: its image is grey")
    assert f"{{topic: {WRIST}, grey: true}}" in problem
    assert robot.observer.poll(robot.now) is None
    assert robot.problems([COLOUR] * 11)[-1] == ""
    assert robot.observer.poll(robot.now)


@pytest.mark.parametrize("first", [COLOUR, 0 * COLOUR], ids=["colour", "black"])
def test_a_camera_that_turns_grey_is_a_problem_within_a_second_and_a_half(first):
    assert "is grey" in Robot().problems([first] * 11 + [GREY_RGB] * 15)[-1]


@pytest.mark.parametrize("before", range(1, 7))
def test_a_moment_of_grey_is_none(before):
    assert set(Robot().problems([COLOUR] * before + [GREY_RGB] * 5 + [COLOUR] * 15)) == {""}


def test_a_profile_may_say_that_a_camera_is_grey():
    assert set(Robot(cameras=SAYS_GREY).problems([GREY_RGB] * 20)) == {""}


@pytest.mark.parametrize("twin", ["colour", "grey"])
def test_a_grey_topic_gives_way_to_its_twin_in_colour(twin):
    observer = Robot().observer
    packed = f"{WRIST}/compressed"
    for now in range(START, START + SECOND, SECOND // 3)[:3]:
        observer.add(packed, compressed(now, encoded(GREY)), now)
        observer.add(WRIST, image(now, COLOUR if twin == "colour" else GREY_RGB), now)
    used = [frame.topic for frame in observer.inputs.camera(packed).values]
    assert used == ([WRIST] * 3 if twin == "colour" else [])
    assert observer.inputs.wants(packed, now) == (twin == "grey")


def bag_with_a_grey_wrist(folder, since=0):
    """As image_transport gives it for a Bayer camera."""
    data = encoded(GREY, ".jpg")
    messages = [
        (topic, compressed(stamp(message), data, "bayer_rggb8; jpeg compressed mono8"))
        if topic.startswith(WRIST) and stamp(message) >= START + since * SECOND
        else (topic, message)
        for topic, message in generated(since + 2.5)
    ]
    return write(folder / "bag", messages)


@pytest.mark.heavy
@pytest.mark.parametrize("command", ["doctor", "replay", "evaluate", "export"])
def test_each_command_refuses_a_grey_camera_unless_the_profile_says_so(command, tmp_path, capsys):
    bag = bag_with_a_grey_wrist(tmp_path)
    model = ["--checkpoint", RANDOM_CHECKPOINT, "--steps", "mask4", "--guidance", 1]
    arguments = {
        "doctor": ["--bag", bag],
        "replay": [bag, *model, "--out", tmp_path / "out.npz"],
        "evaluate": [bag, *model, "--out", tmp_path / "out.html"],
        "export": [bag, "--out", tmp_path / "out"],
    }[command]
    robot = tmp_path / "robot.yaml"
    for changes, status in (({}, 1), ({"cameras": SAYS_GREY}, 0)):
        robot.write_text(profile_text(check_cameras=False, collisions={"check": "off"}, **changes))
        assert main([command, *map(str, arguments), "--robot", str(robot)]) == status
        assert ("its image is grey" in "".join(capsys.readouterr())) == bool(status)


def test_the_doctor_finds_a_camera_that_turns_grey(tmp_path, capsys):
    assert main(["doctor", "--bag", str(bag_with_a_grey_wrist(tmp_path, since=2))]) == 1
    assert f"FAULT  {WRIST}/compressed: its image is grey" in capsys.readouterr().out


def test_init_shows_the_line_for_a_grey_camera_and_leaves_it_to_the_user(tmp_path, capsys):
    out = tmp_path / "robot.yaml"
    bag = bag_with_a_grey_wrist(tmp_path)
    options = ["--bag", bag, "--checkpoint", RANDOM_CHECKPOINT, "--out", out]
    assert main(["init", *map(str, options)]) == 0
    assert f"{{topic: {WRIST}, grey: true}}" in capsys.readouterr().out
    assert "wrist_image_left: TODO\n" in out.read_text()
