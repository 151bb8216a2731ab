"""Simulated drivers with the names and rules of the real ones, as their source has them."""

import time

import numpy as np
import yaml
from control_msgs.action import GripperCommand, ParallelGripperCommand
from controller_manager_msgs.msg import ControllerState
from controller_manager_msgs.srv import ListControllers
from dreamzero_ros.msg import ActionChunk, MotionStatus, PolicyStatus
from rclpy.action import ActionServer
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from dreamzero_ros.nodes.common.messages import chunk_message, stamped
from dreamzero_ros.nodes.sim.simulator import Simulator
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.reports import JointChunk
from support.robots import KNUCKLE, profile
from support.ros import MotionWorld

FRANKA_START = [0.0, -0.63, 0.0, -2.51, 0.0, 1.88, 0.0]


def franka_joints(robot_type):
    return [f"{robot_type}_joint{number}" for number in range(1, 8)]


class ControllerManager(Node):
    """ros2_control's manager, which lists each controller with its state in `states`."""

    def __init__(self, namespace):
        super().__init__("controller_manager", namespace=namespace)
        self.states = {}
        self.create_service(ListControllers, "~/list_controllers", self._list)

    def _list(self, _, response):
        response.controller = [ControllerState(name=n, state=s) for n, s in self.states.items()]
        return response


class _Gripper(Node):
    """Fingers that move at one speed until they arrive or meet `thing`. Every goal is accepted."""

    def __init__(self, name, namespace, kind, action, joint, topic, position, speed):
        super().__init__(name, namespace=namespace)
        self.kind = kind
        self.joint = joint
        self.speed = speed
        self.open = self.position = self.target = position
        self.thing = None
        """The position at which closing fingers meet an object."""
        self.commands = []
        self._goal = self._outcome = None
        self._moved_at = time.monotonic()
        self._joints = self.create_publisher(JointState, topic, 1)
        self._server = ActionServer(
            self, kind, action, self._end, handle_accepted_callback=self._accept
        )
        self.create_timer(1 / 15, self._update)

    def destroy_node(self):
        self._server.destroy()
        super().destroy_node()

    def _accept(self, goal):
        self._goal = goal
        self.commands.append(goal.request.command)
        self._begin(goal.request.command)

    def _update(self):
        step = self.speed * (time.monotonic() - self._moved_at)
        self._moved_at = time.monotonic()
        reachable = self.target
        if self.thing is not None:
            reachable = float(np.clip(reachable, *sorted([2 * self.open - self.thing, self.thing])))
        if abs(reachable - self.position) > step:
            self.position += step * np.sign(reachable - self.position)
        else:
            self.position = reachable
            if self._goal:
                self._arrive(stalled=reachable != self.target)
        state = JointState(name=[self.joint], position=[float(self.position)])
        self._joints.publish(stamped(state, self.get_clock().now().nanoseconds))

    def _finish(self, succeeded, stalled=False):
        goal = self._goal
        self._goal = None
        self._outcome = succeeded, stalled
        goal.execute()

    def _end(self, goal):
        succeeded, stalled = self._outcome
        goal.succeed() if succeeded else goal.abort()
        return self.kind.Result(stalled=stalled, reached_goal=succeeded and not stalled)


class FrankaHand(_Gripper):
    """franka_gripper's node. A narrower goal is a grasp, which fails outside its tolerance."""

    def __init__(self, namespace, tolerance=0.005, joint="fr3_finger_joint1"):
        names = "~/gripper_action", joint, "~/joint_states"
        super().__init__("franka_gripper", namespace, GripperCommand, *names, 0.04, 0.05)
        self.declare_parameter("default_grasp_epsilon.outer", tolerance)
        self._tolerance = tolerance  # It is read only at the start.
        self.holds = self._grasping = False

    def _begin(self, command):
        self._grasping = command.position < self.position
        if not 0 <= command.position <= self.open:
            self._finish(False)
        elif self._grasping and self.holds:
            # A real hand fails a second grasp (frankarobotics/libfranka#108). Assume the worst.
            self.holds = False
            self._finish(False)
        else:
            self.holds = False
            self.target = command.position

    def _arrive(self, stalled):
        within = 2 * (self.position - self.target) < self._tolerance
        self.holds = self._grasping and stalled and within
        self._finish(within)


class Robotiq(_Gripper):
    """A 2F-85's controller. Later ones than Humble's take another type, and pass on an effort.

    The driver reports no velocity, so a stroke that outlasts `stall_timeout` ends as stalled while
    the fingers move on. Only on Humble is that an abort.
    """

    def __init__(self, namespace, humble):
        kind = GripperCommand if humble else ParallelGripperCommand
        names = "~/gripper_cmd", KNUCKLE, "joint_states"
        super().__init__("robotiq_gripper_controller", namespace, kind, *names, 0.0, 1.0)
        self._humble = humble
        self._began = 0.0
        self.declare_parameter("stall_timeout", 1.0 if humble else 0.05)
        if not humble:
            self.declare_parameter("max_effort_interface", f"{KNUCKLE}/set_gripper_max_effort")

    @property
    def holds(self):
        return self.position == self.thing != self.target

    def _begin(self, command):
        self.target = command.position if self._humble else command.position[0]
        self._began = time.monotonic()

    def _update(self):
        super()._update()
        timeout = self.get_parameter("stall_timeout").value
        if self._goal and time.monotonic() - self._began > timeout:
            self._finish(not self._humble, stalled=True)

    def _arrive(self, stalled):
        if not stalled:
            self._finish(True)


class Lab(MotionWorld):
    """A motion node with a user's profile, and the test in the place of the policy."""

    def __init__(self, extends, policy=True, **changes):
        """Without `policy`, that place is left to a real policy node."""
        super().__init__()
        # The drivers share this process, which a busy computer may hold up.
        patient = {"timeouts": {"joint_states": 2, "policy": 5, "chunk": 600}}
        changes.setdefault("collisions", {"check": "off"})  # These drivers publish no URDF.
        self.robot = self.folder / "robot.yaml"
        self.robot.write_text(
            yaml.safe_dump({"version": 1, "extends": extends} | patient | changes)
        )
        self.profile = load_profile(self.robot)
        if not policy:
            return
        heartbeat = self.node.create_publisher(PolicyStatus, "dreamzero/policy_status", 10)
        task = PolicyStatus(episode_id=1, instruction="a task")
        self.node.create_timer(0.1, lambda: heartbeat.publish(task))
        self._chunks = self.node.create_publisher(ActionChunk, "dreamzero/action_chunk", 10)
        self._sequence = 0

    def add_arm(self, controller, joints, start, topic="joint_states", namespace="", urdf=""):
        """Add a trajectory controller and its manager, taking nothing from the user's profile."""
        limits = {"range": [-7, 7], "velocity": 1, "acceleration": 1, "jerk": 20}
        arm = {"controller_name": controller, "joints": dict.fromkeys(joints, limits)}
        names = profile("demo", arm=arm, joint_state_topics=[topic])
        self.drivers = self.namespace + namespace
        self.simulator = self.add(Simulator(names, start, lambda _: {}, urdf, self.drivers))
        self.simulator.silent = set(names.cameras)
        self.manager = self.add(ControllerManager(self.drivers))
        self.manager.states = {controller: "active", "robotiq_gripper_controller": "active"}
        self.arm = self.simulator.arm

    def add_forward_controller(self, name, joints, interface):
        """Add a forward controller that moves nothing."""
        node = self.add(Node(name, namespace=self.drivers))
        node.declare_parameter("joints", joints)
        node.declare_parameter("interface_name", interface)
        node.create_subscription(Float64MultiArray, "~/commands", lambda _: None, 1)

    def start_motion(self):
        self.start("motion-node", robot=self.robot)

    def refusal(self, words, seconds=30):
        """Wait until arming is refused with these words, and fail if it is ever allowed."""

        def refused():
            reply = self.call("dreamzero/arm")
            assert not reply.success
            return words in reply.message

        self.wait(refused, seconds, every=0.1)

    def send_chunk(self, gripper, grip):
        """Send the gripper to `grip` at once, and turn the first joint at 0.15 rad/s.

        Returns the positions at which the arm should end.
        """
        self.wait(lambda: self.statuses[-1].wanted_since.sec)
        anchor = np.append(self.arm.position, gripper.position)
        rows = np.tile(anchor, (24, 1))
        rows[:, 0] += 0.01 * np.arange(24)
        rows[:, -1] = grip
        self._sequence += 1
        now = self.now()
        names = tuple(self.profile.joint_names)
        chunk = JointChunk(now, 1, self._sequence, 0, names, 1 / 15, anchor, rows, True)
        self._chunks.publish(chunk_message(chunk))
        end = rows[-1, :-1]
        end[0] -= 0.15 * self.profile.lag  # A stiff arm goes where training's would have been.
        return end

    def run_chunk(self, gripper, grip):
        """Run that chunk to its end, and return how far the arm is from where it should be."""
        end = self.send_chunk(gripper, grip)

        def done():
            status = self.statuses[-1]
            assert status.state != MotionStatus.FAULT, status.reason
            return status.sequence == self._sequence and status.wanted_since.sec

        self.wait(done)
        self.wait(lambda: abs(self.arm.velocity).max() < 1e-3)
        return abs(self.arm.position - end).max()
