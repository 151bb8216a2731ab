"""A whole profile's content, from a checkpoint and a survey."""

import numpy as np

from dreamzero_ros.bringup.init.arms import arm_section, controller_of, listed_order
from dreamzero_ros.bringup.init.cameras import cameras_section
from dreamzero_ros.bringup.init.document import CHECK, Commented, Section, todo, unsure
from dreamzero_ros.bringup.init.grippers import gripper_ends, gripper_output
from dreamzero_ros.bringup.init.joint_groups import joint_groups
from dreamzero_ros.bringup.init.questions import Ask, ask_for, prompt_template
from dreamzero_ros.bringup.init.state_keys import StateKey, assign_joints
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot.profile import FORMAT_VERSION
from dreamzero_ros.robot.profile.errors import TODO
from dreamzero_ros.robot.statistics import are_unlike, pair_actions
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import Embodiment, InputError, TrainingData
from dreamzero_ros.schema.errors import listing

_DROID = "oxe_droid"
_HEADER = (
    f"Written by `dreamzero init`. docs/profiles.md explains each key. Replace each {TODO}, look "
    f"at each {CHECK}, and then run `dreamzero doctor`."
)


class ProfileBuilder:
    """Makes each section of a profile. It asks what nothing else tells."""

    def __init__(
        self, embodiment: Embodiment, training: TrainingData, survey: Survey, ask: Ask
    ) -> None:
        if not survey.joints:
            raise InputError(
                "no joint positions were found; start the robot's driver, or check --namespace"
            )
        self._embodiment = embodiment
        self._training = training
        self._survey = survey
        self._ask = ask
        self._urdf_topic, self._description = _description_of(survey)
        groups = joint_groups(survey, self._description)
        self._keys = assign_joints(embodiment, training, survey, groups)
        self._paired = pair_actions(embodiment, training)

    def build(self, prompt: str | None) -> Section:
        """`prompt` is None if the embodiment's is known, and "" if it must be asked for."""
        rate = self._embodiment.rate
        content: Section = {
            "version": Commented(FORMAT_VERSION, _HEADER),
            "embodiment": self._embodiment.tag,
            "control_rate": int(rate) if rate == int(rate) else rate,
        }
        if prompt is not None:
            content["prompt"] = prompt or _asked_prompt(self._ask)
        content["cameras"] = cameras_section(self._survey, self._embodiment, self._ask)
        content |= self._topics()
        content |= self._arms()
        driven = "controller_name" in content["arms"][0]
        if grippers := self._grippers(driven):
            content["grippers"] = grippers
        return content | self._motion() if driven else content

    def _topics(self) -> Section:
        topics: list[str] = []
        for name in (name for key in self._keys for name in key.order):
            heard = self._survey.joint_topics[name]
            if heard.isdisjoint(topics):
                topics.append(min(sorted(heard), key=len))
        section: Section = {"joint_state_topics": tuple(topics)}
        if self._urdf_topic not in ("", "robot_description"):
            section["description_topic"] = self._urdf_topic
        return section

    def _arms(self) -> Section:
        """The arms, and the `order` of each key that is unsure or is not that of their lists."""
        arms = [(key, group) for key in self._keys for group in key.groups if not group.is_gripper]
        if not arms:
            raise InputError("the checkpoint's state has no arm, and a profile needs one")
        controllers = [controller_of(arm, self._survey) for _, arm in arms]
        executed = all(self._has_positions(key) for key, _ in arms)
        # Arms move together, so either all are driven, in one way, or none is.
        if not executed or len({each and each.output for each in controllers}) > 1:
            controllers = [None] * len(arms)
        sections = []
        listed: dict[str, list[str]] = {}
        for (key, arm), controller in zip(arms, controllers, strict=True):
            own = arm_section(key, arm, controller, self._description, self._ask)
            sections.append(self._model_keys(key) | own)
            listed.setdefault(key.name, []).extend(listed_order(key, arm, controller))
        order = {
            key.name: unsure(list(key.order), key.doubt)
            for key in self._keys
            if key.doubt or (key.name in listed and list(key.order) != listed[key.name])
        }
        if not order:
            return {"arms": sections}
        comment = "The order in which the model takes the joints of a key."
        return {"arms": sections, "order": Commented(order, comment)}

    def _grippers(self, driven: bool) -> list[Section]:
        grippers = [(key, group) for key in self._keys for group in key.groups if group.is_gripper]
        sections = []
        for key, gripper in grippers:
            (joint,) = gripper.joints
            ranges = self._training.state.get(key.name, np.tile([[0], [1]], len(key.order)))
            trained = None if self._embodiment.tag == _DROID else ranges[:, key.order.index(joint)]
            section = self._model_keys(key) | {"joint": joint}
            section |= gripper_ends(joint, trained, self._description, self._ask)
            if driven and self._has_positions(key):
                section |= gripper_output(gripper, self._survey, len(grippers))
            sections.append(section)
        return sections

    def _model_keys(self, key: StateKey) -> Section:
        section: Section = {"key": key.name}
        if not self._has_positions(key):
            doubt = (
                f"none of the actions ({listing(self._embodiment.action_keys)}) is a position of "
                "these joints, so they are published but not executed"
            )
            section["key"] = unsure(key.name, doubt)
        if action := self._paired.get(key.name):
            doubt = "its size and statistics suggest that it holds positions of the same joints"
            section["action_key"] = unsure(action, doubt)
        return section

    def _motion(self) -> Section:
        """What only a robot with an output has."""
        doubt = "`soft` is only for an arm that yields as DROID's does (docs/safety.md)"
        section: Section = {"controller": unsure("stiff", doubt)}
        if self._embodiment.tag != _DROID:
            doubt = "the seconds by which the arm in the training data trailed its commands"
            section["lag"] = unsure(0, doubt)
        return section

    def _has_positions(self, key: StateKey) -> bool:
        """Whether some action holds positions of this key's joints."""
        embodiment = self._embodiment
        if key.name in self._paired:
            return True
        absolute = key.name not in embodiment.relative_keys
        is_arm = not all(group.is_gripper for group in key.groups)
        unlike = is_arm and absolute and are_unlike(self._training, key.name, key.name)
        return embodiment.action_keys.get(key.name) == len(key.order) and not unlike


def _asked_prompt(ask: Ask) -> object:
    what = "the sentence that training put around each task, with {instruction} where the task goes"
    comment = f"{what}, in quotes. No checkpoint stores it (docs/checkpoints.md)"
    return ask_for(ask, f"Give {what}", prompt_template) or todo("{instruction}", comment)


def _description_of(survey: Survey) -> tuple[str, Description]:
    """The URDF that has most of the joints that were heard, with its topic, or an empty one."""
    descriptions = {topic: Description(urdf) for topic, urdf in survey.texts.items()}
    counts = {t: len(each.joints.keys() & survey.joints) for t, each in descriptions.items()}
    topic = max(sorted(counts, key=len), key=counts.__getitem__, default="")
    return (topic, descriptions[topic]) if counts.get(topic) else ("", Description("<robot/>"))
