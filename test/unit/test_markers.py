"""The markers' geometry against poses worked out by hand, and images that give way."""

import sys
import threading

import numpy as np
import pytest

from dreamzero_ros import DreamZeroError, Sampling
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.hands import Hands
from dreamzero_ros.schema.reports import JointChunk
from support.arms import URDF
from support.reference import PORTABLE, Case, assert_close
from support.robots import profile
from support.servers import eventually

NAMES = ("shoulder", "elbow", "lift", "jaw")
HAND = {"key": "gripper", "joint": "jaw", "open": 0.04, "closed": 0}


def test_a_chunks_path_and_its_grasp_and_release():
    rows = np.array(
        [
            [0, 0, 0, 0.04],
            [0, 0, 0.05, 0.019],  # Past the middle, but within the hysteresis.
            [0, np.pi / 2, 0.1, 0],
            [np.pi / 2, np.pi / 2, 0.1, 0],
            [-np.pi / 2, 0, 0, 0.04],
        ]
    )
    tips = [
        [0.54, 0, 0.15],
        [0.54, 0, 0.1],
        [0.28, 0.26, 0.05],
        [-0.26, 0.28, 0.05],
        [0, -0.54, 0.15],
    ]
    hands = Hands(profile("demo", grippers=[HAND]), Description(URDF))
    chunk = JointChunk(0, 1, 0, 1, NAMES[::-1], 1 / 15, rows[0, ::-1], rows[:, ::-1], False)
    (path,) = hands.planned(chunk, dict(zip(NAMES, rows[0], strict=True)))
    assert hands.reach == pytest.approx(0.225 + np.hypot(0.28, 0.025) + np.hypot(0.26, 0.05))
    assert_close(path.points, tips, 1e-12)
    assert_close([path.grasps, path.releases], [[tips[2]], [tips[4]]], 1e-12)


def test_a_turned_joint_an_offset_and_a_makers_additions(capfd):
    urdf = URDF.replace(
        'xyz="0 0 0.225"/>', f'xyz="0 0 0.225" rpy="{np.pi / 2} 0 0"/><maker K="1"/>'
    )
    hands = Hands(profile("demo", arm={"tip_offset": [0.1, 0, 0]}), Description(urdf))
    assert_close(
        hands.tips({"shoulder": np.pi / 2, "elbow": 0, "lift": 0}), [[0, 0.075, 0.865]], 1e-12
    )
    assert capfd.readouterr() == ("", "")
    with pytest.raises(DreamZeroError, match="no arm has a tip_link"):
        Hands(profile("yam"), Description(URDF))


def run_until_blocked(thread):
    """Start a thread, and return when it has ended or waits for one of `threading`'s objects."""

    def blocked():
        frame = sys._current_frames().get(thread.ident)
        return frame is None or frame.f_code is threading.Condition.wait.__code__

    thread.start()
    eventually(blocked)


def test_no_layer_of_the_video_is_decoded_while_a_chunk_is_computed(pipeline):
    engine = LocalEngine(pipeline, Sampling(2))
    case = Case("mask8", PORTABLE)
    events = []
    engine.infer(case.observation(0), True)
    decoding = threading.Thread(target=engine.video_decoder())

    def wanted():
        if decoding.ident is None:
            run_until_blocked(decoding)
        events.append("pass")
        return True

    layer = pipeline.networks.vae.autoencoder.decoder.conv_in
    with layer.register_forward_hook(lambda *_: events.append("layer")):
        engine.infer(case.observation(1), False, wanted)
        decoding.join()
    assert events == ["pass"] * 3 + ["layer"] * 3


def test_no_layer_of_the_video_is_decoded_while_the_next_chunk_is_prepared(pipeline):
    engine = LocalEngine(pipeline, Sampling(2))
    case = Case("mask8", PORTABLE)
    events = []
    engine.infer(case.observation(0), True)
    decoding = threading.Thread(target=engine.video_decoder())

    def encoding(*_):
        if decoding.ident is None:
            run_until_blocked(decoding)
        events.append("encode")

    autoencoder = pipeline.networks.vae.autoencoder
    with (
        autoencoder.encoder.register_forward_hook(encoding),
        autoencoder.decoder.conv_in.register_forward_hook(lambda *_: events.append("layer")),
    ):
        engine.prepare()
        decoding.join()
    assert events == ["encode"] * 6 + ["layer"] * 3


def test_text_has_spaces_that_suit_its_letters_and_only_letters_that_rviz2_can_draw():
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from visualization_msgs.msg import Marker

    from dreamzero_ros.nodes.common.rviz import write_on

    write_on(marker := Marker(), "pose le café\n90°\t杯", 0.1)
    assert marker.text == "pose le cafe\n90???"
    assert (marker.scale.x, marker.scale.z) == (0.05, 0.1)
