"""Simulated arms for tests, and the check that a curve keeps to its limits."""

import numpy as np

from dreamzero_ros import demo
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import MotionState
from support.rig import Rig, ScriptedPolicy
from support.robots import HOME, profile

URDF = demo.DESCRIPTION.read_text()
EXACT = {"controller": "stiff", "changes": {"lag": 0}}
"""An arm that goes exactly where its chunk says."""


def assert_within_limits(samples, limits, slack=1e-3):
    """Check positions at 1 kHz. A jump in position or velocity shows as a huge derivative."""
    assert (samples >= limits.lower - 1e-9).all()
    assert (samples <= limits.upper + 1e-9).all()
    for order, limit in enumerate((limits.velocity, limits.acceleration, limits.jerk), 1):
        peak = abs(np.diff(samples, order, axis=0)).max(axis=0) * 1000**order
        assert (peak <= limit * (1 + slack)).all(), f"derivative {order} reached {peak}"


def check(rig):
    """Assert that every setpoint so far kept to the limits of the rig's profile and URDF."""
    description = Description(rig.urdf) if rig.urdf else None
    assert_within_limits(np.vstack(rig.references), Limits.of(rig.profile, description))


def is_still(rig):
    """Whether the setpoints have not moved for the last 0.1 s."""
    return np.ptp(np.vstack(rig.references[-10:]), axis=0).max() < 1e-12


def run_until(rig, condition, each_tick=lambda: None, seconds=30):
    """Tick until `condition` holds, and fail after `seconds` of simulated time."""
    for _ in range(round(100 * seconds)):
        if condition():
            return
        rig.run(0.01, each_tick)
    raise AssertionError(f"timed out: {rig.report.reason}; {rig.notices}")


def first_joint(rig):
    return np.vstack(rig.references)[:, 0]


def finish_chunk(rig):
    run_until(rig, lambda: rig.report.state != MotionState.MOVING)


def line(speed, grip=0.0, start=HOME):
    """A script that turns joint 1 at `speed` rad/s. `grip` may be a function of the row."""

    def script(progress):
        rows = progress + np.arange(24)
        values = np.tile([*start, 0.0], (24, 1))
        values[:, 0] += speed * rows / 15
        values[:, 7] = grip(rows) if callable(grip) else grip
        return values

    return script


def armed(script=None, latency=0.1, controller="soft", changes=None, **settings):
    """An armed DROID rig at its home, and a policy for it. `changes` are to the profile."""
    robot = profile(controller=controller, **changes or {})
    rig = Rig(robot, HOME, ExecutionOptions(**settings)).start()
    return rig, ScriptedPolicy(rig, script or line(0.5), latency)


def moving(**options):
    """The same as `armed`, but in the middle of its first chunk."""
    rig, policy = armed(**options)
    rig.run(0.8, policy)
    assert rig.arm.setpoint(rig.time, 1)[0] > 0.2
    return rig, policy
