"""Finding a checkpoint's views and keys among a data set's features."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from dreamzero_ros.data.lerobot.data_set import DataSet
from dreamzero_ros.robot.actions import (
    Quantity,
    names_a_gripper,
    names_joints,
    quantity_of,
    side_of,
    words_of,
)
from dreamzero_ros.schema.errors import InputError, listing

Kind = Literal["state", "action"]

_PACKED = {"state": "observation.state", "action": "action"}
"""The column in which LeRobot keeps all values of each kind."""
_BOTH_SIDES = {"left", "right"}


class Span(NamedTuple):
    """Some consecutive values of one column."""

    column: str
    start: int
    end: int

    def names_in(self, data_set: DataSet) -> list[str]:
        """The data set's names of these values, if it has any."""
        feature = data_set.info.features.get(self.column)
        return feature.value_names[self.start : self.end] if feature else []


class Spans(NamedTuple):
    """Where each key of one kind is."""

    by_key: dict[str, Span]
    remark: str = ""
    """What had to be assumed, for the user."""


def find_cameras(data_set: DataSet, views: Collection[str]) -> dict[str, str]:
    """Return the feature that holds each view."""
    cameras = [name for name, feature in data_set.info.features.items() if feature.is_camera]
    found = {}
    for view in views:
        part = data_set.modality.video.get(view)
        names = [f"observation.images.{view}", f"observation.{view}", view]
        if part and part.original_key:
            names = [part.original_key]
        if len(views) == len(cameras) == 1:
            names += cameras
        name = next((name for name in names if name in cameras), None)
        if name is None:
            raise InputError(
                f"{data_set.path} has no camera for the checkpoint's view {view}, but only "
                f"{listing(cameras)}. Name it in meta/modality.json: "
                f'{{"video": {{"{view}": {{"original_key": "{next(iter(cameras), "…")}"}}}}}}'
            )
        found[view] = name
    return found


def find_spans(data_set: DataSet, kind: Kind, sizes: Mapping[str, int]) -> Spans:
    """Find the keys with these `sizes`: by modality.json, by their names, or packed in order."""
    spans = {key: _own_span(data_set, kind, key, size) for key, size in sizes.items()}
    if found := {key: span for key, span in spans.items() if span}:
        if len(found) < len(sizes):
            raise _unfound(data_set, kind, sizes, f"it lacks {listing(sizes.keys() - found)}")
        return Spans(found)
    column = _PACKED[kind]
    width = _width(data_set, column)
    if width != sum(sizes.values()):
        raise _unfound(data_set, kind, sizes, f"its {column} has {width} values")
    ends = zip(sizes, accumulate(sizes.values()), strict=True)
    packed = {key: Span(column, end - sizes[key], end) for key, end in ends}
    if len(sizes) == 1:
        return Spans(packed)
    if not _order_is_plain(data_set, packed):
        raise _unfound(data_set, kind, sizes, f"nothing says in which order they are in {column}")
    places = listing(f"{key} [{span.start}:{span.end}]" for key, span in packed.items())
    return Spans(packed, f"{column} is taken as {places}; meta/modality.json can say otherwise")


def find_joints(data_set: DataSet, joints: Sequence[str], is_only_arm: bool) -> dict[str, Span]:
    """Where an arm's measured joints are outside the checkpoint's keys, if they are anywhere."""
    observed = [name for name in data_set.info.features if "action" not in words_of(name)]
    wholes = {name: Span(name, 0, _width(data_set, name)) for name in observed}
    for key, part in data_set.modality.state.items():
        column = part.original_key or _PACKED["state"]
        wholes[key] = Span(column, part.start, part.end or _width(data_set, column))
    wholes = {k: span for k, span in wholes.items() if quantity_of(k, 1, True) is Quantity.POSITION}
    for span in wholes.values():
        if set(joints) <= set(names := span.names_in(data_set)):
            return {name: _one(span, names.index(name)) for name in joints}
    side = side_of(joints[0])
    for key, span in wholes.items():
        fits = span.end - span.start in (len(joints), len(joints) + 1)  # A gripper may follow.
        if names_joints(key) and fits and (is_only_arm or (side and side_of(key) == side)):
            return {name: _one(span, index) for index, name in enumerate(joints)}
    return {}


def _one(span: Span, index: int) -> Span:
    return Span(span.column, span.start + index, span.start + index + 1)


def check_names(data_set: DataSet, spans: Spans, joints: Sequence[str]) -> None:
    """Refuse a data set that has the name of one of the `joints` in the place of another."""
    names = []
    for span in spans.by_key.values():
        names += span.names_in(data_set) or [""] * (span.end - span.start)
    is_named = len(set(names)) == len(names)
    for name, joint in zip(names, joints, strict=False):
        if is_named and name != joint and name in joints:
            columns = listing(dict.fromkeys(span.column for span in spans.by_key.values()))
            raise InputError(
                f"{data_set.path} has {name} in the place of {joint}, in {columns}. A key has one "
                "order for its state and its action: correct the profile's, or sort the data"
            )


def _own_span(data_set: DataSet, kind: Kind, key: str, size: int) -> Span | None:
    part = getattr(data_set.modality, kind).get(key)
    if part is None:
        names = [f"{_PACKED[kind]}.{key}", f"{kind}.{key}"]
        names += [f"observation.{key}"] if kind == "state" else []
        return next((Span(n, 0, size) for n in names if _width(data_set, n) == size), None)
    column = part.original_key or _PACKED[kind]
    span = Span(column, part.start, part.end or _width(data_set, column))
    if span.end - span.start != size:
        raise InputError(
            f"{data_set.path}: meta/modality.json gives {kind}.{key} {span.end - span.start} "
            f"values, and the checkpoint {size}; was it trained on this data set?"
        )
    return span


def _width(data_set: DataSet, column: str) -> int:
    feature = data_set.info.features.get(column)
    return math.prod(feature.shape) if feature else 0


def _order_is_plain(data_set: DataSet, packed: Mapping[str, Span]) -> bool:
    """Whether the values' names bear out the checkpoint's order, or it is arm and then gripper."""
    names = {key: span.names_in(data_set) for key, span in packed.items()}
    if not any(names_a_gripper(name) for own in names.values() for name in own):
        return [names_a_gripper(key) for key in packed] == [False, True]
    return all(
        names_a_gripper(name) == names_a_gripper(key)
        and {side_of(name), side_of(key)} != _BOTH_SIDES
        for key, own in names.items()
        for name in own
    )


def _unfound(data_set: DataSet, kind: Kind, sizes: Mapping[str, int], why: str) -> InputError:
    wanted = listing(f"{key} with {size}" for key, size in sizes.items())
    key, size = next(iter(sizes.items()))
    return InputError(
        f"{data_set.path} does not fit the checkpoint's {kind}, which is {wanted}: {why}. "
        f'Place each key in meta/modality.json: {{"{kind}": {{"{key}": '
        f'{{"original_key": "{_PACKED[kind]}", "start": 0, "end": {size}}}}}}}'
    )
