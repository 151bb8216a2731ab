"""Telling what the motion node commands, on topics of its own.

Nobody should have to subscribe to a controller's topic for that, because a subscriber there is
taken for the controller.
"""

from contextlib import ExitStack

from sensor_msgs.msg import JointState

from dreamzero_ros.motion.execution import Execution
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.messages import doubles, stamped


class CommandEcho:
    """Publishes the arms' setpoints and the grippers' goals, for recordings and plots."""

    def __init__(self, node: ManagedNode, stack: ExitStack) -> None:
        self._setpoints = node.publisher(JointState, names.SETPOINTS, stack)
        self._goals = node.publisher(JointState, names.GRIPPER_GOALS, stack)

    def setpoints(self, execution: Execution, now: Now) -> None:
        if self._setpoints.get_subscription_count():
            positions = doubles(execution.setpoint(now))
            message = JointState(name=execution.limits.names, position=positions)
            self._setpoints.publish(stamped(message, now.ros))

    def gripper_goal(self, joint: str, position: float, now: Now) -> None:
        self._goals.publish(stamped(JointState(name=[joint], position=[position]), now.ros))
