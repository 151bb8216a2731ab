"""The policy node as a separate process, over real DDS."""

import itertools
import re
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import psutil
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from action_msgs.msg import GoalStatus
from dreamzero_ros.action import ExecuteInstruction
from dreamzero_ros.msg import ActionChunk, PolicyStatus
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from std_msgs.msg import String

from dreamzero_ros.nodes.common.diagnostics import DISCOVERY_SECONDS
from dreamzero_ros.nodes.common.messages import time_message
from dreamzero_ros.nodes.common.subscriptions import LATCHED
from dreamzero_ros.schema.options import PolicyNodeOptions
from dreamzero_ros.schema.parameters import parameters_of
from dreamzero_ros.schema.time import SECOND, stamp_of
from support.recordings import generated, stamp
from support.reference import RANDOM_CHECKPOINT, assert_close, needs_shared
from support.rig import START, image, joint_state
from support.robots import ARM, HOME, KNUCKLE, TOPICS, compressed, encoded, text
from support.ros import SharedWorld, World, blue_block

IMAGE = np.full((36, 64, 3), 99, np.uint8)


@needs_shared
def test_a_real_recording_gives_the_expected_first_chunk_under_any_quality_of_service():
    checkpoint, messages, expected = blue_block()
    with World() as world:
        world.start("policy-node", checkpoint=checkpoint, device="cpu")
        chunks = world.listen(ActionChunk, "dreamzero/action_chunk")
        images = world.listen(Image, "dreamzero/model_input")
        qos = {
            "instruction": LATCHED,
            f"{TOPICS[0]}/compressed": qos_profile_sensor_data,
            f"{TOPICS[1]}/compressed": LATCHED,
        }
        world.advertise(messages, lambda topic: qos.get(topic, 10))
        world.play(messages)
        world.wait(lambda: len(chunks) >= 2 and images)
        first = chunks[0]
        assert_close(np.reshape(first.absolute, (24, 8)), expected, 1e-4)
        assert_close(
            np.reshape(first.relative, (24, 8)) + first.anchor,
            np.reshape(first.absolute, (24, 8)),
            1e-12,
        )
        assert (first.joint_names, first.step_period) == ([*ARM, KNUCKLE], 1 / 15)
        assert (first.instruction, first.hardware_allowed) == (
            "Put the blue block in the green bowl",
            False,
        )
        assert [(chunk.sequence, chunk.restarted) for chunk in chunks[:2]] == [
            (0, True),
            (1, False),
        ]
        assert (images[0].width, images[0].height, images[0].header.stamp) == (
            128,
            64,
            first.header.stamp,
        )
        assert world.log.count("joint_states is stamped on another clock") == 1


def test_a_looped_bag_in_simulated_time_starts_a_new_episode_after_a_manual_start():
    messages = generated(2)
    with World() as world:
        world.start("policy-node", checkpoint=RANDOM_CHECKPOINT, use_sim_time=True, autostart=False)
        chunks = world.listen(ActionChunk, "dreamzero/action_chunk")
        assert world.state("dreamzero") == "unconfigured"
        assert world.change_state("dreamzero", "configure")
        assert world.change_state("dreamzero", "activate")
        world.wait(lambda: "nothing publishes /clock" in world.diagnostic("dreamzero"))
        clock = world.node.create_publisher(Clock, "/clock", 10)  # A simulator that starts paused.
        world.wait(lambda: "the simulator is paused" in world.diagnostic("dreamzero"))
        world.advertise(messages)
        for count in (1, 2):
            world.play(messages, lambda now: clock.publish(Clock(clock=time_message(now))))
            world.wait(lambda count=count: sum(chunk.sequence == 0 for chunk in chunks) == count)
        first, again = (chunk for chunk in chunks if chunk.sequence == 0)
        assert stamp_of(first.header.stamp) == START
        assert again.episode_id != first.episode_id
        world.wait(lambda: "the simulator is paused" in world.diagnostic("dreamzero"))
        resumed = itertools.count(stamp(messages[-1][1]))
        world.node.create_timer(
            0.05, lambda: clock.publish(Clock(clock=time_message(next(resumed))))
        )
        world.wait(lambda: "paused" not in world.diagnostic("dreamzero"))


def test_a_players_lost_instruction_is_explained_and_its_delay_does_no_harm():
    """As `ros2 bag play` does: it sends at once, and in a `--delay` its clock runs ahead."""
    messages = generated(3)
    with World() as world:
        world.start("policy-node", checkpoint=RANDOM_CHECKPOINT, use_sim_time=True)
        chunks = world.listen(ActionChunk, "dreamzero/action_chunk")
        player = world.add(Node("rosbag2_player", namespace=world.namespace))
        world.publishers["instruction"] = player.create_publisher(String, "instruction", 10)
        clock = player.create_publisher(Clock, "/clock", qos_profile_sensor_data)
        world.advertise(messages)

        def tick(now):
            clock.publish(Clock(clock=time_message(now)))

        world.wait(lambda: world.play(messages[1:], tick) or "play with `--delay 5`" in world.log)
        assert not chunks
        tick(START + 5 * SECOND)
        world.play(messages, tick)
        world.wait(lambda: chunks)
        assert stamp_of(chunks[0].header.stamp) < START + 3 * SECOND


def test_inputs_are_called_missing_only_once_discovery_has_had_time():
    with World() as world:
        world.start("policy-node", fresh=True, checkpoint=RANDOM_CHECKPOINT)
        world.wait(lambda: "missing" in world.log, 120)
        lines = re.findall(r"\[(\w+)\] \[([\d.]+)\] \[[\w.]+\]: (.*)", world.log)
        assert len(lines) == len(world.log.splitlines()), "a library wrote to the log"
        active = [text for _, _, text in lines].index("active")
        (_, began, _), (level, complained, text) = lines[active : active + 2]
        assert (level, "missing" in text) == ("WARN", True)
        assert float(complained) - float(began) > DISCOVERY_SECONDS - 0.5


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"robot": "yam"}, "offers: oxe_droid"),
        ({"robot": "panda"}, "droid, fr3"),
        ({"guidanc": 2.0}, "unknown parameter guidanc; valid:"),
        ({"guidance": 1000}, "guidance"),
        ({"checkpoint": ""}, "no checkpoint was given"),
    ],
)
def test_a_bad_setting_ends_the_node_with_the_fix_and_no_traceback(settings, words):
    with World() as world:
        settings = {"checkpoint": RANDOM_CHECKPOINT} | settings
        assert world.start("policy-node", fresh=True, **settings).wait(120) == 1
        assert words in world.log
        assert "Traceback" not in world.log


class Live(World):
    """A policy node and its drivers. `tamper` may change or drop each topic's messages."""

    def __init__(self, **settings):
        super().__init__()
        settings = {"checkpoint": RANDOM_CHECKPOINT, "quality": "fast", "guidance": 1} | settings
        self.process = self.start("policy-node", **settings)
        self.chunks = self.listen(ActionChunk, "dreamzero/action_chunk")
        self.heartbeats = self.listen(PolicyStatus, "dreamzero/policy_status")
        self.tamper = {}
        self.advertise(
            [
                *self._sensors().items(),
                ("instruction", text("")),
                (f"{TOPICS[0]}/compressed", compressed(0, b"")),
            ]
        )
        self.node.create_timer(0.1, self._publish)

    def _sensors(self):
        now = self.now()
        return {"joint_states": joint_state(now, [*ARM, KNUCKLE], [*HOME, 0])} | {
            t: image(now, IMAGE) for t in TOPICS
        }

    def _publish(self):
        for topic, message in self._sensors().items():
            if changed := self.tamper.get(topic, lambda same: same)(message):
                self.publish(topic + "/compressed" * hasattr(changed, "format"), changed)

    def next_chunk(self):
        """Return the first chunk that arrives from now on."""
        self.drain()
        count = len(self.chunks)
        return self.wait(lambda: self.chunks[count:])[0]

    def send_goal(self, instruction, time_limit, feedback=None):
        goal = ExecuteInstruction.Goal(instruction=instruction, time_limit=time_limit)
        return self.result(self.action_client().send_goal_async(goal, feedback))

    def wait_until_dropped(self, topic):
        """Wait until the node has unsubscribed from a camera's topic, in favour of its other."""
        self.wait(lambda: self.publishers[topic].get_subscription_count() == 0)


@contextmanager
def running_node():
    with Live(fresh=True) as world:
        yield world
        assert "Traceback" not in world.log


@pytest.fixture(scope="module")
def shared():
    with SharedWorld(running_node) as shared:
        yield shared


@pytest.fixture
def live(shared, request):
    """A running node that other tests may have used, with sound drivers and no chunk heard."""
    with shared.lent_to(request) as world:
        world.drain()
        world.chunks.clear()
        yield world
    world.tamper = {}
    if world.process.poll() is not None:
        shared.discard()


BROKEN_JPEG = b"\xff\xd8\xff" + bytes(50) + b"\xff\xd9"
FAULTS = {
    "silent": (TOPICS[2], lambda _: None, "silent"),
    "stale": (TOPICS[1], lambda m: image(stamp(m) - 20 * SECOND, IMAGE), "stale"),
    "missing joint": (
        "joint_states",
        lambda m: replace(m, name=m.name[1:], position=m.position[1:]),
        "panda_joint1",
    ),
    "NaN": ("joint_states", lambda m: replace(m, position=m.position * np.nan), "NaN"),
    "depth": (TOPICS[1], lambda m: replace(m, encoding="16UC1"), "depth image"),
    "short buffer": (TOPICS[1], lambda m: replace(m, data=m.data[:-1]), "wrong length"),
    "corrupt JPEG": (TOPICS[0], lambda m: compressed(stamp(m), BROKEN_JPEG), "corrupt"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_gives_no_chunk_and_heals(live, fault):
    topic, change, words = FAULTS[fault]
    live.publish("instruction", text("wave"))
    live.next_chunk()
    live.tamper = {topic: change}
    began = live.now()
    logged = len(live.log)
    live.wait(lambda: all(part in live.diagnostic("dreamzero") for part in (topic, words)))
    live.wait_for_later(live.heartbeats, 20)  # A chunk would be due once in every 16.
    assert max(stamp_of(chunk.header.stamp) for chunk in live.chunks) <= began
    assert 1 <= sum(words in line and topic in line for line in live.log[logged:].splitlines()) <= 6
    live.tamper = {}
    # A chunk that was observed before the fault may still be on its way.
    healed = live.wait(lambda: [c for c in live.chunks if stamp_of(c.header.stamp) > began])
    assert healed[0].restarted


def test_a_camera_may_switch_to_its_compressed_topic(live):
    live.publish("instruction", text("wave"))
    live.tamper = {TOPICS[0]: lambda m: compressed(stamp(m), encoded(IMAGE))}
    live.wait_until_dropped(TOPICS[0])
    assert live.next_chunk().instruction == "wave"
    live.tamper = {}
    live.wait_until_dropped(f"{TOPICS[0]}/compressed")


def test_no_chunk_is_published_for_an_instruction_that_has_changed(live):
    live.publish("instruction", text(""))
    live.wait(lambda: live.diagnostic("dreamzero") == "waiting for an instruction")
    for instruction in ("first", "second"):
        live.publish("instruction", text(instruction))
    assert live.next_chunk().instruction == "second"


def test_the_reset_service_starts_a_new_episode(live):
    live.publish("instruction", text("wave"))
    before = live.next_chunk()
    assert live.call("dreamzero/reset").success
    episode = live.wait_for_later(live.heartbeats).episode_id
    after = live.wait(lambda: [c for c in live.chunks if c.episode_id == episode])[0]
    assert (after.sequence, after.restarted, after.episode_id == before.episode_id) == (
        0,
        True,
        False,
    )


def test_a_goal_runs_with_feedback_and_does_not_succeed_for_a_mere_listener(live):
    live.publish("instruction", text("wave"))
    feedback = []
    limit = 2 + 3 * live.next_chunk().inference_time
    outcome = live.result(live.send_goal("stir", limit, feedback.append).get_result_async())
    live.wait(lambda: live.diagnostic("dreamzero") == "waiting for an instruction")
    live.drain()
    assert (outcome.status, outcome.result.message) == (
        GoalStatus.STATUS_ABORTED,
        "the time limit was reached, and no chunk was executed: no motion node is running",
    )
    assert outcome.result.chunks == sum(chunk.instruction == "stir" for chunk in live.chunks) > 0
    assert 1 < feedback[-1].feedback.elapsed < limit


def test_a_new_goal_replaces_the_old_and_can_be_canceled(live):
    old = live.send_goal("stir", 60.0)
    new = live.send_goal("pour", 60.0)
    assert live.result(old.get_result_async()).result.message == "a new goal replaced it"
    assert live.next_chunk().instruction == "pour"
    live.result(new.cancel_goal_async())
    assert live.result(new.get_result_async()).status == GoalStatus.STATUS_CANCELED
    live.wait(lambda: live.diagnostic("dreamzero") == "waiting for an instruction")


@pytest.mark.parametrize(
    ("instruction", "time_limit"), [(" ", 1.0), ("stir", 0.0), ("stir", np.nan)]
)
def test_a_goal_that_cannot_take_effect_is_rejected(live, instruction, time_limit):
    assert not live.send_goal(instruction, time_limit).accepted


def test_parameters_are_described_and_only_settings_change_between_episodes(live):
    request = DescribeParameters.Request(names=list(parameters_of(PolicyNodeOptions)))
    described = {
        d.name: d
        for d in live.call("dreamzero/describe_parameters", DescribeParameters, request).descriptors
    }
    assert all(descriptor.description for descriptor in described.values())
    assert described["guidance"].floating_point_range[0].to_value == 100

    def refusal(name, value):
        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg()]
        )
        (result,) = live.call("dreamzero/set_parameters", SetParameters, request).results
        assert result.successful == (not result.reason)
        return result.reason

    assert "clean up first" in refusal("memory", "int8")
    live.publish("instruction", text("wave"))
    usual = live.next_chunk()
    assert "an episode is running" in refusal("seed", 2)
    live.publish("instruction", text(""))
    live.wait(lambda: live.diagnostic("dreamzero") == "waiting for an instruction")
    assert "give all, or some of" in refusal("black_views", "wrist")
    assert refusal("seed", 2) == ""
    live.publish("instruction", text("wave"))
    assert abs(np.subtract(live.next_chunk().relative, usual.relative)).max() > 0.1


def test_it_goes_through_its_lifecycle_and_ends_cleanly(live):
    for transition in ("deactivate", "cleanup", "configure", "activate"):
        assert live.change_state("dreamzero", transition)
    live.wait(lambda: live.diagnostic("dreamzero") == "waiting for an instruction")
    live.publish("instruction", text("wave"))
    live.next_chunk()
    live.process.terminate()
    assert live.process.wait(20) == 0


def test_a_failing_model_is_a_reported_fault_and_never_a_hang():
    with Live(device="cpu,cpu", guidance=5) as live:
        live.publish("instruction", text("wave"))
        live.next_chunk()
        (second_device,) = psutil.Process(live.process.pid).children()
        second_device.kill()
        live.wait(
            lambda: (
                "inference failed: the second GPU's process died" in live.diagnostic("dreamzero")
            )
        )
        outcome = live.result(live.send_goal("stir", 60.0).get_result_async())
        assert outcome.status == GoalStatus.STATUS_ABORTED
