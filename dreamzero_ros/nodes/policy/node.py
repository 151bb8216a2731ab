"""The policy node: sensors and an instruction in, action chunks out."""

import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import String

from dreamzero_ros.data import recording
from dreamzero_ros.msg import ActionChunk, ChunkReceipt, MotionStatus
from dreamzero_ros.nodes.common import messages, names
from dreamzero_ros.nodes.common.diagnostics import WARN, RosLogHandler
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import PolledSubscription, TimedSubscription
from dreamzero_ros.nodes.policy.goals import GoalServer
from dreamzero_ros.nodes.policy.kinematics import Kinematics
from dreamzero_ros.nodes.policy.markers import StatusText
from dreamzero_ros.nodes.policy.settings import RETRY_AFTER, LiveSettings
from dreamzero_ros.nodes.policy.status import StatusReporter
from dreamzero_ros.nodes.policy.telemetry import Telemetry, start_recorder
from dreamzero_ros.robot.profile.loading import fingerprint_of, load_profile
from dreamzero_ros.schema import Chunk, DreamZeroError, InputError, Observation
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.fingerprints import PROFILE, WEIGHTS
from dreamzero_ros.schema.options import POLICY_SETTINGS, PolicyNodeOptions
from dreamzero_ros.schema.parameters import from_values
from dreamzero_ros.schema.reports import MotionReport, MotionState, PolicyReport
from dreamzero_ros.schema.time import NO_CLOCK, PAUSED_SIMULATOR, SECOND
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.decoding import FrameError, Frames
from dreamzero_ros.sensing.instructions import InstructionLog
from dreamzero_ros.sensing.observer import Observer
from dreamzero_ros.sensing.pauses import PauseDetector
from dreamzero_ros.sensing.topics import INSTRUCTION
from dreamzero_ros.utils.log import logging_to

# All of these are seconds.
_TICK = 0.1
_SENSOR_TICK = 0.01
_MOTION_SILENT_AFTER = 1.5
_PAUSED_AFTER = 1.0


class PolicyNode(ManagedNode):
    """Feeds the sensors to an `Observer`, and has a worker thread compute each capture's chunk."""

    adjustable = POLICY_SETTINGS

    def __init__(self) -> None:
        super().__init__(names.POLICY_NODE, PolicyNodeOptions)
        self._goals = GoalServer(self, self._on_goal)
        self._instructions = InstructionLog()
        self._given = 0
        """The system time at which the instruction in force was first sent."""
        self._motion: MotionReport | None = None
        self._motion_heard = self._retry_at = 0.0
        self._engine_problem = ""

    def configure(self, stack: ExitStack) -> None:
        options = from_values(PolicyNodeOptions, self.parameter_values())
        options.check_demonstration()
        profile = load_profile(options.robot)
        self._profile_fingerprint = fingerprint_of(profile)
        recorder = start_recorder(self, options, profile, stack)
        stack.enter_context(logging_to(RosLogHandler(self)))
        self._settings = LiveSettings(self, options, profile, stack)
        self._worker = self._settings.worker
        self._binding = self._settings.binding
        if not self._binding.embodiment.hardware_allowed:
            self.get_logger().warning(
                "this checkpoint is for tests or the demo: it moves no hardware"
            )
        if self._binding.remark:
            self.get_logger().warning(self._binding.remark)
        self._kinematics = Kinematics(self, self._binding, stack)
        self._chunks = self.publisher(ActionChunk, names.ACTION_CHUNK, stack)
        self._status = StatusReporter(self, stack)
        self._telemetry = Telemetry(self, self._binding, recorder, stack)
        self.every(_TICK, self._tick, stack)

    def adjust(self, values: Mapping[str, Any]) -> None:
        if self.active and self._observer.instruction:
            raise DreamZeroError("an episode is running; end it with an empty instruction first")
        self._settings.change(from_values(PolicyNodeOptions, values))
        if self.active:
            self._observer.reset()
        self._announce()
        self._settings.update(self._announce)

    def fingerprints(self) -> dict[str, str]:
        engine = self._settings.engine
        # With less free memory, the same parameters may quantize the same weights.
        return {
            PROFILE: self._profile_fingerprint,
            WEIGHTS: engine.fingerprint,
            "model's plan": engine.plan.name,
        }

    def problems(self) -> list[Reason]:
        blocking = self._observer.problems(self.now(), self._own_problems()) if self.active else []
        return blocking + self._lesser_problems()

    def activate(self, stack: ExitStack) -> None:
        profile = self._binding.profile
        self._observer = Observer(self._binding, self.diagnostics.warn, live=True)
        self._observer.has_model = not self._settings.options.demonstrate
        self._others: list[PolledSubscription] = [
            TimedSubscription(self, String, names.STOPPED, self._on_stopped, 10, latched=True),
            TimedSubscription(self, String, INSTRUCTION, self._on_instruction, 10, latched=True),
            *(
                PolledSubscription(self, JointState, topic, partial(self._add, topic), 500)
                for topic in profile.joint_state_topics
            ),
        ]
        self.every(_SENSOR_TICK, self._poll_sensors, stack)
        self._cameras = [
            PolledSubscription(self, kind, topic + suffix, partial(self._add, topic + suffix), 10)
            for topic in set(profile.camera_topics.values())
            for kind, suffix in ((Image, ""), (CompressedImage, "/compressed"))
        ]
        for subscription in (*self._others, *self._cameras):
            stack.callback(subscription.close)
        self.subscribe(MotionStatus, names.MOTION_STATUS, self._on_motion, stack)
        self.subscribe(ChunkReceipt, names.CHUNK_RECEIPT, self._on_receipt, stack)
        self.serve(names.RESET, self._reset, stack)
        self._pauses = PauseDetector(round(_PAUSED_AFTER / _TICK))
        self._status.allow_for_discovery()
        self._goals.enable()
        stack.callback(self._go_idle)
        self.get_logger().info("active")

    def _go_idle(self) -> None:
        self._motion = None
        self._goals.disable()
        self._observer.reset()
        self._observer.inputs.clear()
        self._tick()

    def _reset(self) -> str:
        self._observer.reset()
        self._announce()
        return "a new episode has started"

    def _on_stopped(self, message: String, sent: int) -> None:
        self._instructions.add_stop(sent)
        if self._observer.instruction and self._given <= sent:
            self._goals.abort(f"the motion node is disarmed: {message.data}")
            self._instruct("")

    def _on_goal(self, text: str) -> None:
        self._given = time.time_ns()
        self._instruct(text)

    def _on_instruction(self, message: String, sent: int) -> None:
        self._instructions.add(message.data, sent)
        if self._instructions.ended:
            self.diagnostics.warn(
                f"{message.data!r} was first published before the last stop, which ended it; "
                "publish it anew, once, from a computer whose clock is synchronized"
            )
            return
        self._given = self._instructions.given
        if message.data != self._observer.instruction:
            self._goals.abort("the instruction topic replaced it")
        self._instruct(message.data)

    def _instruct(self, text: str) -> None:
        before = self._observer.instruction
        try:
            self._observer.instruct(text, self.now())
        except InputError as error:
            self._status.complain(f"{INSTRUCTION}: {error}")
        if self._observer.instruction != before:
            self._engine_problem = ""  # A new task gets a try of its own.
            self.get_logger().info(f"instruction: {self._observer.instruction!r}")
        self._announce()
        self._observe()

    def _add(self, topic: str, message: Any) -> None:
        self._observer.add(topic, message, self.now())

    def _poll_sensors(self) -> None:
        for subscription in self._others:
            subscription.poll()
        # Huge images may come faster than they can be taken, and the heartbeat must go on.
        for subscription in self._cameras:
            subscription.poll(_SENSOR_TICK)
        self._observe()
        self._telemetry.on_sensors(self._observer)

    def _on_motion(self, message: MotionStatus) -> None:
        self._motion = messages.motion_from(message)
        self._motion_heard = time.monotonic()
        self._observer.follow(self._motion)
        self._goals.follow(self._motion, self._observer.instruction_id)
        self._announce()
        self._observe()
        self._look_ahead()
        self._telemetry.record(recording.MOTION_STATUS, message)

    def _on_receipt(self, message: ChunkReceipt) -> None:
        self._observer.forecast.head_start = self._settings.head_start
        self._observer.expect(messages.receipt_from(message))
        self._status.add_latency(message.latency, requested=True)
        self._telemetry.record(recording.CHUNK_RECEIPT, message)

    def _observe(self) -> None:
        """Start the next chunk, if one is due and the worker is free."""
        free = self._worker.idle and not self._settings.problem
        ready = self.active and free and time.monotonic() >= self._retry_at
        now = self.now() if ready else 0  # Simulated time is 0 until /clock is heard.
        if now and (capture := self._observer.poll(now)):
            self._announce()
            finished = partial(self._finished, capture, time.monotonic())
            self._worker.start(partial(self._infer, capture, self._observer), finished)
        self._telemetry.give_way(bool(self._observer.request or self._observer.pending))

    def _infer(self, capture: Capture, observer: Observer) -> tuple[Observation, Chunk | None]:
        """Decode a capture and compute its chunk, in the worker's thread."""
        observation = capture.observation(self._settings.decoder)
        chunk = self._settings.engine.infer(
            observation, capture.restart, lambda: observer.pending is capture
        )
        return observation, chunk

    def _finished(self, capture: Capture, started: float, future: Future[Any]) -> None:
        """Take the worker's result, and give it the next thing to do."""
        if isinstance(error := future.exception(), Exception):
            self._observer.fail(capture, error)
            if isinstance(error, FrameError):
                self._status.complain(str(error))
            else:
                self._engine_problem = f"inference failed: {error or type(error).__name__}"
                self._retry_at = time.monotonic() + RETRY_AFTER
        else:
            observation, chunk = future.result()
            if chunk and self._observer.complete(capture):
                self._publish(capture, observation, chunk, started)
            elif (waited := time.monotonic() - started) > self._binding.profile.timeouts.chunk / 2:
                # The motion node gives up first, and cannot know what was waited for.
                source = self._settings.options.server or "the model"
                self.diagnostics.warn(
                    f"{source} did not answer in {waited:.1f} s; the chunk is dropped"
                )
        self._announce()
        self._observe()
        self._look_ahead()

    def _publish(
        self, capture: Capture, observation: Observation, chunk: Chunk, started: float
    ) -> None:
        now = self.now()
        waited = (now - capture.requested) / SECOND
        seconds = waited if capture.requested else time.monotonic() - started
        joint_chunk = capture.answer(chunk, seconds)
        message = messages.chunk_message(joint_chunk)
        self._chunks.publish(message)
        self._engine_problem = ""
        engine = self._settings.engine
        image_age = (now - capture.image_stamp) / SECOND
        self._status.image_ages.append(image_age)
        if not capture.requested:  # Or else the motion node's receipt will tell.
            self._status.add_latency(seconds, requested=False)
        self._goals.count_chunk()
        options = self._settings.options
        self._telemetry.on_chunk(capture, observation, joint_chunk, message, options, engine)
        self._telemetry.on_info(capture, image_age, chunk.surprise, engine)
        self._telemetry.on_images(capture, chunk.canvas, engine)
        if joint_chunk.shortfall:
            self._status.tell_limit(joint_chunk.shortfall)
        if outside := joint_chunk.outside_training:
            self.diagnostics.warn(f"outside the training range: {', '.join(outside)}")

    def _look_ahead(self) -> None:
        """Use a pause for the frames that the next capture is likely to need."""
        observer = self._observer
        if self.active and self._worker.idle and (frames := observer.look_ahead()) is not None:
            finished = partial(self._looked_ahead, frames, self.now())
            self._worker.start(partial(self._prepare, frames, observer), finished)

    def _prepare(self, frames: Frames, observer: Observer) -> None:
        """Decode the expected frames and hand them to the engine, in the worker's thread."""
        videos = None
        with suppress(FrameError):  # If that frame is really used, its capture reports it.
            videos = self._settings.decoder.videos(frames) if frames else None
        self._settings.engine.prepare(videos, observer.may_look_ahead)

    def _looked_ahead(self, frames: Frames, started: int, future: Future[None]) -> None:
        if error := future.exception():  # The chunk does that work itself, and can fail properly.
            self._status.complain(f"preparing the next chunk failed: {error!r}")
        elif frames:
            self._observer.forecast.note_look_ahead((self.now() - started) / SECOND)
        self._observe()
        self._look_ahead()

    def _report(self) -> PolicyReport:
        if not self.active:
            return PolicyReport(0, 0, "", "it is not active")
        return self._observer.report(self.now(), self._own_problems())

    def _own_problems(self) -> list[Reason]:
        """What keeps this node from computing chunks, whatever its inputs."""
        problems = []
        if self.lease.problem:
            problems.append(Reason("lease", self.lease.problem))
        problems += filter(None, [self._settings.problem, self._kinematics.problem])
        if not (now := self.now()) or self._pauses.paused(now):
            text = PAUSED_SIMULATOR if self.count_publishers("/clock") else NO_CLOCK
            problems.append(Reason("clock", text))
        if self._engine_problem and self._observer.instruction:
            problems.append(Reason("inference", self._engine_problem))
        return problems

    def _lesser_problems(self) -> list[Reason]:
        """What is wrong, although chunks are still computed."""
        problems = []
        if self._binding.problem:
            problems.append(Reason("profile", self._binding.problem))
        if self._telemetry.problem:
            problems.append(Reason("recording_ended", self._telemetry.problem))
        return problems

    def _announce(self, always: bool = False) -> None:
        """Publish the status if it has changed, or `always` as a heartbeat."""
        if news := self._status.announce(self._report(), always):
            self._telemetry.record(recording.POLICY_STATUS, news)

    def _motion_is_silent(self) -> bool:
        silent_for = time.monotonic() - self._motion_heard
        return self._motion is not None and silent_for > _MOTION_SILENT_AFTER

    def _tick(self) -> None:
        self._settings.update(self._announce)
        self._kinematics.update()
        if self.active:
            self._observer.binding = self._kinematics.binding
        self._announce(always=True)
        if not self.active:
            self.diagnostics.update(WARN, "inactive")
            return
        observer = self._observer
        self._pauses.tick(self.now())
        for subscription in self._others:
            subscription.refresh()
        for subscription in self._cameras:
            subscription.refresh(observer.inputs.wants(subscription.topic, self.now()))
        observer.check_cameras(self.now())
        silence = ""
        if self._motion_is_silent():
            instruction = observer.instruction
            observer.follow(None)
            if observer.instruction != instruction:  # A dead node tells of no stop.
                self._instructions.add_stop(time.time_ns())
            silence = "the motion node is dead or silent, so nothing is executed"
        self._observe()
        self._look_ahead()
        blocking = observer.problems(self.now(), self._own_problems())
        self._status.tell(blocking + self._lesser_problems())
        problem = "; ".join(map(str, blocking))
        motion = None if silence else self._motion
        self._goals.update(problem or observer.activity(), silence or self._engine_problem, motion)
        warning = silence or self._telemetry.problem or self._binding.problem
        self._status.expect_instruction(not blocking and not observer.instruction_id)
        self._status.diagnose(observer, problem, warning, self._settings.engine.plan)
        self._telemetry.take_commands()
        self._telemetry.draw(observer, self._status_text(silence or problem))

    def _status_text(self, problem: str) -> StatusText:
        """The instruction, what the robot does or why it does not, and how fast the model is."""
        observer = self._observer
        motion = self._motion
        if motion and motion.state is MotionState.FAULT:
            problem = f"fault: {motion.reason}"
        if motion and motion.state.armed:
            facts = ["armed", motion.reason]
        else:
            facts = ["disarmed" if motion else "no motion node", observer.activity()]
        if latencies := self._status.latencies:
            facts.append(f"latency {latencies[-1]:.2f} s")
        if not (plan := self._settings.engine.plan).exact:
            facts.append(f"plan: {plan.name}")
        lines = [observer.instruction or "no instruction", problem or " | ".join(facts)]
        return StatusText(lines, alarming=bool(problem))
