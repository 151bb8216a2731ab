"""Finding where two publishers of one joint disagree: it goes there and back as no joint can."""

import math

import numpy as np

from dreamzero_ros.data.series import Samples
from dreamzero_ros.robot.profile import Profile

_SAME_DISPUTE = 5.0
"""Between two zigzags that are fewer seconds apart, nothing tells which publisher is right."""
_MOST_JUMPS = 100
"""No arm's joint accelerates by more than so many of its `max_jump` in each second squared."""
_MOST_STROKES = 30
"""Nor does a gripper by more than so many of its strokes."""


def disputed(samples: Samples, name: str, profile: Profile, noise: float = 0) -> np.ndarray:
    """Whether each of a joint's samples, in the order in which they came, is in doubt.

    Zigzags up to `noise` are usual, beside those within the joint's tolerance.
    """
    tolerance, acceleration = _bounds(name, profile)
    times = np.array(samples.times)
    changes = np.diff(samples.values)
    # A driver may report a continuous joint on any turn.
    changes[abs(abs(changes) - math.tau) < tolerance] = 0
    there, back = changes[:-1], changes[1:]
    zigzags = np.where(there * back < 0, np.minimum(abs(there), abs(back)), 0)
    possible = acceleration * (times[2:] - times[:-2]) ** 2 / 4
    peaks = 1 + np.flatnonzero(zigzags > noise + tolerance + possible)
    doubts = np.zeros(len(times), bool)
    for group in np.split(peaks, 1 + np.flatnonzero(np.diff(times[peaks]) > _SAME_DISPUTE)):
        if len(group):
            # The one that has the last word may have had it since the slower one's last turn.
            reach = int(np.diff(group).max(initial=0))
            doubts[max(0, group[0] - reach) : group[-1] + reach + 1] = True
    return doubts


def _bounds(name: str, profile: Profile) -> tuple[float, float]:
    """A joint's tolerance and greatest acceleration. Its limits bind only the policy."""
    for arm in profile.arms:
        if joint := arm.joints.get(name):
            return joint.tolerance, _MOST_JUMPS * joint.max_jump
    stroke = next(abs(each.closed - each.open) for each in profile.grippers if each.joint == name)
    return stroke / 10, _MOST_STROKES * stroke
