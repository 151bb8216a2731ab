"""A whole profile, from a checkpoint and an inventory."""

import numpy as np

from dreamzero_ros.bringup.init import arms, grippers
from dreamzero_ros.bringup.init.anatomy import limbs_of
from dreamzero_ros.bringup.init.cameras import write_cameras
from dreamzero_ros.bringup.init.fitting import Fit, fit_keys
from dreamzero_ros.bringup.init.inventory import Inventory
from dreamzero_ros.bringup.init.sheet import CHECK, Ask, Sheet
from dreamzero_ros.robot.profile import FORMAT_VERSION
from dreamzero_ros.robot.profile.errors import TODO
from dreamzero_ros.robot.statistics import are_unlike, pair_actions
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import Embodiment, InputError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.training import TrainingData

_DROID = "oxe_droid"


class Draft:
    """Writes a profile into `sheet` when it is made. It asks what nothing else tells."""

    def __init__(
        self,
        embodiment: Embodiment,
        training: TrainingData,
        inventory: Inventory,
        ask: Ask,
        prompt: str | None = None,
    ) -> None:
        """`prompt` is None if the embodiment's is known, and "" if it must be asked for."""
        if not inventory.joints:
            raise InputError(
                "no joint positions were found; start the robot's driver, or check --namespace"
            )
        self.sheet = Sheet()
        self._embodiment = embodiment
        self._training = training
        self._inventory = inventory
        self._ask = ask
        self._urdf_topic, self._description = _description_of(inventory)
        self._fits = fit_keys(
            embodiment, training, inventory, limbs_of(inventory, self._description)
        )
        self._paired = pair_actions(embodiment, training)
        self._write_head(prompt)
        write_cameras(self.sheet, inventory, embodiment, ask)
        self._write_topics()
        driven = self._write_arms()
        self._write_grippers(driven)
        if driven:
            self._write_tracking()
            self._write_collisions()

    def _write_head(self, prompt: str | None) -> None:
        sheet = self.sheet
        sheet.comment(
            "Written by `dreamzero init`. docs/profiles.md explains each key. Replace each "
            f"{TODO}, look at each {CHECK}, and then run `dreamzero doctor`."
        )
        sheet.entry("version", FORMAT_VERSION)
        sheet.entry("embodiment", self._embodiment.tag)
        rate = self._embodiment.rate
        sheet.entry("control_rate", int(rate) if rate == int(rate) else rate)
        question = "The sentence that training put around each task, with {instruction} in it"
        while prompt == "" and (answer := self._ask(question)):
            prompt = answer if "{instruction}" in answer else ""
        if prompt:
            sheet.entry("prompt", prompt)
        elif prompt is not None:
            doubt = (
                "the sentence that training put around each task, in quotes, with {instruction} "
                "where the task goes. No checkpoint stores it (docs/checkpoints.md)"
            )
            sheet.entry("prompt", TODO, doubt=doubt)
        sheet.blank()

    def _write_topics(self) -> None:
        inventory = self._inventory
        topics: list[str] = []
        for name in (name for fit in self._fits for name in fit.order):
            heard = inventory.joint_topics[name]
            if set(topics).isdisjoint(heard):
                topics.append(min(heard, key=len))
        self.sheet.entry("joint_state_topics", [inventory.relative(topic) for topic in topics])
        if self._urdf_topic and inventory.relative(self._urdf_topic) != "robot_description":
            self.sheet.entry("description_topic", inventory.relative(self._urdf_topic))
        self.sheet.blank()

    def _write_arms(self) -> bool:
        """Return whether any is driven."""
        sheet = self.sheet
        limbs = [(fit, limb) for fit in self._fits for limb in fit.limbs if not limb.is_gripper]
        if not limbs:
            raise InputError("the checkpoint's state has no arm, and a profile needs one")
        controllers = [arms.controller_of(limb, self._inventory) for _, limb in limbs]
        unexecuted = [fit.key for fit, _ in limbs if not self._has_positions(fit)]
        # Arms move together, so either all are driven, in one way, or none is.
        if unexecuted or len({each and each.output for each in controllers}) > 1:
            controllers = [None] * len(limbs)
        sheet.heading("arms")
        listed: dict[str, list[str]] = {}
        for (fit, limb), controller in zip(limbs, controllers, strict=True):
            self._write_keys(fit)
            arms.write_arm(
                sheet, fit, limb, controller, self._inventory, self._description, self._ask
            )
            listed.setdefault(fit.key, []).extend(arms.listed_order(fit, limb, controller))
        self._write_order(listed)
        return any(controllers)

    def _write_order(self, listed: dict[str, list[str]]) -> None:
        """Spell out each key whose order is unsure, or is not that of the arms' lists."""
        unusual = [
            fit
            for fit in self._fits
            if fit.doubt or (fit.key in listed and list(fit.order) != listed[fit.key])
        ]
        if unusual:
            self.sheet.blank()
            self.sheet.comment("The order in which the model takes the joints of a key.")
            self.sheet.heading("order")
        for fit in unusual:
            self.sheet.names(fit.key, fit.order, 2, fit.doubt)

    def _write_grippers(self, driven: bool) -> None:
        sheet = self.sheet
        limbs = [(fit, limb) for fit in self._fits for limb in fit.limbs if limb.is_gripper]
        if limbs:
            sheet.blank()
            sheet.heading("grippers")
        for fit, limb in limbs:
            (joint,) = limb.joints
            self._write_keys(fit)
            sheet.entry("joint", joint, 4)
            ranges = self._training.state.get(fit.key, np.tile([[0], [1]], len(fit.order)))
            trained = None if self._embodiment.tag == _DROID else ranges[:, fit.order.index(joint)]
            grippers.write_ends(sheet, joint, trained, self._description, self._ask)
            if driven and self._has_positions(fit):
                grippers.write_output(sheet, limb, self._inventory, len(limbs))

    def _write_keys(self, fit: Fit) -> None:
        doubt = ""
        if not self._has_positions(fit):
            actions = listing(self._embodiment.action_keys)
            doubt = (
                f"none of the actions ({actions}) is a position of these joints, so they are "
                "published but not executed"
            )
        self.sheet.entry("key", fit.key, 4, doubt, first=True)
        if action := self._paired.get(fit.key):
            doubt = "its size and statistics suggest that it holds positions of the same joints"
            self.sheet.entry("action_key", action, 4, doubt)

    def _write_tracking(self) -> None:
        sheet = self.sheet
        sheet.blank()
        doubt = "`soft` is only for an arm that yields as DROID's does (docs/safety.md)"
        sheet.entry("controller", "stiff", doubt=doubt)
        if self._embodiment.tag != _DROID:
            doubt = "the seconds by which the arm in the training data trailed its commands"
            sheet.entry("lag", 0, doubt=doubt)

    def _write_collisions(self) -> None:
        if not (self._description and self._description.shapes):
            doubt = (
                "no robot_description with shapes was heard, so nothing can keep the arm from "
                "itself or the table. Publish one and run `dreamzero init` again, or write `off`"
            )
            self.sheet.entry("collisions", {"check": TODO}, doubt=doubt)

    def _has_positions(self, fit: Fit) -> bool:
        """Whether some action holds positions of this key's joints."""
        embodiment = self._embodiment
        if fit.key in self._paired:
            return True
        absolute = fit.key not in embodiment.relative_keys
        is_arm = not all(limb.is_gripper for limb in fit.limbs)
        unlike = is_arm and absolute and are_unlike(self._training, fit.key, fit.key)
        return embodiment.action_keys.get(fit.key) == len(fit.order) and not unlike


def _description_of(inventory: Inventory) -> tuple[str, Description | None]:
    """The URDF that has most of the joints that were heard, with its topic."""
    descriptions = {topic: Description(urdf) for topic, urdf in inventory.urdfs.items()}
    counts = {t: len(each.joints.keys() & inventory.joints) for t, each in descriptions.items()}
    topic = max(sorted(counts, key=len), key=counts.__getitem__, default="")
    return (topic, descriptions[topic]) if counts.get(topic) else ("", None)
