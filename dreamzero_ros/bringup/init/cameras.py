"""Choosing a camera for each of a checkpoint's views, by their names and shapes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from dreamzero_ros.bringup.init.inventory import Inventory
from dreamzero_ros.bringup.init.sheet import Ask, Sheet
from dreamzero_ros.data.survey import Track
from dreamzero_ros.robot.actions import words_of
from dreamzero_ros.robot.profile.errors import TODO
from dreamzero_ros.schema import Embodiment
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.sensing.colour import why_grey
from dreamzero_ros.utils.images import same_aspect

_FILLERS = {"camera", "cam", "image", "images", "raw", "color", "colour", "rgb", "rect", "view"}
_SYNONYMS = {
    **dict.fromkeys(["hand", "gripper", "eih", "ee"], "wrist"),
    **dict.fromkeys(["external", "ext", "scene"], "exterior"),
    **dict.fromkeys(["high", "overhead"], "top"),
}
_CLEAR_LEAD = 0.5
"""By so much, a match must beat every other for the user not to be asked."""
_FORBIDDEN = -1e3


class _Match(NamedTuple):
    """The topic that suits a view best."""

    topic: str
    is_clear: bool


def write_cameras(sheet: Sheet, inventory: Inventory, embodiment: Embodiment, ask: Ask) -> None:
    cameras = _cameras(inventory)
    matches = _matches(embodiment, cameras)
    sheet.comment(
        "Each view that the checkpoint was trained with, and its topic. A camera that is mounted "
        "otherwise than in training is `{topic: TOPIC, rotate: 180, mirror: true}`."
    )
    sheet.heading("cameras")
    for view in embodiment.views:
        match = matches.get(view)
        if match and match.is_clear:
            _write_camera(sheet, view, match.topic, cameras)
        elif cameras and (chosen := _asked(view, list(cameras), ask)):
            _write_camera(sheet, view, chosen, cameras)
        elif match:
            doubt = f"the names do not tell which camera this is. There are: {listing(cameras)}"
            _write_camera(sheet, view, match.topic, cameras, doubt)
        else:
            refused = [f"{t}: {c.refusal}" for t, c in inventory.cameras.items() if c.refusal]
            doubt = "no camera is left for this view; give its topic, or `black`"
            sheet.entry(view, TODO, 2, ". ".join([doubt, *refused[:3]]))


def _write_camera(
    sheet: Sheet, view: str, topic: str, cameras: Mapping[str, Track], doubt: str = ""
) -> None:
    """Only the user knows whether training's camera was grey, so `grey` is never written."""
    grey = why_grey(topic) if cameras[topic].colour.grey else ""
    sheet.entry(view, topic, 2, ". ".join(filter(None, [doubt, grey])))


def _cameras(inventory: Inventory) -> dict[str, Track]:
    """The usable topics as a profile names them, with only the best one of each camera."""
    usable = {topic: track for topic, track in inventory.cameras.items() if track.size}
    best: dict[tuple[str, ...], tuple[str, Track]] = {}
    # Colour is preferred, then an image that is not rectified, which is what most record.
    for topic in sorted(usable, key=lambda t: (usable[t].colour.grey, "rect" in t, t)):
        name = inventory.relative(topic).removesuffix("/compressed")
        camera = tuple(word for word in _telling_words(name) if word not in ("mono", "compressed"))
        best.setdefault(camera, (name, usable[topic]))
    return dict(best.values())


def _matches(embodiment: Embodiment, cameras: Mapping[str, Track]) -> dict[str, _Match]:
    if not cameras:
        return {}
    views = embodiment.views
    topics = list(cameras)
    scores = np.array(
        [[_score(view, embodiment, topic, cameras[topic]) for topic in topics] for view in views]
    )
    rows, columns = linear_sum_assignment(scores, maximize=True)
    matches = {}
    for row, column in zip(rows, columns, strict=True):
        without = scores.copy()
        without[row, column] = _FORBIDDEN
        rival = without[linear_sum_assignment(without, maximize=True)].sum()
        leads = scores[rows, columns].sum() - rival >= _CLEAR_LEAD
        named_alike = scores[row, column] >= _CLEAR_LEAD or scores.size == 1
        matches[views[row]] = _Match(topics[column], bool(leads and named_alike))
    return matches


def _score(view: str, embodiment: Embodiment, topic: str, track: Track) -> float:
    """A word that both names have counts 1. All else only settles what the words leave open."""
    ours = set(_telling_words(view))
    theirs = set(_telling_words(topic))
    assert track.size
    score = len(ours & theirs) - 0.01 * len(theirs - ours)
    score += 0.2 * same_aspect(track.size, embodiment.resolutions[view])
    return score - 0.6 * track.colour.grey - 2 * ("wrist" in theirs - ours)


def _telling_words(name: str) -> list[str]:
    return [_SYNONYMS.get(word, word) for word in words_of(name) if word not in _FILLERS]


def _asked(view: str, topics: list[str], ask: Ask) -> str:
    numbered = {str(number): topic for number, topic in enumerate(topics, 1)}
    choices = "".join(f"  {number}  {topic}\n" for number, topic in numbered.items())
    question = f"{choices}The number of the camera that is the view {view}"
    while (answer := ask(question)) and answer not in numbered:
        question = f"Give a number from 1 to {len(topics)}"
    return numbered.get(answer, "")
