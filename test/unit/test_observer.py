"""When the model is called and with what, for sound and for faulty input."""

from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.reports import MotionReport, MotionState
from dreamzero_ros.schema.time import SECOND, nanoseconds
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.decoding import FrameError
from dreamzero_ros.sensing.inputs import MAX_FRAMES_KEPT
from dreamzero_ros.sensing.observer import Observer
from support.reference import CAMERAS, assert_close
from support.rig import START, image, joint_state
from support.robots import ARM, DROID, HOME, KNUCKLE, TOPICS, compressed, encoded, profile

IMAGE = np.full((18, 32, 3), 99, np.uint8)
TICK = SECOND // 50


class Robot:
    """Publishes everything at 50 Hz. `tamper` may change a message, or drop it with None."""

    def __init__(self, latency=0.0, **changes):
        self.notices = []
        self.calls = []
        self.now = START - TICK
        self.skew = 0
        self.observer = Observer(Binding(profile(**changes), DROID), self.notices.append)
        self.observer.instruct("wave", START)
        self.latency = nanoseconds(latency)
        self.due = 0

    def run(self, seconds, tamper=lambda topic, message: message, tick=TICK):
        before = len(self.calls)
        for _ in range(nanoseconds(seconds) // tick):
            self.now += tick
            stamp = self.now + self.skew
            messages = {topic: image(stamp, IMAGE) for topic in TOPICS}
            messages["joint_states"] = joint_state(stamp, [*ARM, KNUCKLE], [*HOME, 0])
            for topic, message in messages.items():
                heard = topic in self.observer.inputs.cameras or topic == "joint_states"
                if heard and (message := tamper(topic, message)) is not None:
                    suffix = "/compressed" if hasattr(message, "format") else ""
                    self.observer.add(topic + suffix, message, self.now)
            self.infer()
        return self.calls[before:]

    def infer(self):
        if self.observer.poll(self.now):
            self.due = self.now + self.latency
        if (capture := self.observer.pending) and self.now >= self.due:
            try:
                capture.observation()
            except FrameError as error:
                self.observer.fail(capture, error)
                self.notices.append(str(error))
            else:
                assert self.observer.complete(capture)
                self.calls.append(capture)

    @property
    def problem(self):
        return self.observer.report(self.now).problem


def seconds(stamps):
    return (np.array(list(stamps)) - START) / SECOND


def frame_times(capture):
    return seconds(frame.stamp for frame in capture.frames[CAMERAS[0]])


def on(name, change):
    return lambda topic, message: change(message) if topic == name else message


def test_it_observes_once_a_chunk_with_nine_frames_since_the_last_time():
    first, second, third = Robot(latency=0.5).run(3.8)
    assert_close(seconds(call.stamp for call in (first, second, third)), [0, 1.6, 3.2], 0)
    assert_close(frame_times(first), [0], 0)
    assert_close(frame_times(third), np.linspace(1.6, 3.2, 9), 1e-9)
    assert [(call.sequence, call.restart) for call in (first, second)] == [(0, True), (1, False)]


def test_slow_inference_observes_as_soon_as_it_can_and_spans_the_whole_wait():
    _, second = Robot(latency=4.0).run(8.1)
    assert_close(frame_times(second), np.linspace(0, 4, 9), 0.07)


def test_a_fast_camera_keeps_a_bounded_history_and_still_the_right_frames():
    robot = Robot()
    robot.run(1.55, tick=SECOND // 400)
    assert len(robot.observer.inputs.cameras[TOPICS[0]].stamps) == MAX_FRAMES_KEPT
    assert_close(
        frame_times(robot.run(0.1, tick=SECOND // 400)[0]),
        frame_times(robot.calls[0])[0] + np.linspace(0, 1.6, 9),
        1e-9,
    )


def test_the_history_stays_bounded_with_no_instruction():
    robot = Robot()
    robot.observer.instruct("", START)
    assert robot.run(30) == []
    assert max(len(stream.stamps) for stream in robot.observer.inputs.streams) <= 256


def test_only_the_frames_that_are_used_are_decoded(monkeypatch):
    sent = []
    decoded = []
    monkeypatch.setattr(images, "decode", lambda message: decoded.append(message) or IMAGE)
    Robot().run(2, lambda _, message: sent.append(message) or message)
    # The process has one thread for health checks, which may still hold another test's image.
    ours = {id(message) for message in sent}
    assert len([message for message in decoded if id(message) in ours]) == 3 * (1 + 9)


def nan(message):
    return replace(message, position=np.where(np.arange(8) == 2, np.nan, message.position))


def frozen(message):
    return replace(message, header=image(START, IMAGE).header)


def from_stamp(make):
    return lambda m: make(m.header.stamp.sec * SECOND + m.header.stamp.nanosec)


FAULTS = {
    "silent camera": (TOPICS[2], lambda _: None, "stale, it fell silent"),
    "silent joints": ("joint_states", lambda _: None, "stale, it fell silent"),
    "frozen stamps": (TOPICS[1], frozen, "stale"),
    "missing joint": (
        "joint_states",
        lambda m: replace(m, name=m.name[:7], position=m.position[:7]),
        KNUCKLE,
    ),
    "no positions": ("joint_states", lambda m: replace(m, position=m.position[:0]), "0 positions"),
    "NaN": ("joint_states", nan, "panda_joint3 on joint_states: its position is nan"),
    "depth": (TOPICS[0], lambda m: replace(m, encoding="16UC1"), "depth image"),
    "short buffer": (TOPICS[0], lambda m: replace(m, data=m.data[:-1]), "wrong length"),
    "cut JPEG": (
        TOPICS[0],
        from_stamp(lambda s: compressed(s, encoded(IMAGE, ".jpg")[:-9])),
        "corrupt",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gives_no_call_names_its_topic_and_cause_and_heals(fault):
    topic, change, words = FAULTS[fault]
    robot = Robot()
    (before,) = robot.run(0.9)
    assert robot.run(4, on(topic, change)) == []
    assert topic in robot.problem
    assert words in robot.problem
    (after,) = robot.run(1)
    assert (robot.problem, after.restart, after.sequence) == ("", True, 0)
    assert after.episode_id != before.episode_id
    assert_close(frame_times(after), [4.9], 0.021)


def test_an_input_that_never_came_is_never_guessed():
    robot = Robot()
    assert robot.run(2, on(TOPICS[1], lambda _: None)) == []
    assert robot.problem.startswith(f"{TOPICS[1]}: missing")


def test_an_image_that_fails_only_in_decoding_is_dropped():
    robot = Robot()
    broken = b"\xff\xd8\xff" + bytes(50) + b"\xff\xd9"
    assert robot.run(2, on(TOPICS[0], from_stamp(lambda stamp: compressed(stamp, broken)))) == []
    assert f"{TOPICS[0]}/compressed: it is corrupt" in robot.notices[0]
    assert len(robot.run(1.5)) == 1


def test_one_bad_message_is_reported_and_does_not_end_the_episode():
    robot = Robot()
    robot.run(1)
    robot.run(0.02, on("joint_states", nan))
    robot.run(0.1)
    assert "nan" in robot.observer.inputs.refusals(robot.now)[0]
    assert robot.run(1)[0].sequence == 1


def test_stamps_that_are_seconds_late_are_stale():
    robot = Robot()
    robot.skew = -5 * SECOND
    assert robot.run(2) == []
    assert "stamped 5.0 s before it arrived" in robot.problem
    robot = Robot(stamps="arrival")
    robot.skew = -5 * SECOND
    assert len(robot.run(2)) == 2


@pytest.mark.parametrize("skew", [-(10**6), -100, 5, 10**6])
def test_another_clock_is_shifted_onto_ours_and_that_is_said_once(skew):
    robot = Robot()
    shift = from_stamp(lambda stamp: image(stamp + skew * SECOND, IMAGE))
    assert_close(
        frame_times(robot.run(3.3, on(TOPICS[0], shift))[2]), np.linspace(1.6, 3.2, 9), 1e-9
    )
    assert robot.notices == [
        f"{TOPICS[0]} is stamped on another clock, so its stamps are shifted onto ours"
    ]


def test_a_bag_stays_on_one_clock_if_the_node_is_held_up_by_its_first_message():
    robot = Robot()
    robot.skew = -1000 * SECOND
    robot.run(0.02, lambda topic, message: message if topic == TOPICS[0] else None)
    robot.now += 3 * SECOND
    robot.skew -= 3 * SECOND
    calls = robot.run(3.5)
    assert not any("jumped" in notice for notice in robot.notices)
    assert [call.sequence for call in calls] == [0, 1, 2]


def test_another_clock_may_drift():
    robot = Robot()
    drift = from_stamp(lambda stamp: image(SECOND + round((stamp - START) * 1.0005), IMAGE))
    calls = robot.run(600, on(TOPICS[0], drift), tick=SECOND // 5)
    assert calls[-1].sequence == len(calls) - 1
    assert abs(robot.observer.inputs.cameras[TOPICS[0]].stamps[-1] - robot.now) < 0.11 * SECOND


def test_zero_stamps_fall_back_to_arrival_and_that_is_said_once():
    robot = Robot()
    calls = robot.run(2, on(TOPICS[0], lambda _: image(0, IMAGE)))
    assert_close(frame_times(calls[1]), np.linspace(0, 1.6, 9), 1e-9)
    assert robot.notices == [f"{TOPICS[0]} has zero stamps, so the time of arrival is used"]


def test_another_aspect_ratio_is_said_once():
    robot = Robot()
    robot.run(
        4, on(TOPICS[0], from_stamp(lambda stamp: image(stamp, np.zeros((24, 32, 3), np.uint8))))
    )
    (notice,) = robot.notices
    assert "32×24, another aspect ratio" in notice


@pytest.mark.parametrize("simulated_time", [True, False])
def test_a_looped_bag_starts_a_new_episode(simulated_time):
    robot = Robot()
    robot.skew = 0 if simulated_time else -1000 * SECOND
    first, _ = robot.run(3)
    if simulated_time:
        robot.now = START - TICK
    else:
        robot.skew = -1003 * SECOND
    again, _ = robot.run(3)
    assert (again.sequence, again.restart) == (0, True)
    assert again.episode_id != first.episode_id


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotate", [0, 90, 180, 270, -90])
def test_a_camera_is_turned_clockwise_and_then_mirrored(rotate, mirror):
    upright = np.random.default_rng(0).integers(0, 256, (18, 32, 3), np.uint8)
    mounted = np.rot90(upright[:, ::-1] if mirror else upright, rotate // 90)
    cameras = dict(zip(CAMERAS, TOPICS, strict=True))
    cameras[CAMERAS[0]] = {"topic": TOPICS[0], "rotate": rotate, "mirror": mirror}
    robot = Robot(cameras=cameras)
    (capture,) = robot.run(0.1, on(TOPICS[0], from_stamp(lambda stamp: image(stamp, mounted))))
    assert_close(capture.observation().images[CAMERAS[0]][0], upright, 0)


def test_a_camera_on_both_its_topics_is_read_from_one():
    robot = Robot()
    robot.run(0.1)
    assert robot.observer.inputs.wants(TOPICS[0], robot.now)
    assert not robot.observer.inputs.wants(f"{TOPICS[0]}/compressed", robot.now)
    robot.run(1.2, on(TOPICS[0], from_stamp(lambda stamp: compressed(stamp, encoded(IMAGE)))))
    assert robot.observer.inputs.wants(f"{TOPICS[0]}/compressed", robot.now)
    assert not robot.observer.inputs.wants(TOPICS[0], robot.now)


def test_black_is_a_choice_in_the_profile():
    (call,) = Robot(cameras=dict(zip(CAMERAS, [TOPICS[0], "black", TOPICS[2]], strict=True))).run(1)
    assert [video.max() for video in call.observation().images.values()] == [99, 0, 99]


@pytest.mark.parametrize("texts", [["other"], [""], ["other", "wave"]])
def test_a_chunk_for_an_instruction_that_has_changed_is_not_wanted(texts):
    robot = Robot(latency=1)
    robot.run(0.5)
    capture = robot.observer.pending
    for text in texts:
        robot.observer.instruct(text, robot.now)
    assert not robot.observer.complete(capture)
    assert [(call.instruction, call.restart) for call in robot.run(1.2)] == [
        (t, True) for t in texts[-1:] if t
    ]


def test_repeating_an_instruction_changes_nothing():
    robot = Robot(latency=1)
    robot.run(0.5)
    capture = robot.observer.pending
    robot.observer.instruct("wave", robot.now)
    assert robot.observer.complete(capture)


def test_an_instruction_that_is_too_long_stops_the_task():
    robot = Robot()
    with pytest.raises(InputError, match="4096"):
        robot.observer.instruct("a" * 4097, robot.now)
    assert robot.run(1) == []


def test_with_a_motion_node_the_frames_follow_its_progress_and_leave_out_waiting():
    robot = Robot()

    def report(progress, wanted_since):
        ids = {"episode_id": robot.observer.episode_id, "instruction_id": 1}
        state = MotionState.MOVING
        robot.observer.follow(
            MotionReport(robot.now, state, progress=progress, wanted_since=wanted_since, **ids)
        )

    report(0, 0)
    assert robot.run(0.02) == []
    report(0, START)
    assert len(robot.run(0.02)) == 1
    for step in range(2, 301):  # Waits for 2 s, and then moves through 24 rows in 4 s.
        report(max(0, (robot.now - START) / SECOND - 2) * 6, 0)
        assert robot.run(0.02) == [], step
    report(24, robot.now)
    (call,) = robot.run(0.04)
    assert_close(frame_times(call), [0, *np.linspace(2.5, 6, 8)], 0.07)
