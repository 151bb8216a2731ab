"""A work cell of real processes: the simulated arm, the motion node, and a policy."""

from dataclasses import replace
from functools import partial

import numpy as np
from dreamzero_ros.msg import ActionChunk, MotionStatus, PolicyStatus
from std_msgs.msg import String
from trajectory_msgs.msg import JointTrajectory

from dreamzero_ros import demo
from dreamzero_ros.demo.arm import SimulatedArm
from dreamzero_ros.demo.cameras import photograph
from dreamzero_ros.demo.scene import COLOURS, Scene
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.nodes.sim.simulator import Simulator
from dreamzero_ros.nodes.support.messages import chunk_message
from dreamzero_ros.nodes.support.subscriptions import LATCHED
from dreamzero_ros.robot.description import Description
from dreamzero_ros.robot.loading import load_profile
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.time import SECOND, stamp_of
from support.arms import URDF, assert_within_limits
from support.reference import assert_close
from support.robots import profile_text
from support.ros import MotionWorld

MILLISECOND = SECOND // 1000


def end_of(trajectory):
    return stamp_of(trajectory.header.stamp) + stamp_of(trajectory.points[-1].time_from_start)


class Cell(MotionWorld):
    def __init__(self, urdf=URDF, start=None, **changes):
        super().__init__(arming_seconds=15)
        self.robot = self.folder / "robot.yaml"
        self.robot.write_text(profile_text("demo", **changes))
        self.profile = load_profile(self.robot)
        self.scene = Scene.random(0)
        if start:
            self.scene = replace(self.scene, start=np.array(start))
        self.limits = Limits.of(self.profile, Description(URDF))
        cameras = partial(photograph, self.scene)
        self.simulator = self.add(
            Simulator(self.profile, self.scene.start, cameras, urdf, self.namespace)
        )
        self.arm = self.simulator.arm
        self.chunks = self.listen(ActionChunk, "dreamzero/action_chunk")
        self.instruction = self.node.create_publisher(String, "instruction", LATCHED)
        self.sent = []
        self.node.create_subscription(
            JointTrajectory, "arm_controller/joint_trajectory", self._on_sent, 1000
        )

    def _on_sent(self, message, info):
        self.sent.append((info["source_timestamp"], message))

    def start_motion(self, **settings):
        self.motion = self.start(
            "motion-node", **{"robot": self.robot, "simulated": True} | settings
        )

    def start_policy(self):
        self.policy = self.start(
            "policy-node", robot=self.robot, checkpoint=demo.CHECKPOINT, steps="mask5"
        )
        self.wait(lambda: self.chunks, 120)

    def now(self):
        return self.node.get_clock().now().nanoseconds

    def speed(self):
        return abs(self.arm.reference(self.now(), 1)).max()

    def set_moving(self):
        """From the start, towards the furthest block."""
        self.call("dreamzero/stop")
        self.wait_for_rest()
        self.arm.blocked = False
        self.simulator.silent = set()
        self.sent = []
        self.simulator.rejections.clear()
        self.arm.hold(self.scene.start, self.now())
        self.instruction.publish(
            String(data=f"touch the {COLOURS[self.scene.blocks[:, 1].argmax()]} block")
        )
        self.spin(0.5)
        self.arm_robot()
        self.wait(lambda: self.speed() > 0.3)

    def wait_for_rest(self):
        """Until the last trajectory has run out, and none has followed."""

        def over():
            return not self.sent or self.now() > end_of(self.sent[-1][1]) + SECOND // 5

        self.wait(over)
        assert self.speed() == 0

    def check_curve(self):
        """By the time of sending, because the test's process is no real-time controller."""
        times = [time + MILLISECOND for time, _ in self.sent]
        witness = SimulatedArm(self.arm.names, self.scene.start, times[0] - SECOND)
        samples = []
        grid = np.arange(times[0] - 50 * MILLISECOND, times[-1] + SECOND, MILLISECOND)
        pieces = np.split(grid, np.searchsorted(grid, times))
        samples.append(witness.reference(pieces[0]))
        for time, (_, message), piece in zip(times, self.sent, pieces[1:], strict=True):
            offsets = [stamp_of(point.time_from_start) / SECOND for point in message.points]
            positions, velocities = zip(
                *((p.positions, p.velocities) for p in message.points), strict=True
            )
            witness.receive(
                message.joint_names,
                stamp_of(message.header.stamp),
                offsets,
                positions,
                velocities,
                time,
            )
            samples.append(witness.reference(piece))
        assert_within_limits(np.vstack(samples), self.limits)
        assert self.simulator.rejections == []


class Scripted(Cell):
    """With the test in the place of the policy."""

    def __init__(self, **changes):
        super().__init__(**changes)
        status = self.node.create_publisher(PolicyStatus, "dreamzero/policy_status", 10)
        self.node.create_timer(
            0.1, lambda: status.publish(PolicyStatus(episode_id=1, instruction="a task"))
        )
        self._chunks = self.node.create_publisher(ActionChunk, "dreamzero/action_chunk", 10)

    def send_chunk(self, hardware_allowed=True):
        """Turns the shoulder by 0.46 rad, and closes the claw half-way there."""
        self.arm_robot()
        self.wait(lambda: self.statuses[-1].wanted_since.sec)
        anchor = np.append(self.scene.start, 0.04)[: len(self.profile.joint_names)]
        rows = np.tile(anchor, (24, 1))
        rows[:, 0] += 0.02 * np.arange(24)
        rows[12:, 3:] = 0
        names = tuple(self.profile.joint_names)
        chunk = JointChunk(self.now(), 1, 0, 0, names, 1 / 15, anchor, rows, hardware_allowed)
        self._chunks.publish(chunk_message(chunk))

    def finish(self):
        self.wait(
            lambda: self.statuses[-1].row == 23 and self.statuses[-1].state == MotionStatus.HOLDING
        )
        self.spin(0.1)
        assert_close(self.arm.position, self.scene.start + np.array([0.46, 0, 0]), 0.003)
