"""Choosing a camera for each of a checkpoint's views, by their names and shapes."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import linear_sum_assignment

from dreamzero_ros.bringup.init.document import Commented, Section, todo, unsure
from dreamzero_ros.bringup.init.questions import Ask, ask_for
from dreamzero_ros.bringup.survey import Camera, Survey
from dreamzero_ros.robot.actions import words_of
from dreamzero_ros.schema import Embodiment
from dreamzero_ros.schema.errors import listing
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


def cameras_section(survey: Survey, embodiment: Embodiment, ask: Ask) -> Commented:
    cameras = _best_cameras(survey.cameras)
    matches = _matches(embodiment, cameras)
    section: Section = {}
    for view in embodiment.views:
        topic, is_clear = matches.get(view, ("", False))
        if is_clear:
            section[view] = topic
        elif cameras and (chosen := _asked(view, list(cameras), ask)):
            section[view] = chosen
        elif topic:
            doubt = f"the names do not tell which camera this is. There are: {listing(cameras)}"
            section[view] = unsure(topic, doubt)
        else:
            refused = [f"{topic}: {why}" for topic, why in survey.unreadable.items()]
            what = "no camera is left for this view; give its topic, or `black`"
            section[view] = todo("unknown_camera", ". ".join([what, *refused[:3]]))
    return Commented(
        section,
        "Each view that the checkpoint was trained with, and its topic. A camera that is mounted "
        "otherwise than in training is `{topic: TOPIC, rotate: 180, mirror: true}`.",
    )


def _best_cameras(cameras: Mapping[str, Camera]) -> dict[str, Camera]:
    """Only the best topic of each camera, without its `/compressed`."""
    best: dict[tuple[str, ...], tuple[str, Camera]] = {}
    # Colour is preferred, then an image that is not rectified, which is what most record.
    for topic in sorted(cameras, key=lambda t: (cameras[t].grey, "rect" in t, t)):
        words = tuple(word for word in _telling_words(topic) if word not in ("mono", "compressed"))
        best.setdefault(words, (topic.removesuffix("/compressed"), cameras[topic]))
    return dict(best.values())


def _matches(embodiment: Embodiment, cameras: Mapping[str, Camera]) -> dict[str, tuple[str, bool]]:
    """The topic that suits each view best, and whether that is clear."""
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
        matches[views[row]] = topics[column], bool(leads and named_alike)
    return matches


def _score(view: str, embodiment: Embodiment, topic: str, camera: Camera) -> float:
    """A word that both names have counts 1. All else only settles what the words leave open."""
    ours = set(_telling_words(view))
    theirs = set(_telling_words(topic))
    score = len(ours & theirs) - 0.01 * len(theirs - ours)
    score += 0.2 * same_aspect(camera.size, embodiment.resolutions[view])
    return score - 0.6 * camera.grey - 2 * ("wrist" in theirs - ours)


def _telling_words(name: str) -> list[str]:
    return [_SYNONYMS.get(word, word) for word in words_of(name) if word not in _FILLERS]


def _asked(view: str, topics: list[str], ask: Ask) -> str | None:
    numbered = {str(number): topic for number, topic in enumerate(topics, 1)}

    def topic_of(answer: str) -> str:
        if answer not in numbered:
            raise ValueError(f"Give a number from 1 to {len(topics)}")
        return numbered[answer]

    choices = "".join(f"  {number}  {topic}\n" for number, topic in numbered.items())
    return ask_for(ask, f"{choices}The number of the camera that is the view {view}", topic_of)
