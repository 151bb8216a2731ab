"""Showing any robot in one RViz file, whatever its root link and its URDF's topic are called."""

from contextlib import ExitStack

from geometry_msgs.msg import TransformStamped
from std_msgs.msg import String

from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import LATCHED
from dreamzero_ros.nodes.common.transforms import TFMessage
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.utils.launching import fixed_frame


class RobotModel:
    """Passes the URDF on to RViz, and hangs RViz's fixed frame from the robot's root link."""

    def __init__(self, node: ManagedNode, stack: ExitStack) -> None:
        self.fixed_frame = fixed_frame(node.get_namespace())
        self._urdf = node.publisher(String, names.URDF, stack, LATCHED)
        self._tf = node.publisher(TFMessage, "/tf_static", stack, LATCHED) if TFMessage else None
        self._shown: Description | None = None

    def show(self, robot: Description) -> None:
        if robot is self._shown:
            return
        self._shown = robot
        if self._tf:
            transform = TransformStamped(child_frame_id=self.fixed_frame)
            transform.header.frame_id = robot.root
            self._tf.publish(TFMessage(transforms=[transform]))
        self._urdf.publish(String(data=robot.urdf))
