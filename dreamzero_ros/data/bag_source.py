"""A bag as a source: its messages go through the live node's sensing code."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.commands import JointHistory
from dreamzero_ros.data.playback import Playback
from dreamzero_ros.data.recording import RecordedSettings
from dreamzero_ros.data.source import Calls, Notify
from dreamzero_ros.data.survey import Survey
from dreamzero_ros.data.truth import Truth
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.reports import MotionState
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing.decoding import FrameError
from dreamzero_ros.sensing.observer import Observer
from dreamzero_ros.sensing.topics import IMAGES, INSTRUCTION, input_topics


class BagSource:
    """A bag of a robot's drivers, or one of our recordings. The model takes no time in it."""

    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self.name = str(bag.path)
        self.seconds = (bag.span[1] - bag.span[0]) / SECOND

    @cached_property
    def settings(self) -> RecordedSettings | None:
        return recording.read_settings(self._bag)

    @cached_property
    def sampling_varies(self) -> bool:
        return self.settings is not None and recording.sampling_varies(self._bag, self.settings)

    def calls(self, binding: Binding, instruction: str | None, notify: Notify) -> Calls:
        try:
            if self.settings:
                yield from self._recorded(binding, instruction)
            else:
                yield from self._sensed(binding, instruction, notify)
        except InputError as error:
            losses = "".join(f". {warning}" for warning in self._bag.warnings[:3])
            raise InputError(f"{error}{losses}") from error
        for warning in self._bag.warnings:
            notify(warning)

    def truth(self, binding: Binding, commands: Sequence[str], notify: Notify) -> Truth:
        profile = binding.profile
        if self.settings:  # Its joints were stamped by the policy node itself.
            changes = {"joint_state_topics": (recording.JOINTS,), "stamps": "header"}
            profile = profile.model_copy(update=changes)
        playback = Playback(self._bag, profile)
        history = JointHistory(playback, profile, profile.joint_state_topics, commands, notify)
        truth = Truth(
            origin=playback.span[0],
            series=history.measured | history.commanded,
            commanded=set(history.commanded),
            longest_gap=profile.timeouts.sensing,
        )
        return self._with_progress(truth) if self.settings else truth

    def urdf(self, profile: Profile) -> str:
        bag = self._bag
        return bag.first_text(profile.description_topic) or bag.first_text("robot_description")

    def inputs(self, profile: Profile) -> dict[str, dict[str, float | None]]:
        survey = Survey.of(self._bag, profile)
        return {
            name: {"rate": t.rate, "longest_gap": t.longest_gap(survey.end), "delay": t.delay}
            for name, t in (survey.cameras | survey.joints).items()
        }

    def _with_progress(self, truth: Truth) -> Truth:
        """Add when the arm reached each row, from a recording's reports of the motion node."""
        armed = set[int]()
        reached = defaultdict[tuple[int, int], list[tuple[float, float]]](list)
        statuses = self._bag.messages({recording.MOTION_STATUS: "dreamzero_ros/msg/MotionStatus"})
        for _, status, _ in statuses:
            if status.state in (MotionState.HOLDING, MotionState.MOVING):
                armed.add(status.episode_id)
            if status.state == MotionState.MOVING:
                rows = reached[status.episode_id, status.sequence]
                if not rows or status.row > rows[-1][0]:
                    rows.append((status.row, truth.seconds(stamp_of(status.header.stamp))))
        return replace(truth, armed_episodes=armed, reached=reached)

    def _recorded(self, binding: Binding, instruction: str | None) -> Calls:
        """The captures that one of our recordings holds."""
        assert self.settings
        own = self.settings.profile
        for view in own.cameras.keys() & binding.profile.cameras.keys():
            if own.orientation(view) != binding.profile.orientation(view):
                raise InputError(
                    f"{self.name} holds the images of {view} as the model saw them, so another "
                    "rotate or mirror cannot take effect; use its own robot profile"
                )
        capture = None
        for capture in recording.read_captures(self._bag, binding):
            asked = capture if instruction is None else replace(capture, instruction=instruction)
            yield asked, asked.observation()
        if capture is None:
            raise InputError(f"{self.name} holds no call of the model; record with an instruction")

    def _sensed(self, binding: Binding, instruction: str | None, notify: Notify) -> Calls:
        """The captures that the policy node would have made of a bag's messages."""
        bag = self._bag
        observer = Observer(binding, notify)
        topics = input_topics(binding.profile, bag.kind)
        playback = Playback(bag, binding.profile)
        if playback.speed != 1:
            notify(f"the robot's clock ran at {playback.speed:.2g} × real time, and is followed")
        start, end = playback.span
        if instruction is not None:
            del topics[INSTRUCTION]
            observer.instruct(instruction, start)
        elif not bag.has(INSTRUCTION):
            raise InputError(
                f"{self.name} has no {INSTRUCTION} topic; give --instruction, or --namespace"
            )
        count = 0
        trouble = ""
        reported: set[str] = set()
        for topic, message, now in playback.messages(topics):
            seconds = (now - start) / SECOND
            if count:
                troubles = {*observer.inputs.problems(now), *observer.inputs.refusals(now)}
                for text in troubles - reported:
                    notify(f"at {seconds:.1f} s, {text}")
                reported = troubles
            if topic == INSTRUCTION:
                observer.instruct(message.data, now)
            else:
                observer.add(topic, message, now)
            if topics[topic] in IMAGES:
                observer.check_cameras(now, wait=True)
                for problem in observer.camera_problems:  # The node would stop the arm here.
                    raise InputError(f"{self.name}, at {seconds:.1f} s, {problem}")
            if (capture := observer.poll(now)) is None:
                continue
            try:
                observation = capture.observation()
            except FrameError as error:
                observer.fail(capture, error)
                notify(trouble := f"at {seconds:.1f} s, {error}")
                continue
            observer.complete(capture)
            count += 1
            yield capture, observation
        if not count:
            cause = observer.report(end).problem or trouble or observer.activity()
            raise InputError(
                f"{self.name} gave no observation: {cause}. Its topics: {listing(bag.topics, 20)}"
            )
