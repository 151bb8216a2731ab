"""A recording that a test makes message by message, through the policy node's own recorder."""

from contextlib import ExitStack

import numpy as np
from dreamzero_ros.msg import Event, MotionStatus, PolicyStatus, Surprise
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from dreamzero_ros.data import recording
from dreamzero_ros.nodes.common.messages import chunk_message, stamped
from dreamzero_ros.nodes.policy.recorder import Recorder
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.options import PolicyNodeOptions
from dreamzero_ros.schema.parameters import parameters_of
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.inputs import Frame
from support.rig import START, image


class HandRecording(ExitStack):
    """The robot stands still with open grippers, and its cameras are grey."""

    def __init__(self, folder, robot, video="none"):
        super().__init__()
        self.time = START
        self.episode_id = 0
        self._sequence = 0
        self._instruction = ""
        self._profile = load_profile(robot)
        values = {name: p.default for name, p in parameters_of(PolicyNodeOptions).items()}
        values |= {"record": str(folder), "record_video": video}
        self.recorder = Recorder(values, self._profile, lambda: self.time, self)
        self.path = self.recorder.writer.path
        self._positions = dict.fromkeys(self._profile.joint_names, 0.0)
        self._positions |= {gripper.joint: gripper.open for gripper in self._profile.grippers}

    def wait(self, seconds):
        for _ in range(round(10 * seconds)):
            self.recorder.add_joints(self.time, self._positions)
            frame = Frame("", self.time, image(self.time, np.full((18, 32, 3), 99, np.uint8)))
            for view in self._profile.camera_topics:
                self.recorder.add_camera(view, frame, (32, 18))
            self.time += SECOND // 10

    def instruct(self, text):
        self.episode_id += 1
        self._instruction = text
        ids = {"episode_id": self.episode_id, "instruction_id": self.episode_id}
        status = stamped(PolicyStatus(instruction=text, **ids), self.time)
        self.recorder.add(recording.POLICY_STATUS, status)

    def grip(self, joint, position):
        goal = stamped(JointState(name=[joint], position=[position]), self.time)
        self.recorder.add_command(recording.GRIPPER_GOALS, goal)

    def notice(self, text):
        self.recorder.add(recording.TRIAL, String(data=text))

    def event(self, kind, code, text):
        message = stamped(Event(kind=kind, code=code, text=text), self.time)
        self.recorder.add(recording.EVENTS, message)

    def surprise(self, sequence, value):
        if value is not None:
            message = Surprise(episode_id=self.episode_id, sequence=sequence, surprise=value)
            self.recorder.add(recording.SURPRISE, stamped(message, self.time))

    def status(self, **fields):
        message = stamped(MotionStatus(**fields), self.time)
        self.recorder.add(recording.MOTION_STATUS, message)

    def call(self, observation, chunk, latents):
        """Record a call of the model, with one frame of each view."""
        facts = {"stamp": self.time, "sequence": self._sequence, "instruction": self._instruction}
        facts |= {"episode_id": self.episode_id, "instruction_id": self.episode_id}
        frames = {view: [self.time] for view in observation.images}
        observed = recording.Observed(
            **facts, moment=self.time, restart=False, positions=self._positions, frames=frames
        )
        answer = JointChunk(
            **facts,
            joint_names=tuple(self._positions),
            step_period=1 / self._profile.control_rate,
            anchor=chunk.anchor,
            absolute=chunk.absolute,
            hardware_allowed=False,
            restarted=chunk.restarted,
        )
        self.recorder.add_call(observed, observation, chunk_message(answer), latents)
        self._sequence += 1
        self.wait(1)
