"""Asking a robot's controllers about themselves. Nothing here sends a command."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from dreamzero_ros.bringup import discovery
from dreamzero_ros.bringup.discovery import Output
from dreamzero_ros.bringup.findings import Finding, place_of
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.motion.controller.state import anonymity_problem
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.messages import controller_state_from
from dreamzero_ros.nodes.common.subscriptions import AdaptiveQosSubscription
from dreamzero_ros.nodes.drivers.arm import NO_CONTROL_MSGS, ArmOutput, ControllerStateMessage
from dreamzero_ros.nodes.drivers.grippers import open_gripper
from dreamzero_ros.nodes.drivers.inquiries import ControllerActivity, RemoteParameters
from dreamzero_ros.robot.profile import Arm, Gripper, Profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.sensing import topics

_FEEDBACK = "/_action/feedback"
_COMMAND_TOPICS: dict[str, tuple[str, Output]] = {
    topics.JOINT_TRAJECTORY: (discovery.TRAJECTORY_SUFFIX, "trajectory"),
    topics.NUMBERS: ("/commands", "positions"),
    "control_msgs/action/GripperCommand_FeedbackMessage": (_FEEDBACK, "gripper_action"),
    "control_msgs/action/ParallelGripperCommand_FeedbackMessage": (
        _FEEDBACK,
        "parallel_gripper_action",
    ),
}
"""For each type of topic by which a controller is known, its suffix and the profile's output."""


class ControllerSearch:
    """Finds whatever takes commands in a survey's namespace, and asks what it makes of them."""

    def __init__(self, node: ManagedNode, survey: Survey, stack: ExitStack) -> None:
        self._node = node
        self._survey = survey
        self._stack = stack
        self._asked: dict[tuple[str, Output], tuple[RemoteParameters, ControllerActivity]] = {}

    def refresh(self) -> None:
        node = self._node
        for topic, (kind, *_) in node.get_topic_names_and_types():
            if kind not in _COMMAND_TOPICS:
                continue
            suffix, output = _COMMAND_TOPICS[kind]
            absolute = topic.removesuffix(suffix)
            name = self._survey.relative(absolute)
            count = node.count_publishers if suffix == _FEEDBACK else node.count_subscribers
            if (
                topic.endswith(suffix)
                and name
                and (name, output) not in self._asked
                and count(topic)
            ):
                owner = absolute.rpartition("/")[0] if suffix == _FEEDBACK else absolute
                values = RemoteParameters(node, owner, discovery.CONTROLLER_PARAMETERS, self._stack)
                self._asked[name, output] = values, ControllerActivity(node, owner, self._stack)

    def all_answered(self) -> bool:
        return all(parameters.values() is not None for parameters, _ in self._asked.values())

    def controllers(self) -> list[discovery.Controller]:
        found = (
            discovery.position_controller(name, output, asked.values() or {}, state.listed())
            for (name, output), (asked, state) in self._asked.items()
        )
        return list(filter(None, found))


class OutputCheck:
    """Judges a profile's controllers and grippers with the motion node's own outputs."""

    def __init__(self, node: ManagedNode, profile: Profile, stack: ExitStack) -> None:
        self._profile = profile
        self._unchecked: list[Finding] = []
        self._states: dict[str, AdaptiveQosSubscription] = {}
        self._reporting: dict[str, Reason | None] = {}
        """The controllers whose state was heard, each with what is wrong with it."""
        self._arms = [ArmOutput(node, profile, arm, False, stack) for arm in profile.driven_arms]
        for arm in self._arms:
            if arm.reports_state:
                on_state = partial(self._on_state, arm.name)
                self._states[arm.name] = AdaptiveQosSubscription(
                    node, ControllerStateMessage, arm.state_topic, on_state, 1
                )
                stack.callback(self._states[arm.name].close)
            elif not arm.streamed:
                text = f"for a real one, {NO_CONTROL_MSGS}"
                self._unchecked.append(Finding("note", arm.name, text))
        self._grippers = []
        for gripper in profile.driven_grippers:
            try:  # No goal is sent, so there is no result to take.
                self._grippers.append(open_gripper(node, gripper, lambda _: None, stack))
            except DreamZeroError as error:
                self._unchecked.append(self._finding(gripper, "name", error))

    def refresh(self) -> None:
        # One state is enough, and a thousand a second would crowd the cameras out.
        for name, states in self._states.items():
            states.refresh(wanted=name not in self._reporting)
        for gripper in self._grippers:
            gripper.driver()  # This connects to it, so that it has answered in the end.

    def findings(self) -> list[Finding]:
        findings = list(self._unchecked)
        for arm in (output.driver() for output in self._arms):
            silence = arm.silence() if arm.must_report else None
            problem = arm.problem() or self._reporting.get(arm.name, silence)
            findings.append(self._finding(arm.arm, "controller_name", problem))
        for driver in (output.driver() for output in self._grippers):
            findings.append(self._finding(driver.gripper, "name", driver.problem()))
        return findings

    def _finding(self, part: Arm | Gripper, key: str, problem: object) -> Finding:
        """`key` is the one under which the profile names the part's output."""
        name = getattr(part, key)
        if not problem:
            return Finding("ok", name, "it listens")
        return Finding("fault", name, str(problem), place_of(self._profile, part, key))

    def _on_state(self, name: str, message: Any) -> None:
        anonymous = controller_state_from(message).trajectory_stamp is None
        self._reporting[name] = anonymity_problem(name) if anonymous else None
