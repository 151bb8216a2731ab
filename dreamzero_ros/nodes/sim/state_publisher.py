"""The simulated robot's links on `/tf`, without which RViz draws them in a heap."""

from collections.abc import Mapping
from functools import cached_property

from rclpy.node import Node

from dreamzero_ros.nodes.common.transforms import TFMessage, transforms_of
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.transforms import fixed_transforms, moving_transforms


class StatePublisher:
    """Stands in for robot_state_publisher, while someone listens and nothing else publishes."""

    def __init__(self, node: Node, urdf: str) -> None:
        self._node = node
        self._urdf = urdf
        self._publisher = node.create_publisher(TFMessage, "/tf", 10) if TFMessage else None

    @cached_property
    def _robot(self) -> Description:
        return Description(self._urdf)

    def publish(self, positions: Mapping[str, float], now: int) -> None:
        if not (self._urdf and self._publisher and self._publisher.get_subscription_count()):
            return
        if self._node.count_publishers("/tf") > 1:  # The other may be a real robot with our links.
            return
        joints = [*fixed_transforms(self._robot), *moving_transforms(self._robot, positions)]
        if joints:
            self._publisher.publish(TFMessage(transforms=transforms_of(joints, now)))
