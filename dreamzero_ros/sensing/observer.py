"""Episodes, instructions, and when to observe. The live node and replay both run this."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.clocks import TimeJump
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION, MAX_INSTRUCTION_LENGTH
from dreamzero_ros.schema.reports import MotionReport, PolicyReport, Receipt
from dreamzero_ros.schema.time import nanoseconds, stamp_of
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.decoding import FrameError, Frames
from dreamzero_ros.sensing.forecast import Forecast
from dreamzero_ros.sensing.health import CameraHealth
from dreamzero_ros.sensing.inputs import Frame, Inputs
from dreamzero_ros.sensing.progress import Progress

_MAX_NOTICES = 256
"""After so many different notices no more are given, which bounds the memory that they take."""


class Observer:
    """Decides when the model is called, and chooses the messages for each call.

    With an armed motion node, a capture is due when that node asks for a chunk. Without one, a
    capture is due once in each chunk's duration. Only one is pending at a time.
    """

    def __init__(self, binding: Binding, notify: Callable[[str], None], live: bool = False) -> None:
        """`notify` gets remarks for the user. Each remark about an input comes only once."""
        self.binding = binding
        """It may be replaced by one that is `described`. Poses are not observed without that."""
        self._profile = binding.profile
        self.has_model = True
        """Without one, as in a demonstration, no capture is ever due."""
        self._notify = notify
        self._period = nanoseconds(binding.embodiment.horizon / self._profile.control_rate)
        self._told: set[str] = set()
        self.inputs = Inputs(self._profile, self._notify_once, live)
        self._health = CameraHealth(self._profile)
        self.instruction = ""
        self.instruction_id = 0
        self._instructed_at = 0
        self._motion: MotionReport | None = None
        """The motion node's last report, while that node is armed."""
        self._now = 0
        self._not_before = 0
        """The earliest moment that may be captured when no motion node asks."""
        self._served = 0
        """The motion node's `wanted_since` that the last capture answered."""
        self._last_moment: int | None = None
        """The time of the last capture's newest frame, or None if the next one restarts."""
        self._planned: list[int] = []
        """The times of the next observation's frames, if it comes on time."""
        self.forecast = Forecast(self._profile.control_rate, binding.embodiment.horizon)
        self._looked_ahead: list[int] | None = None
        """The stamps of the frames that `look_ahead` last gave, or None if it has not since."""
        self.pending: Capture | None = None
        """The capture whose chunk is being computed and is still wanted."""
        self.reset()

    def reset(self) -> None:
        """Begin a new episode. A chunk that is being computed is no longer wanted."""
        self._start: Mapping[str, float] | None = None
        self._new_episode()

    def _new_episode(self) -> None:
        """The task goes on, so its poses still count from the same start."""
        self.episode_id = 1 + secrets.randbelow(2**63 - 1)
        self._sequence = 0
        self._progress = Progress()
        self._interrupted = False
        self._forget_calls()

    def instruct(self, text: str, now: int) -> None:
        """Set the instruction.

        Empty text stops the task. So does text that is too long, which raises `InputError`.
        """
        too_long = len(text) > MAX_INSTRUCTION_LENGTH
        text = "" if too_long or text.isspace() else text
        if text != self.instruction:
            self._advance(now)
            if text and self.instruction:
                self._forget_calls()
            else:
                self.reset()
            self.instruction = text
            self._instructed_at = now
            self.instruction_id = (self.instruction_id + 1) % 2**32
        if too_long:
            raise InputError(f"an instruction may have {MAX_INSTRUCTION_LENGTH} characters at most")

    def follow(self, report: MotionReport | None) -> None:
        """Take a motion node's report, or None when it has fallen silent.

        A stop, a fault or that silence ends the instruction, unless it was given since.
        """
        armed = report if report and report.state.armed else None
        given_since = report is not None and report.stamp < self._instructed_at
        if self._motion and not armed and not given_since:
            self.instruct("", self._now)
        if (armed is None) != (self._motion is None):
            self.reset()
        self._motion = armed
        if armed:
            self._progress.add(armed.stamp, armed.progress)
        if self.is_taken_over:  # The KV cache knows only motion that the model planned.
            self._forget_calls()

    def expect(self, receipt: Receipt) -> None:
        """Take the motion node's receipt for a chunk, which says when it will want the next."""
        newest = (receipt.episode_id, receipt.sequence + 1) == (self.episode_id, self._sequence)
        if newest and self._motion and not self.pending:
            self.forecast.expect_request(receipt.next_request, self._motion)

    @property
    def is_taken_over(self) -> bool:
        return self._motion is not None and self._motion.is_taken_over

    @property
    def request(self) -> int:
        """When the motion node asked for a chunk that has not been captured yet, or 0."""
        motion = self._motion
        if motion is None or motion.wanted_since == self._served:
            return 0
        ours = (motion.episode_id, motion.instruction_id) == (self.episode_id, self.instruction_id)
        return motion.wanted_since if ours else 0

    def add(self, topic: str, message: Any, now: int) -> None:
        """Take an Image, CompressedImage or JointState, under the profile's name for its topic."""
        # Simulated time is 0 until the first /clock, which may come after the first messages.
        now = now or stamp_of(message.header.stamp)
        self._advance(now)
        try:
            self._store(topic, message, now)
        except TimeJump as jump:
            self._start_over(str(jump))
            self._store(topic, message, now)

    def poll(self, now: int) -> Capture | None:
        """Return the next capture, if one is due. End it with `complete` or `fail`."""
        self._advance(now)
        if self.pending or not self.instruction or not self.inputs.are_fresh(now):
            return None
        if not self.has_model:
            return None
        if self._profile.pose_arms and not self.binding.pose_arms:
            return None
        if self._interrupted:  # The model cannot be told about a gap, so it starts afresh.
            not_before = max(self._not_before, self.inputs.last_common())
            self._new_episode()
            self._not_before = not_before
        if self._motion and not self.request:
            return None
        early = self._head_start_times()
        moment = self._asked_moment(early) if self._motion else self._clock_moment()
        if moment is None:
            return None
        last = self._last_moment
        times = [moment] if last is None else early or self._progress.frame_times(last, moment)
        positions = self.inputs.joints.at(moment)
        if self._start is None and any(arm.pose_origin == "start" for arm in self._profile.arms):
            self._start = positions
        self.pending = Capture(
            binding=self.binding,
            moment=moment,
            stamp=self.inputs.state_stamp(moment),
            episode_id=self.episode_id,
            sequence=self._sequence,
            instruction_id=self.instruction_id,
            instruction=self.instruction,
            restart=last is None,
            positions=positions,
            start=self._start,
            frames=self._frames(times),
            requested=self.request,
        )
        self._last_moment = times[-1]
        self._served = self.request
        self.forecast.note_capture(self._progress.at(moment))
        self._forget_forecast()
        self._planned = Progress().frame_times(moment, moment + self._period)
        return self.pending

    def upcoming(self) -> Frames:
        """The frames that the next capture is expected to begin with, as far as they have come."""
        if self._last_moment is None or not self.inputs.are_fresh(self._now):
            return {}
        expected = self._planned[: FRAMES_PER_OBSERVATION - 1]
        if self._motion:
            expected = self._planned = self.forecast.frame_times(self._progress, self._last_moment)
            if self.forecast.is_too_late_to_guess(self._motion):
                return {}
        times = list(takewhile(self.inputs.have_reached, expected))
        return self._frames(times) if times else {}

    def look_ahead(self) -> Frames | None:
        """The `upcoming` frames if the engine should now be given them, or else None.

        After each chunk there are none at first, for the work that depends on no guess.
        """
        if self.pending or self._last_moment is None or self.request:
            return None
        if self._looked_ahead is None:
            self._looked_ahead = []
            return {}
        frames = self.upcoming()
        stamps = [frame.stamp for part in frames.values() for frame in part]
        if not frames or stamps == self._looked_ahead:
            return None
        self._looked_ahead = stamps
        return frames

    def may_look_ahead(self) -> bool:
        """Whether a look-ahead that has begun delays no chunk by going on. Any thread may ask."""
        all_frames = FRAMES_PER_OBSERVATION * len(self._profile.camera_topics)
        return not self.request or len(self._looked_ahead or ()) == all_frames

    def newest_frames(self) -> dict[str, Frame]:
        """The newest frame of each view whose camera has delivered one."""
        return {
            view: frames[-1]._replace(orientation=self._profile.orientation(view))
            for view, topic in self._profile.camera_topics.items()
            if (frames := self.inputs.cameras[topic].values)
        }

    def complete(self, capture: Capture) -> bool:
        """End a capture whose chunk has been computed. Return whether the chunk is still wanted."""
        for notice in capture.notices:
            self._notify_once(notice)
        if capture is not self.pending:
            return False
        self.pending = None
        self._sequence += 1
        self._not_before = self.inputs.last_common()
        return True

    def fail(self, capture: Capture, error: Exception) -> None:
        """End a capture that gave no chunk, and with it the episode. A corrupt frame is dropped."""
        if capture is self.pending:
            self._new_episode()
            self._not_before = max(self.inputs.last_common(), capture.moment + 1)
        if isinstance(error, FrameError):
            camera = self.inputs.camera(error.frame.topic)
            camera.retract(error.frame.stamp, str(error.__cause__))

    def check_cameras(self, now: int, wait: bool = False) -> None:
        """Look for a frozen or black camera, which `report` then names. Call it often."""
        if not self._profile.driven_arms or not self.inputs.joints.latest(now):
            return
        for topic, camera in self.inputs.cameras.items():
            if camera.values:
                frame = camera.values[-1]
                positions = self.inputs.joints.at(frame.stamp)
                self._health.add(topic, frame.message, positions, now, wait)

    def problems(self, now: int, others: Sequence[Reason] = ()) -> list[Reason]:
        """Why no chunk can be computed. The first of `others` is named in place of stale inputs."""
        if self._motion:  # New settings delay arming, but are no fault of a robot that holds still.
            others = [other for other in others if other.code != "applying_settings"]
        problems = list(others[:1])
        if not problems and (causes := self.inputs.problems(now)):
            stale = (stream.name for stream in self.inputs.streams if not stream.is_fresh(now))
            problems.append(Reason("stale_input", "; ".join(causes), *stale))
        for topic, problem in self._health.problems.items():
            problems.append(Reason("camera", f"{topic}: {problem}", topic))
        return problems

    def report(self, now: int, others: Sequence[Reason] = ()) -> PolicyReport:
        """The policy's status. The motion node neither arms nor moves while it has a problem."""
        # With a profile that the actions do not fit, chunks can still be previewed.
        texts = [self.binding.problem, *map(str, self.problems(now, others))]
        problem = "; ".join(filter(None, texts))
        return PolicyReport(self.episode_id, self.instruction_id, self.instruction, problem)

    def activity(self) -> str:
        """Say what the policy is doing or waiting for, given that its inputs are fresh."""
        if not self.instruction:
            return "waiting for an instruction"
        if self.pending:
            return "computing a chunk"
        if self.is_taken_over or not self.has_model:
            return "waiting for the operator"
        return "waiting for the arm" if self._motion else "waiting until the next chunk is due"

    def _frames(self, times: list[int]) -> Frames:
        return {
            view: self.inputs.frames(topic, times, self._profile.orientation(view))
            for view, topic in self._profile.camera_topics.items()
        }

    def _forget_calls(self) -> None:
        """Drop the pending capture, and make the next one restart the model."""
        self.pending = None
        self._last_moment = None
        self._planned = []
        self._served = 0
        self._forget_forecast()
        # Inputs on a slow clock of their own would take long to reach ours.
        reached = self.inputs.last_common() or self._now
        self._not_before = min(self._now, reached + self.inputs.timeout)

    def _forget_forecast(self) -> None:
        self.forecast.forget()
        self._looked_ahead = None

    def _advance(self, now: int) -> None:
        """Move to the time `now`, and notice a clock that jumps back or a gap in the inputs."""
        if now and now < self._now - self.inputs.timeout // 2:
            self._now = now
            self._start_over("the clock jumped back")
        self._now = now or self._now
        if self._last_moment is not None and not self.inputs.are_fresh(self._now):
            self._interrupted = True

    def _start_over(self, why: str) -> None:
        self._notify(f"{why}, so a new episode starts")
        self.inputs.clear()
        self.reset()
        self._not_before = 0

    def _store(self, topic: str, message: Any, now: int) -> None:
        if hasattr(message, "position"):
            self.inputs.joints.add(topic, message, now)
            return
        self.inputs.add_image(topic, message, now, self._planned)
        camera = self.inputs.camera(topic)
        if self._last_moment is not None:
            camera.forget(self._last_moment)
        elif camera.stamps:
            camera.forget(camera.stamps[-1] - self.inputs.timeout)

    def _clock_moment(self) -> int | None:
        """The moment to capture without a motion node, or None until the inputs reach it."""
        due = self._planned[-1] if self._planned else self.inputs.first_common()
        moment = max(due, self._not_before, self.inputs.last_common() - self.inputs.timeout)
        return moment if self.inputs.have_reached(moment) else None

    def _head_start_times(self) -> list[int]:
        """The times of frames that were settled ahead of the request, if they are still fit."""
        if self._last_moment is None or not self.forecast.head_start:
            return []
        times = self.forecast.frame_times(self._progress, self._last_moment)
        # The arm may have been held up on its last rows, by a limit or by a gripper.
        recent = self.request - times[-1] <= min(self._period, self.inputs.timeout)
        return times if len(times) == FRAMES_PER_OBSERVATION and recent else []

    def _asked_moment(self, early: list[int]) -> int | None:
        """The moment to capture for the motion node, or None until the inputs are newer.

        With `early` frames, only the joints have to be newer than the request.
        """
        reached = self.inputs.last_common()
        if early:
            joints = self.inputs.joints.latest(self._now)
            reached = joints[0] if joints and self.inputs.have_reached(early[-1]) else 0
        moment = self.inputs.state_stamp(reached)
        return moment if min(moment, reached) >= self.request else None

    def _notify_once(self, notice: str) -> None:
        if notice not in self._told and len(self._told) < _MAX_NOTICES:
            self._told.add(notice)
            self._notify(notice)
