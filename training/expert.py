"""The scripted expert. It knows where the blocks are; the model that imitates it does not."""

import numpy as np

from dreamzero_ros.sim import scene as world

RATE, HORIZON = 15.0, 24
TURN_SPEED, LIFT_SPEED = 0.55, 0.06
DEEPEST = 0.11

_GAIN = 3.5


def joints_above(xy: np.ndarray) -> np.ndarray:
    """The shoulder and elbow angles that put the fingertip over a point."""
    upper, fore = world.UPPER_ARM, world.FOREARM
    elbow = np.arccos(np.clip((xy @ xy - upper**2 - fore**2) / (2 * upper * fore), -0.95, 0.95))
    inward = np.arctan2(fore * np.sin(elbow), upper + fore * np.cos(elbow))
    return np.array([np.arctan2(xy[1], xy[0]) - inward, elbow])


def plan(joints: np.ndarray, block: np.ndarray) -> np.ndarray:
    """One chunk of targets: swing over the block, and lower the finger only when near it."""
    goal, rows = joints_above(block), []
    for _ in range(HORIZON):
        turn = _GAIN * (goal - joints[:2])
        turn /= max(1.0, abs(turn).max() / TURN_SPEED)
        distance = np.linalg.norm(world.elbow_and_tip(joints)[1] - block)
        depth = DEEPEST * np.clip((0.10 - distance) / 0.05, 0, 1)
        lift = np.clip(2 * _GAIN * (depth - joints[2]), -LIFT_SPEED, LIFT_SPEED)
        joints = joints + np.append(turn, lift) / RATE
        rows.append(joints)
    return np.array(rows)


def disturbed(joints: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Near `joints`, and at times far off, so that the model learns to correct its mistakes."""
    spread = generator.choice([0.015, 0.04, 0.12], p=[0.4, 0.4, 0.2])
    turns = joints_above(world.elbow_and_tip(joints)[1] + generator.normal(0, spread, 2))
    turns[0] += 2 * np.pi * np.round((joints[0] - turns[0]) / (2 * np.pi))
    return np.append(turns, np.clip(joints[2] + generator.normal(0, 0.025), 0, DEEPEST))
