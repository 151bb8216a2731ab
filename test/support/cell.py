"""A work cell of real processes: the simulated arm, the motion node, and a policy."""

import re
from bisect import bisect
from dataclasses import replace

import numpy as np
from dreamzero_ros.msg import ActionChunk, MotionStatus, PolicyStatus
from std_msgs.msg import String
from trajectory_msgs.msg import JointTrajectory

from dreamzero_ros import demo
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.nodes.common.messages import chunk_message
from dreamzero_ros.nodes.common.subscriptions import LATCHED
from dreamzero_ros.nodes.sim.simulator import Simulator
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sim.arm import SimulatedArm
from dreamzero_ros.sim.cameras import photograph
from dreamzero_ros.sim.scene import COLOURS, Scene
from support.arms import URDF, assert_within_limits
from support.reference import assert_close
from support.robots import profile_text
from support.ros import MotionWorld

MILLISECOND = SECOND // 1000

_OVERDUE_WARNING = re.compile(r"\[(\d+)\.(\d{9})\].*a trajectory left up to ([\d.]+) ms too late")


def end_of(trajectory):
    """Return the time of a JointTrajectory's last point, in nanoseconds."""
    return stamp_of(trajectory.header.stamp) + stamp_of(trajectory.points[-1].time_from_start)


class Cell(MotionWorld):
    """The demo's arm and cameras, simulated in this process. `changes` go into its profile."""

    def __init__(self, urdf=URDF, start=None, **changes):
        super().__init__(arming_seconds=15)
        self.robot = self.folder / "robot.yaml"
        self.robot.write_text(profile_text("demo", **changes))
        self.profile = load_profile(self.robot)
        self.scene = Scene.random(0)
        if start:
            self.scene = replace(self.scene, start=np.array(start))
        self.limits = Limits.of(self.profile, Description(URDF))
        self.covered = set()
        """The views whose images are black."""
        self._noise = np.random.default_rng(0)
        self.simulator = self.add(
            Simulator(self.profile, self.scene.start, self._photograph, urdf, self.namespace)
        )
        self.arm = self.simulator.arm
        self.chunks = self.listen(ActionChunk, "dreamzero/action_chunk")
        self.instruction = self.node.create_publisher(String, "instruction", LATCHED)
        self.sent = self.listen_with_times(JointTrajectory, "arm_controller/joint_trajectory")
        self.heartbeats = self.listen(PolicyStatus, "dreamzero/policy_status")

    def _photograph(self, positions):
        images = photograph(self.scene, positions)
        if self.profile.check_cameras:
            # That check expects a sensor's noise. Without any, the jump in `set_moving` can fall
            # between an image and its nearest joint state, and the camera looks frozen.
            for image in images.values():
                image[0] ^= self._noise.integers(0, 2, image[0].shape, np.uint8)
        return images | dict.fromkeys(self.covered, np.zeros((8, 8, 3), np.uint8))

    def start_motion(self, **settings):
        self.motion = self.start(
            "motion-node", **{"robot": self.robot, "simulated": True} | settings
        )

    def start_policy(self, **settings):
        self.policy = self.start(
            "policy-node", robot=self.robot, checkpoint=demo.CHECKPOINT, steps="mask5", **settings
        )
        self.wait(lambda: self.chunks, 120)

    def speed(self):
        """Return the largest speed of a joint's setpoint."""
        return abs(self.arm.setpoint(self.now(), 1)).max()

    def set_moving(self):
        """Put the arm at its start, and have the policy move it towards the furthest block."""
        self.call("dreamzero/stop")
        self.wait_for_rest()
        self.arm.blocked = False
        self.simulator.silent = set()
        self.covered.clear()
        self.sent.clear()
        self.simulator.rejections.clear()
        self.arm.hold(self.scene.start, self.now())
        instruction = f"touch the {COLOURS[self.scene.blocks[:, 1].argmax()]} block"
        self.instruction.publish(String(data=instruction))
        self.wait_for_the_arm_to_settle()

        def policy_is_ready():
            heartbeat = self.wait_for_later(self.heartbeats)
            return heartbeat.instruction == instruction and not heartbeat.problem

        self.wait(policy_is_ready)
        self.arm_robot()
        self.wait(lambda: self.speed() > 0.3)

    def wait_for_the_arm_to_settle(self):
        """Wait until the simulator has run every command so far, and the arm has followed."""
        self._wait_for_the_simulator()
        self.wait(lambda: abs(self.arm.velocity).max() < 1e-3)

    def wait_for_rest(self, motion_node_runs=True):
        """Wait until the last trajectory has run out, and none has followed."""

        def over():
            now = self.now()
            if self.sent and now <= end_of(self.sent[-1][1]):
                return False
            if motion_node_runs:  # It sends a tick's trajectory before that tick's status.
                self.wait_for_later(self.statuses, 2)
            self.drain()
            return not self.sent or now > end_of(self.sent[-1][1])

        self.wait(over)
        self._wait_for_the_simulator()
        assert self.speed() == 0

    def _wait_for_the_simulator(self):
        """Wait for its next frame, before which it takes all commands and moves the arm."""
        images = self.simulator.images
        self.wait(lambda: self.simulator.images is not images)

    def overdue(self):
        """Return the nanoseconds by which the motion node says it was late, by index in `sent`."""
        times = [time for time, _ in self.sent]
        overdue = {}
        for seconds, nanoseconds, milliseconds in _OVERDUE_WARNING.findall(self.log):
            sent_before = bisect(times, int(seconds) * SECOND + int(nanoseconds))
            if sent_before:
                overdue[sent_before - 1] = round(float(milliseconds) * MILLISECOND)
        return overdue

    def _arrival_times(self):
        """Return when each trajectory would have reached a controller on a real-time system.

        That is just after it was sent, less any hold-up that the motion node has warned of.
        """
        times = [time + MILLISECOND for time, _ in self.sent]
        for index, overdue in self.overdue().items():
            first_point = stamp_of(self.sent[index][1].header.stamp)
            times[index] = max(times[index] - overdue, first_point, *times[:index])
        return times

    def check_curve(self):
        """Check that the trajectories sent so far keep the limits, and that none was rejected."""
        times = self._arrival_times()
        controller = SimulatedArm(self.arm.names, self.scene.start, times[0] - SECOND)
        samples = []
        grid = np.arange(times[0] - 50 * MILLISECOND, times[-1] + SECOND, MILLISECOND)
        pieces = np.split(grid, np.searchsorted(grid, times))
        samples.append(controller.setpoint(pieces[0]))
        for time, (_, message), piece in zip(times, self.sent, pieces[1:], strict=True):
            offsets = [stamp_of(point.time_from_start) / SECOND for point in message.points]
            positions, velocities = zip(
                *((p.positions, p.velocities) for p in message.points), strict=True
            )
            controller.receive(
                message.joint_names,
                stamp_of(message.header.stamp),
                offsets,
                positions,
                velocities,
                time,
            )
            samples.append(controller.setpoint(piece))
        assert_within_limits(np.vstack(samples), self.limits)
        assert self.simulator.rejections == []


class Scripted(Cell):
    """A cell in which the test takes the place of the policy node."""

    def __init__(self, **changes):
        super().__init__(**changes)
        status = self.node.create_publisher(PolicyStatus, "dreamzero/policy_status", 10)
        self.node.create_timer(
            0.1, lambda: status.publish(PolicyStatus(episode_id=1, instruction="a task"))
        )
        self._chunks = self.node.create_publisher(ActionChunk, "dreamzero/action_chunk", 10)

    def send_chunk(self, hardware_allowed=True):
        """Arm, and send a chunk that turns the shoulder by 0.46 rad and closes the claw."""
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
        """Wait for the end of that chunk, and check that the arm has arrived."""
        self.wait(
            lambda: self.statuses[-1].row == 23 and self.statuses[-1].state == MotionStatus.HOLDING
        )
        self.wait_for_the_arm_to_settle()
        assert_close(self.arm.position, self.scene.start + np.array([0.46, 0, 0]), 0.003)
