"""What both nodes inherit."""

import gc
import weakref

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from ros import World

from dreamzero_ros.nodes.managed import ManagedNode


class Model:
    def __init__(self):
        self.cycle = self


class Loading(ManagedNode):
    def configure(self, settings, stack):
        self.model = Model()
        stack.callback(delattr, self, "model")


def test_the_collector_passes_over_a_loaded_model_until_cleaning_up_frees_it():
    with World() as world:
        node = world.add(Loading("loading", {}))
        node.trigger_configure()
        model = weakref.ref(node.model)
        assert not any(thing is model() for thing in gc.get_objects())
        node.trigger_cleanup()
        assert model() is None
