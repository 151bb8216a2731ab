"""A whole profile's content, from a checkpoint and a survey."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np

from dreamzero_ros.bringup.discovery import Controller
from dreamzero_ros.bringup.init.arms import arm_section, controller_of, listed_order
from dreamzero_ros.bringup.init.cameras import cameras_section
from dreamzero_ros.bringup.init.document import CHECK, Commented, Section, todo, unsure
from dreamzero_ros.bringup.init.grippers import gripper_ends, gripper_output
from dreamzero_ros.bringup.init.joint_groups import JointGroup, joint_groups
from dreamzero_ros.bringup.init.joint_topics import check_names_are_unique, topics_of
from dreamzero_ros.bringup.init.pose_conventions import ConventionAsker
from dreamzero_ros.bringup.init.pose_parts import PoseParts
from dreamzero_ros.bringup.init.questions import Ask, ask_for, prompt_template
from dreamzero_ros.bringup.init.state_keys import StateKey, assign_joints
from dreamzero_ros.bringup.init.training_set import TrainingSet, ranges_of
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot.profile import DROID_LAG, FORMAT_VERSION, Arm, Gripper
from dreamzero_ros.robot.profile.errors import TODO
from dreamzero_ros.robot.statistics import pair_actions, unlike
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
        self,
        embodiment: Embodiment,
        training: TrainingData,
        survey: Survey,
        ask: Ask,
        data: TrainingSet | None = None,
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
        self._data = data
        check_names_are_unique(survey)
        groups = joint_groups(survey, self._description)
        # A key that is not normalized has no statistics, and then the data alone tells its units.
        ranges = {key: ranges_of(own) for key, own in data.habits.items()} if data else {}
        known = replace(training, state=ranges | dict(training.state))
        self._poses = poses = PoseParts(embodiment, training, groups, self._description)
        self._keys = assign_joints(poses.without_poses(), known, survey, poses.other_groups)
        self._paired = pair_actions(poses.without_poses(), training)
        if data:
            self._keys = [key.with_habits(data.habits[key.name]) for key in self._keys]
            parts: list[Arm | Gripper] = [*data.profile.arms, *data.profile.grippers]
            self._paired = {part.key: part.action_key for part in parts if part.action_key}
        self._keys = [*poses.state_keys(), *self._keys]
        self._extras = poses.extras(survey.joints)
        self._controllers = self._choose_controllers()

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
        names = [name for key in self._keys for name in key.order]
        names += [name for section in self._extras for name in section["joints"]]
        section: Section = {"joint_state_topics": topics_of(names, self._survey)}
        if self._urdf_topic not in ("", "robot_description"):
            section["description_topic"] = self._urdf_topic
        return section

    def _groups(self, are_grippers: bool) -> list[tuple[StateKey, JointGroup]]:
        pairs = ((key, group) for key in self._keys for group in key.groups)
        return [(key, group) for key, group in pairs if group.is_gripper == are_grippers]

    def _choose_controllers(self) -> list[Controller]:
        """That of each arm. Arms move together, so all are driven, in one way, or none is."""
        arms = self._groups(are_grippers=False)
        if not arms:
            raise InputError("the checkpoint's state has no arm, and a profile needs one")
        grippers = [
            group.joints[0]
            for key, group in self._groups(are_grippers=True)
            if self._is_predicted(key, group)
        ]
        controllers = [controller_of(arm, grippers, self._survey) for _, arm in arms]
        are_alike = len({each and each.output for each in controllers}) == 1
        return list(filter(None, controllers)) if self._arms_have_positions() and are_alike else []

    def _arms(self) -> Section:
        """The arms, and the `order` of each key that is unsure or is not that of their lists."""
        arms = self._groups(are_grippers=False)
        sections = []
        listed: dict[str, list[str]] = {}
        asker = ConventionAsker(self._embodiment, self._training, self._description, self._ask)
        for (key, arm), controller in zip_longest(arms, self._controllers):
            own = arm_section(key, arm, controller, self._description, self._ask)
            output: Section
            if controller:
                output = {"output": controller.output, "controller_name": controller.name}
            else:
                output = {"output": Commented("none", self._why_only_observed(arm))}
            slots = self._poses.slots(arm)
            convention = asker.section(arm, slots) if slots else {}
            own = {name: value for name, value in own.items() if name not in convention}
            sections.append(self._model_keys(key, arm) | convention | output | own)
            if "state" not in slots:
                listed.setdefault(key.name, []).extend(listed_order(key, arm, controller))
        sections += self._extras
        order = {
            key.name: unsure(list(key.order), key.doubt)
            for key in self._keys
            if key.doubt or (key.name in listed and list(key.order) != listed[key.name])
        }
        order |= self._action_orders() | self._poses.orders()
        if not order:
            return {"arms": sections}
        comment = "The order in which the model takes the joints of a key."
        return {"arms": sections, "order": Commented(order, comment)}

    def _why_only_observed(self, arm: JointGroup) -> str:
        if not self._arms_have_positions():
            return "It is only observed, since the actions are not the positions of every arm."
        for controller in self._survey.controllers:
            if set(controller.joints).intersection(arm.joints):
                return (
                    f"It is only observed. {controller.name} has {listing(controller.joints)}, but "
                    "each arm needs one of the same kind, with no other joints than its own and "
                    "those of the checkpoint's grippers."
                )
        return (
            "It is only observed, since no position controller of these joints was found. To drive "
            "it, run `dreamzero init` on the live robot, or see docs/profiles.md."
        )

    def _action_orders(self) -> Section:
        """The order of each action whose joints the data set has otherwise than the state's."""
        orders: Section = {}
        for key in self._keys:
            if self._data and (action := self._paired.get(key.name)):
                names = dict(zip(self._data.profile.keys[key.name], key.order, strict=True))
                own = [names.get(name) for name in self._data.profile.action_keys[action]]
                orders |= {action: own} if own != list(key.order) else {}
        return orders

    def _grippers(self, driven: bool) -> list[Section]:
        grippers = self._groups(are_grippers=True)
        sections = []
        for key, gripper in grippers:
            (joint,) = gripper.joints
            usual = ranges_of(key.habits) if key.habits else np.tile([[0], [1]], len(key.order))
            ranges = self._training.state.get(key.name, usual)
            trained = self._poses.gripper_range("state", gripper)
            if trained is None and self._embodiment.tag != _DROID:
                trained = ranges[:, key.order.index(joint)]
            section = self._model_keys(key, gripper) | {"joint": joint}
            section |= gripper_ends(joint, trained, self._description, self._ask)
            if self._poses.action_key(gripper):
                section |= self._poses.gripper_actions(gripper, section)
            if driven and self._is_predicted(key, gripper):
                section |= gripper_output(gripper, self._survey, len(grippers), self._controllers)
            sections.append(section)
        return sections

    def _model_keys(self, key: StateKey, group: JointGroup) -> Section:
        if self._poses.slots(group):
            return self._poses.model_keys(key, group)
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
        what = "seconds by which the arm in the training data trailed its commands"
        has_poses = any(self._poses.slots(arm) for _, arm in self._groups(are_grippers=False))
        if has_poses:  # A step is no target for the state, and an angle may wrap.
            section["lag"] = unsure(0, f"the {what}, which is not measured for poses")
        elif self._data and self._data.lag is not None:
            section["lag"] = Commented(self._data.lag, f"The {what}.")
        else:  # A fine-tune keeps DROID's tag on any arm.
            usual = DROID_LAG if self._embodiment.tag == _DROID else 0
            section["lag"] = unsure(usual, f"the {what}, which `init --data` measures")
        return section

    def _arms_have_positions(self) -> bool:
        return all(self._is_predicted(*pair) for pair in self._groups(are_grippers=False))

    def _is_predicted(self, key: StateKey, group: JointGroup) -> bool:
        """Whether some action gives this arm or gripper its targets."""
        if self._poses.slots(group):
            return bool(self._poses.action_key(group))
        return self._has_positions(key)

    def _has_positions(self, key: StateKey) -> bool:
        """Whether some action holds positions of this key's joints."""
        embodiment = self._embodiment
        if key.name in self._paired:
            return True
        if embodiment.action_keys.get(key.name) != len(key.order):
            return False
        state = self._training.state.get(key.name)
        action = self._training.action.get(key.name)
        if state is not None and action is not None:
            is_relative = key.name in embodiment.relative_keys
            if unlike(state, action, is_relative, key.fingers).any():
                return False
        return key.name not in self._training.steps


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
