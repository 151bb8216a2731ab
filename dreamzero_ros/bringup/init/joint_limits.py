"""One joint's line of a profile, from the URDF and from what the joint did in training."""

import math

import numpy as np

from dreamzero_ros.bringup.init.document import Inline, plain, todo, unsure
from dreamzero_ros.bringup.init.state_keys import StateKey
from dreamzero_ros.bringup.init.training_set import Habits
from dreamzero_ros.robot.profile import Joint
from dreamzero_ros.robot.urdf.kinematics import UrdfJoint

_RANGE_SHARE = 0.01
_MOST_INSET = 0.015
"""Each end of a URDF's range is moved in by that share of the range, and by at most this."""
_VELOCITY_SHARE = 0.5
_MOST_SPEED = {"revolute": 3.0, "continuous": 3.0, "prismatic": 0.5}
"""In radians or metres a second. A URDF that allows over twice as much gives its motor's speed."""
_LONGEST_STROKE = 0.5
"""A joint that slides further than so many metres gets no looser checks for that."""
_MOST_METRES = 5
"""A sliding joint with larger values in training had them in millimetres."""
_HEADROOM = 1.5
"""A limit that comes from the data is so many times what that needed."""
_JUMP_SHARES = (0.5, 1.8)
"""The data moves `max_jump` only this far from its default, since the tolerance follows it."""


def joint_line(name: str, key: StateKey, stated: UrdfJoint | None) -> Inline:
    """All that this joint has of its own. The scale that its arm shares is the key's."""
    line = _units(name, key, stated) | _urdf_limits(stated)
    if key.habits:
        units = {"scale": key.scale, "offset": 0} | plain(line)
        habits = key.habits[key.order.index(name)]
        line |= _learnt_limits(habits, units, 1 / key.scale if key.scale < 1 else 1)
    return Inline(line)


def _units(name: str, key: StateKey, stated: UrdfJoint | None) -> Inline:
    if key.in_percent:
        what = "the data has it from -100 to 100, as per cent of its calibrated range"
        if not stated or not 0 < stated.upper - stated.lower < math.inf:
            fix = "give 200 / (upper - lower), and an `offset` of -100 - scale × lower"
            return Inline(scale=todo(32, f"{what}; {fix}"))
        scale = 200 / (stated.upper - stated.lower)
        doubt = f"{what}, which is taken to be the URDF's"
        offset = round(-100 - scale * stated.lower, 3) + 0.0
        return Inline(scale=unsure(round(scale, 3), doubt), offset=offset)
    if stated and stated.kind == "prismatic" and key.ranges is not None:
        scale = 1000 if abs(key.ranges[:, key.order.index(name)]).max() > _MOST_METRES else 1
        if scale != key.scale:
            unit = "metres" if scale == 1 else "millimetres"
            return Inline(scale=unsure(scale, f"it slides, and training seems to have had {unit}"))
    return Inline()


def _urdf_limits(joint: UrdfJoint | None) -> Inline:
    limits = Inline()
    if joint and 0 < joint.upper - joint.lower < math.inf:
        inset = min(_RANGE_SHARE * (joint.upper - joint.lower), _MOST_INSET)
        limits["range"] = round(joint.lower + inset, 4), round(joint.upper - inset, 4)
        if joint.kind == "prismatic":  # The defaults suit radians, and may exceed its whole range.
            stroke = min(joint.upper - joint.lower, _LONGEST_STROKE)
            limits |= {"max_jump": round(stroke / 3, 5), "tracking_error": round(stroke / 10, 5)}
    if joint and math.isfinite(joint.velocity):
        limits["velocity"] = _rounded(_VELOCITY_SHARE * abs(joint.velocity))
        if limits["velocity"] > (most := _MOST_SPEED.get(joint.kind, math.inf)):
            doubt = f"the URDF's velocity of {abs(joint.velocity):g} is no speed for an arm"
            limits["velocity"] = unsure(most / 2, doubt)
    return limits


def _learnt_limits(habits: Habits, known: dict[str, float], radian: float) -> Inline:
    """Its home and `max_jump`, and the limits that are not `known`. A `radian` is in its units."""
    scale = known["scale"]
    start, lowest, highest = (
        np.array([habits.start, habits.lowest, habits.highest]) - known["offset"]
    ) / scale
    usual = known.get("max_jump", Joint().max_jump * radian)
    jump = np.clip(_HEADROOM * habits.jump / scale, *np.multiply(usual, _JUMP_SHARES))
    limits = Inline(max_jump=_rounded(jump), home=round(float(start), 3) + 0.0)
    if "range" not in known:
        room = max((_HEADROOM - 1) / 2 * (highest - lowest), usual / 2)
        ends = round(float(lowest - room), 3), round(float(highest + room), 3)
        limits["range"] = unsure(
            ends, "no URDF states it, so it is a little wider than in training"
        )
    if "velocity" not in known:
        speed = np.clip(
            _HEADROOM * habits.speed / scale, usual / 5, _MOST_SPEED["revolute"] * radian
        )
        limits["velocity"] = _rounded(speed)
    return limits


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
