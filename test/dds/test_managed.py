"""What both nodes are built from."""

import gc
import threading
import weakref
from contextlib import ExitStack

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from std_msgs.msg import String
from visualization_msgs.msg import MarkerArray

from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import PolledSubscription
from dreamzero_ros.nodes.policy import markers
from support.arms import URDF
from support.robots import profile
from support.ros import World


class Model:
    def __init__(self):
        self.cycle = self


class Loading(ManagedNode):
    def configure(self, stack):
        self.model = Model()
        stack.callback(delattr, self, "model")


def test_the_collector_passes_over_a_loaded_model_until_cleaning_up_frees_it():
    with World() as world:
        node = world.add(Loading("loading"))
        node.trigger_configure()
        model = weakref.ref(node.model)
        assert not any(thing is model() for thing in gc.get_objects())
        node.trigger_cleanup()
        assert model() is None


def test_a_backlog_of_messages_is_taken_only_for_as_long_as_there_is_time():
    with World() as world:
        taken = []
        heard = world.listen(String, "words")
        polled = PolledSubscription(world.node, String, "words", taken.append, 10)
        publisher = world.node.create_publisher(String, "words", 10)
        world.wait(lambda: publisher.get_subscription_count() == 2)
        for _ in range(5):
            publisher.publish(String())
        world.wait(lambda: len(heard) == 5)
        polled.poll(seconds=-1)
        assert len(taken) == 1
        world.wait(lambda: polled.poll() or len(taken) == 5)


def test_drawing_does_not_wait_for_a_description_to_be_read(monkeypatch):
    read = threading.Event()
    parse = markers.Description
    monkeypatch.setattr(markers, "Description", lambda urdf: read.wait(60) and parse(urdf))
    with World() as world, ExitStack() as stack:
        arrays = world.listen(MarkerArray, "/dreamzero/markers")
        drawing = markers.Markers(world.add(Loading("drawing")), profile("demo"), stack)
        drawing.describe(URDF)
        drawing.show(None, markers.StatusText(["early"]), busy=False)
        read.set()
        world.wait(lambda: drawing.show(None, markers.StatusText(["late"]), busy=False) or arrays)
    assert arrays[0].markers[-1].text == "late"


def test_without_a_description_the_status_is_drawn_and_comes_again_while_the_model_is_busy():
    status = markers.StatusText(["a fault"], alarming=True)
    with World() as world, ExitStack() as stack:
        arrays = world.listen(MarkerArray, "/dreamzero/markers")
        drawing = markers.Markers(world.add(Loading("drawing")), profile("demo"), stack)
        world.wait(lambda: drawing.show(None, status, busy=True) or len(arrays) > 1)
    text = arrays[0].markers[-1]
    assert text.text == "a fault\nno path: nothing has published robot_description"
    assert (text.header.frame_id, text.color.r > 1.5 * text.color.g) == ("dreamzero", True)
