"""An arm's keys for poses. Each is the checkpoint's, the data's or the user's, and no guess."""

from collections.abc import Collection
from pathlib import Path
from typing import get_args

import numpy as np

from dreamzero_ros.bringup.conventions import ConventionTest
from dreamzero_ros.bringup.init.document import Section, is_todo, plain, todo, unsure
from dreamzero_ros.bringup.init.joint_groups import JointGroup
from dreamzero_ros.bringup.init.pose_layout import RLINF_FRANKA, Slot
from dreamzero_ros.bringup.init.questions import Ask, ask_for
from dreamzero_ros.bringup.training_rows import read_rows
from dreamzero_ros.robot.actions import names_a_step
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.pose_fit import FURTHEST_POSE, LARGEST_ANGLE, LONGEST_STEP
from dreamzero_ros.robot.profile.conventions import Kind, StepFrame
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import Embodiment, TrainingData
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.utils import rotations

_RLINF = {
    "action_space": "pose_step",
    "rotation": "euler_xyz",
    "step_frame": "tip_adjoint",
    "step_units": (0.03, 0.1),
    "pose_origin": "start",
}
RLINF_DOUBT = "this is as RLinf's code has it, unless your task's settings differ"
_USUAL_FORMS = {
    3: "euler_xyz (about fixed axes), another order, intrinsic_xyz (about moving ones), axis_angle",
    4: "quaternion_xyzw, quaternion_wxyz",
    6: "rotation_6d (two rows of a matrix), rotation_6d_columns",
    9: "matrix",
}


class ConventionAsker:
    """Writes what one arm's poses mean."""

    def __init__(
        self, embodiment: Embodiment, training: TrainingData, description: Description, ask: Ask
    ) -> None:
        self._embodiment = embodiment
        self._training = training
        self._description = description
        self._ask = ask
        self._known = _RLINF if embodiment.tag == RLINF_FRANKA else {}

    def section(self, arm: JointGroup, slots: dict[Kind, Slot]) -> Section:
        section: Section = {"state_space": "pose"} if "state" in slots else {}
        if "action" in slots:
            section["action_space"] = self._action_space(slots["action"])
        has_steps = plain(section.get("action_space")) == "pose_step"
        section |= self._rotations(slots)
        if has_steps:
            what = "the frame of the steps: base, or tip for that of the hand itself"
            section["step_frame"] = self._choice("step_frame", what, get_args(StepFrame))
            section |= self._units("step_units", "action", slots["action"], LONGEST_STEP)
        absolute = [kind for kind in slots if kind == "state" or not has_steps]
        if absolute:
            what = "what poses count from: base, or start for the hand's pose when a task begins"
            section["pose_origin"] = self._choice("pose_origin", what, ["base", "start"])
            section |= self._units("pose_units", absolute[0], slots[absolute[0]], FURTHEST_POSE)
        return section | self._links(arm)

    def _action_space(self, slot: Slot) -> object:
        if slot.key in self._embodiment.relative_keys:
            return "pose"
        if slot.key in self._training.steps or names_a_step(slot.key):
            return "pose_step"
        ranges = self._ranges("action", slot)
        about_zero = ranges is not None and (ranges[0, :3] * ranges[1, :3] < 0).all()
        choices = ["pose_step", "pose"] if about_zero else ["pose", "pose_step"]
        what = f"whether `{slot.key}` holds each row's pose, or a pose_step from the row before"
        return self._choice("action_space", what, choices)

    def _rotations(self, slots: dict[Kind, Slot]) -> Section:
        """The state has a key of its own only if something says that its form is another."""
        stated = {
            kind: self._training.rotations.get(f"{kind}.{slot.rotation_key or slot.key}", "")
            for kind, slot in slots.items()
        }
        kinds = sorted(slots)  # The actions come first.
        sizes = {slot.rotation_size for slot in slots.values()}
        is_apart = len(sizes) > 1 or len(set(filter(None, stated.values()))) > 1
        section: Section = {}
        for key, kind in zip(["rotation", "state_rotation"][: 1 + is_apart], kinds, strict=False):
            size = slots[kind].rotation_size
            label = stated[kind] if is_apart else max(stated.values())
            forms = [form for form in rotations.COMPONENTS if rotations.size_of(form) == size]
            if (form := rotations.FORM_OF_TYPE.get(label)) in forms:
                doubt = f"NVIDIA's code reads {label} so, but training works even if that is wrong"
                section[key] = unsure(form, doubt)
            else:
                what = f"how the {kind} writes a rotation: {_USUAL_FORMS[size]}"
                section[key] = self._choice(key, what, forms)
        return section

    def _units(self, key: str, kind: Kind, slot: Slot, most_metres: float) -> Section:
        """Metres and radians go without saying, unless the statistics rule them out."""
        if key in self._known:
            return {key: unsure(self._known[key], RLINF_DOUBT)}
        ranges = self._ranges(kind, slot)
        if ranges is None:
            return {}
        position, rotation = abs(ranges[:, :3]).max(), abs(ranges[:, 3:]).max()
        if position <= most_metres and rotation <= LARGEST_ANGLE:
            return {}
        what = (
            f"training had positions up to {position:.3g} and rotations up to {rotation:.3g}. Give "
            "the metres and the radians that a value of 1 stands for, as in [0.001, 0.01745]"
        )
        angle = 1 if rotation <= LARGEST_ANGLE else 1 / rotation
        return {key: todo((float(min(1, most_metres / 2 / position)), float(angle)), what)}

    def _links(self, arm: JointGroup) -> Section:
        """A link is asked for wherever the URDF has several that are placed differently."""
        description = self._description
        tips = description.rigid_with(description.joints[arm.joints[-1]].child)
        what = "the link whose pose the data has. Add any `tip_offset` from it"
        section: Section = {"tip_link": self._link("tip_link", what, tips[::-1])}
        bases = description.rigid_with(description.root)
        if bases[1:]:
            what = "the link along whose axes the data counts"
            section["base_link"] = self._link("base_link", what, bases)
        return section

    def _link(self, key: str, what: str, links: list[str]) -> object:
        if not links[1:]:
            return links[0]
        what = f"{what}. Each fitting link is placed as one of {listing(links, 12)}"
        return self._choice(key, what, [*links, *sorted(self._description.links)])

    def _choice(self, key: str, what: str, choices: Collection[str]) -> object:
        if key in self._known:
            return unsure(self._known[key], RLINF_DOUBT)

        def chosen(answer: str) -> str:
            if answer not in choices:
                raise ValueError(f"Give one of {listing(dict.fromkeys(choices), 12)}")
            return answer

        return ask_for(self._ask, f"Give {what}", chosen) or todo(next(iter(choices)), what)

    def _ranges(self, kind: Kind, slot: Slot) -> np.ndarray | None:
        """Training's lowest and highest values of the position and then the rotation."""
        known = self._training.state if kind == "state" else self._training.action
        if not {slot.key, slot.rotation_key or slot.key} <= known.keys():
            return None
        if slot.rotation_key:
            return np.hstack([known[slot.key], known[slot.rotation_key]])
        return known[slot.key][:, slot.column : slot.column + 3 + slot.rotation_size]


def fill_from_data(content: Section, binding: Binding, urdf: str, data: Path) -> None:
    """Replace the TODOs of each arm's convention, if the data's joints show what they are."""
    profile = binding.profile
    description = Description(urdf)
    episodes = read_rows(data, binding)
    for section, arm in zip(content["arms"], profile.arms, strict=True):
        if not arm.has_poses:
            continue
        test = ConventionTest(arm, profile, description, episodes)
        if not test.has_joints:
            continue
        unknown = [key for key, value in section.items() if is_todo(value)]
        changes, misfit = test.best(unknown)
        if misfit.share > 1:
            continue
        if "action_space" in unknown:  # No pose fits as a step, and no step as a pose.
            changes["action_space"] = arm.action_space
        doubt = "it fits the data's joints best, although others may fit as well"
        section |= {key: unsure(value, doubt) for key, value in changes.items()}
        for name, line in section["joints"].value.items():
            starts = [own.joints[name][0] for own in episodes]
            line.setdefault("home", round(float(np.median(starts)), 3))
