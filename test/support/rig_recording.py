"""Trials of the real motion logic on a simulated DROID arm, through the policy node's recorder."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from dreamzero_ros.data import recording
from dreamzero_ros.nodes.common import messages
from dreamzero_ros.nodes.policy.recorder import Recorder
from dreamzero_ros.schema.options import ExecutionOptions, PolicyNodeOptions
from dreamzero_ros.schema.parameters import parameters_of
from dreamzero_ros.schema.reports import PolicyReport
from dreamzero_ros.schema.trial import TrialNotice
from dreamzero_ros.sensing.inputs import Frame
from support.operators import Operator
from support.rig import TICK, Rig, ScriptedPolicy, image
from support.robots import HOME, profile

SIZE = (64, 36)


def swaying(progress):
    """Joint 1 swings by 0.3 rad each way, and the gripper stays open."""
    values = np.tile([*HOME, 0.0], (24, 1))
    values[:, 0] += 0.3 * np.sin((progress + np.arange(24)) / 20)
    return values


class RigRecording(ExitStack):
    """Its cameras run at 25 Hz, and the red of each image counts them."""

    def __init__(self, folder, robot=None, first_episode=1, **parameters):
        super().__init__()
        self.rig = Rig(robot or profile(), HOME, ExecutionOptions())
        self.rig.task = PolicyReport(first_episode, 0, "")
        self.clock_step = 0
        """What is added to the recorder's clock, and to every stamp."""
        values = {name: p.default for name, p in parameters_of(PolicyNodeOptions).items()}
        values |= {"record": str(folder), **parameters}
        self.recorder = Recorder(values, self.rig.profile, lambda: self.now, self)
        self.policy = lambda: None
        self._follow = self.rig.supervisor.add_chunk
        self.rig.supervisor.add_chunk = self._add_chunk
        self._told = 0
        self._status = None
        self._gripped = 0
        self.operator = Operator(self.rig) if self.rig.profile.takeover else None
        self.rig.start()

    @property
    def now(self):
        return self.rig.time + self.clock_step

    def trial(self, chunks, verdict="success", script=swaying):
        """Run a whole trial, and return the id of its episode."""
        self.begin(script)
        self.run_rows(23 * chunks)
        return self.end(verdict)

    def begin(self, script=swaying, announced=True):
        self._instruct("sway", self.rig.task.episode_id + 1)
        self.policy = ScriptedPolicy(self.rig, script, 0.1)
        self.policy.sequence = -1
        if announced:
            self.notice(self.rig.task.episode_id, None)

    def run_rows(self, rows):
        goal = self.rig.report.progress + rows - 1e-3
        while self.rig.report.progress < goal:
            assert self.rig.supervisor.armed, self.rig.report.reason
            self.run(0.01)

    def end(self, verdict):
        self.policy = lambda: None
        self.run(0.1)
        episode_id = self.rig.task.episode_id
        self._instruct("", episode_id + 1)
        self.run(0.3)
        if verdict:
            self.notice(episode_id, verdict)
        return episode_id

    def take_over(self, way, seconds, hesitation=0.0):
        """Press the pedal, move the leader along a straight line, and let go."""
        self.operator.pressed = True
        self.run(0.6 + hesitation)
        self.operator.move(way, seconds, self._record_tick)
        self.run(0.6 + hesitation)
        self.operator.pressed = False

    def notice(self, episode_id, verdict, **others):
        facts = {"episode_id": episode_id, "verdict": verdict, "instruction": "sway"}
        facts |= {"trial": 1, "scene": 1} | others
        notice = TrialNotice(phase="verdict" if verdict else "start", **facts)
        self.recorder.add(recording.TRIAL, String(data=notice.model_dump_json()))

    def run(self, seconds):
        self.rig.run(seconds, self._record_tick)

    def _instruct(self, text, episode_id):
        task = self.rig.task = PolicyReport(episode_id, self.rig.task.instruction_id + 1, text)
        self.recorder.add(recording.POLICY_STATUS, messages.policy_message(task, self.now))

    def _add_chunk(self, chunk, now):
        facts = {"instruction": self.rig.task.instruction, "restarted": not chunk.sequence}
        recorded = replace(chunk, stamp=chunk.stamp + self.clock_step, **facts)
        self.recorder.add(recording.ACTION_CHUNK, messages.chunk_message(recorded))
        self._follow(chunk, now)

    def _record_tick(self):
        rig = self.rig
        self.policy()
        tick = rig.time // TICK
        state = rig.joint_state()
        self.recorder.add_joints(self.now, dict(zip(state.name, state.position, strict=True)))
        report = replace(rig.report, stamp=self.now)
        news = report.state, report.sequence
        if tick % 4 == 0 or news != self._status:
            self._status = news
            self.recorder.add(recording.MOTION_STATUS, messages.motion_message(report))
            setpoint = rig.supervisor.execution.setpoint(rig.now).tolist()
            setpoints = JointState(name=list(rig.profile.driven_joints), position=setpoint)
            self.recorder.add_command(recording.SETPOINTS, messages.stamped(setpoints, self.now))
        for _, position in rig.grips[self._gripped :]:
            goal = JointState(name=list(rig.hands), position=[position])
            self.recorder.add_command(recording.GRIPPER_GOALS, messages.stamped(goal, self.now))
        self._gripped = len(rig.grips)
        for event in rig.events[self._told :]:
            self.recorder.add(recording.EVENTS, messages.event_message(*event, self.now))
        self._told = len(rig.events)
        for view in rig.profile.camera_topics if tick % 4 == 0 else ():
            pixels = np.random.default_rng(tick).integers(0, 99, (*SIZE[::-1], 3), np.uint8)
            pixels[..., 0] = tick * 2 % 256
            self.recorder.add_camera(view, Frame("", self.now, image(self.now, pixels)), SIZE)
