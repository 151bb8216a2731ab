"""A scripted operator of the demo's arm, with a pedal and a leader arm on real topics."""

import time

import numpy as np
from dreamzero_ros.msg import MotionStatus
from sensor_msgs.msg import JointState, Joy

from dreamzero_ros.sim.scene import JOINTS

TAKEOVER = {"pedal": {"topic": "joy", "button": 1}, "devices": [{"leader": "leader/joint_states"}]}


class OperatorNode:
    """It publishes only while its `MotionWorld` waits. Its leader stands far from the arm."""

    def __init__(self, world):
        self._world = world
        self._joy = world.node.create_publisher(Joy, "joy", 10)
        self._leader = world.node.create_publisher(JointState, "leader/joint_states", 10)
        self.setpoints = world.listen(JointState, "dreamzero/setpoints")
        self.pressed = False
        self._times = [0.0, 1.0]
        self._places = np.array([[1.0, -2.0, 0.5]] * 2)
        world.node.create_timer(0.03, self._publish)

    def take_over(self):
        world = self._world
        self.pressed = True
        world.wait(lambda: world.statuses[-1].reason == "following the operator")
        world.wait_for_later(self.setpoints)

    def lead_to(self, goal, seconds):
        """Move the leader by as much as the arm is from `goal`, until it is there or disarmed."""
        world = self._world
        for _ in range(5):  # On a busy computer, the arm loses some of the leader's way.
            way = np.subtract(goal, self.setpoints[-1].position)
            if abs(way).max() < 2e-3 or world.statuses[-1].episode_id:
                return
            self._times = [time.monotonic(), time.monotonic() + seconds]
            self._places = self._places[1] + np.array([0 * way, way])
            world.wait(lambda: time.monotonic() > self._times[1])
            world.wait(lambda: world.wait_for_later(world.statuses, 3).state != MotionStatus.MOVING)
        raise AssertionError(f"the arm stays {way} from the goal")

    def _publish(self):
        self._joy.publish(Joy(buttons=[0, int(self.pressed)]))
        position = [float(np.interp(time.monotonic(), self._times, own)) for own in self._places.T]
        self._leader.publish(JointState(name=JOINTS, position=position))
