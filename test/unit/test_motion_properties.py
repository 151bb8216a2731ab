"""Whatever comes, and whenever, the controller's curve keeps to its limits and ends at rest.

Each case is drawn from its seed alone. Hypothesis mixes in the constants of whichever modules are
imported, so its cases would depend on the tests that ran before.
"""

from contextlib import suppress

import numpy as np
import pytest

from dreamzero_ros.motion.limits import STEP, Limits
from dreamzero_ros.motion.limits.limit import PLANNED_STEPS
from dreamzero_ros.motion.trajectory.timeline import FROZEN_STEPS
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import MODES, ExecutionOptions
from dreamzero_ros.schema.reports import MotionState, PolicyReport
from dreamzero_ros.schema.time import SECOND
from support.arms import URDF, check, is_still, line, run_until
from support.hostile_links import KINDS, run_link_episode
from support.rig import TICK, Rig, ScriptedPolicy
from support.robots import HOME, profile


def mend(rig):
    """Undo every lasting event, except a step of the clock."""
    rig.task = PolicyReport(rig.time, 1, "a task")
    rig.joints_silent = rig.arm.blocked = rig.commands_lost = rig.feedback_lost = False
    rig.command_delay = TICK
    rig.feedback_delay = 0
    rig.lie = lambda position: position


def rearm(rig):
    mend(rig)
    with suppress(DreamZeroError):
        rig.supervisor.arm(rig.now)


def setting(**values):
    return lambda rig: vars(rig).update(values)


def lasting(seconds, **values):
    def event(rig):
        before = {name: getattr(rig, name) for name in values}
        vars(rig).update(values)
        rig.run(seconds)
        vars(rig).update(before)

    return event


def clock_step(seconds):
    return lambda rig: setattr(rig, "clock_error", round(seconds * SECOND))


def frozen_reading(rig):
    position = rig.position
    rig.lie = lambda _: position


LINK_EVENTS = {
    "a lost command": lasting(0.04, commands_lost=True),
    "lost commands": lasting(0.2, commands_lost=True),
    "no commands": setting(commands_lost=True),
    "lost feedback": lasting(0.18, feedback_lost=True),
    "short dropout": lasting(0.15, commands_lost=True, feedback_lost=True),
    "long dropout": lasting(0.5, commands_lost=True, feedback_lost=True),
    "late commands": setting(command_delay=4 * TICK),
    "late feedback": setting(feedback_delay=12 * TICK),
    "clock a little ahead": clock_step(0.09),
    "clock a little behind": clock_step(-0.05),
    "clock jump": clock_step(3),
    "short freeze": lambda rig: rig.freeze(0.18),
    "long freeze": lambda rig: rig.freeze(0.9),
}
EVENTS = LINK_EVENTS | {
    "stop": lambda rig: rig.supervisor.stop("test"),
    "block": lambda rig: setattr(rig.arm, "blocked", True),
    "silent joints": setting(joints_silent=True),
    "zeros": setting(lie=np.zeros_like),
    "a moment of zeros": lasting(0.5, lie=np.zeros_like),
    "a full turn": setting(lie=lambda position: position + 2 * np.pi * np.eye(7)[6]),
    "an offset": setting(lie=lambda position: position + 0.12),
    "frozen reading": frozen_reading,
    "dead policy": setting(task=None),
    "new instruction": lambda rig: setattr(rig, "task", PolicyReport(1, rig.time % 997, "other")),
    "no instruction": setting(task=PolicyReport(2, 2, "")),
    "rearm": rearm,
}


class WatchedRig(Rig):
    """Notes the tick at which each fault began, and the one at which it was armed again."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.faults = []

    def send(self):
        super().send()
        report = self.report
        ongoing = self.faults and self.faults[-1][2] is None
        if report.state == MotionState.FAULT and not ongoing:
            self.faults.append([report.reason, len(self.references), None])
        elif report.state.armed and ongoing:
            self.faults[-1][2] = len(self.references)

    def check_travel_after_faults(self, trusted_link):
        """What was sent already, braking from there, and for a blocked arm the way back."""
        execution = self.supervisor.execution
        limits = execution.limits
        sent_steps = FROZEN_STEPS if trusted_link else PLANNED_STEPS
        seconds = (sent_steps + 1) * STEP + execution.timeline.delay
        for reason, first, last in self.faults:
            path = np.vstack(self.references[first:last])
            speed = abs(path[1] - path[0]).max() * 1000
            speed = min(speed + limits.acceleration.max() * seconds, limits.velocity.max())
            allowed = speed * seconds + speed**2 / (2 * limits.acceleration.min())
            if reason.startswith("tracking error"):
                allowed += max(self.profile.tracking_limits + limits.max_jump)
            assert abs(np.diff(path, axis=0)).sum(axis=0).max() <= allowed, reason


def hostile(kind, rig, generator):
    """Draw a chunk of one kind that begins where the arm is."""
    count = int(generator.choice([2, 3, 24, 24, 24, 48]))
    steps = {
        "wander": generator.normal(0, 0.03, (count, 8)),
        "dash": np.tile(generator.uniform(-0.45, 0.45, 8), (count, 1)),
        "shake": 0.45 * (-1.0) ** np.arange(count)[:, None] * np.ones(8),
        "leap": generator.uniform(-0.45, 0.45, (count, 8)) * (generator.random((count, 8)) < 0.1),
        "junk": generator.choice([0, 0, 0, 1e300, np.nan, -np.inf, 3], (count, 8)),
    }[kind]
    with np.errstate(invalid="ignore"):
        return np.append(rig.arm.position, 0) + steps.cumsum(axis=0)


def pick(generator, options):
    return options[generator.integers(len(options))]


def draw_events(generator, names, ticks, most):
    """Up to `most` of the events, by the tick at which each happens."""
    count = generator.integers(most + 1)
    return {int(generator.integers(ticks)): pick(generator, names) for _ in range(count)}


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(60))
def test_no_limit_is_exceeded_and_nothing_jumps(seed):
    generator = np.random.default_rng(seed)
    all_kinds = ["wander", "dash", "shake", "leap"] * 3 + ["junk"]
    kinds = generator.choice(all_kinds, generator.integers(1, 9))
    longest_latencies = generator.choice([0, 0.6, 0.6, 5], generator.integers(1, 5))
    latencies = generator.uniform(0, longest_latencies)
    events = draw_events(generator, [*EVENTS, "rearm"], ticks=700, most=6)
    options = ExecutionOptions(pick(generator, MODES), pick(generator, [1.0, 1.0, 0.3]))
    controller = pick(generator, ["soft", "stiff"])
    edge = pick(generator, [0, 0.9, 1])
    jerk = pick(generator, [125, 20, 2000])
    release = pick(generator, ["jazzy", "humble"])

    robot = profile(controller=controller)
    changes = {"jerk": jerk, "tracking_error": 0.6 if controller == "soft" else None}
    joints = {
        name: joint.model_copy(update=changes) for name, joint in robot.arms[0].joints.items()
    }
    robot = robot.model_copy(
        update={"arms": (robot.arms[0].model_copy(update={"joints": joints}),)}
    )
    limits = Limits.of(robot)
    start = HOME + edge * (np.where(generator.random(7) < 0.5, limits.lower, limits.upper) - HOME)
    rig = WatchedRig(robot, start, options).start()
    rig.release = release
    policy = ScriptedPolicy(rig, lambda _: hostile(generator.choice(kinds), rig, generator), 0)
    for tick in range(700):
        policy.latency = latencies[policy.sequence % len(latencies)]
        rig.run(0.01, policy)
        EVENTS.get(events.get(tick), lambda _: None)(rig)
    rig.supervisor.stop("the end")
    rig.run(1.5)
    check(rig)
    rig.check_travel_after_faults(trusted_link=not LINK_EVENTS.keys() & events.values())
    assert is_still(rig)
    assert all(0 <= position <= 0.7929 for _, position in rig.grips)

    # An arm that never moves would pass all that. Once the cell is sound, this one must.
    rig.clock_error = 0
    mend(rig)
    run_until(rig, lambda: rig.supervisor.armed, lambda: rearm(rig), seconds=5)
    before = rig.arm.setpoint(rig.time)
    sequence = policy.sequence
    policy = ScriptedPolicy(rig, line(-0.3 * np.sign(before[0] or 1), start=before), 0)
    policy.sequence = sequence
    run_until(rig, lambda: abs(rig.arm.position - before)[0] > 0.05, policy, seconds=3)
    check(rig)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(15))
def test_a_speed_slider_slows_the_arm_and_hardly_steps_its_reference(seed):
    generator = np.random.default_rng(seed)
    factors = generator.choice([0, 0.1, 0.5, 0.8, 1], 3)
    events = draw_events(generator, ["a lost command", "lost commands", "stop"], ticks=450, most=2)
    rig = Rig(profile(), HOME, ExecutionOptions("continuous")).start()
    policy = ScriptedPolicy(rig, lambda _: hostile("dash", rig, generator), 0.05)
    rig.arm.scale_speed(0.5, rig.time)
    run_until(rig, lambda: abs(rig.arm.position - HOME).max() > 0.05, policy, seconds=2)
    for tick in range(450):
        factor = rig.arm.speed_scaling
        rig.arm.scale_speed(factor + np.clip(factors[tick // 150] - factor, -0.02, 0.02), rig.time)
        rig.run(0.01, policy)
        travel = abs(rig.references[-1][-1] - rig.references[-1][0]) / 0.009
        assert (travel <= rig.arm.speed_scaling * Limits.of(rig.profile).velocity + 1e-6).all()
        EVENTS.get(events.get(tick), lambda _: None)(rig)
    assert rig.report.state != MotionState.FAULT
    # The factor changes by 0.02 while a message is 10 ms on its way, at up to 1.8 rad/s.
    assert rig.arm.largest_step < 1e-3


@pytest.mark.heavy
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(8))
def test_nothing_moves_once_a_stop_has_ended_and_no_large_step_goes_unnoticed(seed, kind):
    outcome = run_link_episode(kind, seed)
    assert outcome.after_stop < 1e-12
    # A stream's step shows only beyond 1.5 tracking limits, and a setpoint's within its tolerance.
    assert outcome.noticed or outcome.step < (0.075 if kind == "forward" else 0.02)


@pytest.mark.heavy
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(5))
def test_the_fingertip_never_leaves_its_box(seed, mode):
    generator = np.random.default_rng(seed)
    box = {"x": [0.25, 0.5], "y": [-0.2, 0.15], "z": [0.08, 1]}
    robot = profile("demo", arm={"workspace": box | {"floor": "none"}})
    rig = Rig(robot, [-0.7, 1.45, 0.03], ExecutionOptions(mode), URDF).start()

    def dash(_):
        return rig.arm.position + np.outer(
            np.arange(24), generator.uniform(-1, 1, 3) * [0.1, 0.1, 0.01]
        )

    rig.run(6, ScriptedPolicy(rig, dash, 0.05))
    tips = (
        Description(URDF)
        .chain("fingertip", (0, 0, 0), rig.arm.names)
        .tip(np.vstack(rig.references))
    )
    lower, upper = np.transpose(list(box.values()))
    assert ((lower <= tips) & (tips <= upper)).all()
    assert any("workspace" in notice for notice in rig.notices)
    check(rig)
