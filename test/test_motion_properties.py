"""Whatever comes, and whenever, the controller's curve keeps to its limits and ends at rest."""

import numpy as np
from arms import URDF, check, is_still
from hypothesis import given, settings
from hypothesis import strategies as st
from robots import HOME, profile

from benchmarks.rig import Rig, ScriptedPolicy
from dreamzero_ros.motion.execution import MODES, Settings
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.robot.description import Description
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.reports import PolicyReport
from dreamzero_ros.schema.time import SECOND


def rearm(rig):
    rig.task, rig.joints_silent, rig.arm.blocked = PolicyReport(1, 1, "a task"), False, False
    # As a controller would report it. A blocked or soft arm is somewhere else.
    positions = dict(zip(rig.arm.names, rig.arm.reference(rig.time), strict=True))
    rig.supervisor.watchdog.references = {name: (rig.now.ros, x) for name, x in positions.items()}
    try:
        if not rig.clock_error:
            rig.supervisor.arm(rig.now)
    except DreamZeroError:
        pass
    rig.supervisor.watchdog.references = {}


EVENTS = {
    "stop": lambda rig: rig.supervisor.stop("test"),
    "block": lambda rig: setattr(rig.arm, "blocked", True),
    "silent joints": lambda rig: setattr(rig, "joints_silent", True),
    "dead policy": lambda rig: setattr(rig, "task", None),
    "new instruction": lambda rig: setattr(rig, "task", PolicyReport(1, rig.time % 997, "other")),
    "no instruction": lambda rig: setattr(rig, "task", PolicyReport(2, 2, "")),
    "clock jump": lambda rig: setattr(rig, "clock_error", rig.clock_error + 3 * SECOND),
    "short freeze": lambda rig: rig.freeze(0.18),
    "long freeze": lambda rig: rig.freeze(0.9),
    "rearm": rearm,
}


def hostile(kind, rig, generator):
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


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    kinds=st.lists(st.sampled_from(["wander", "dash", "shake", "leap"] * 3 + ["junk"]), min_size=1),
    latencies=st.lists(st.floats(0, 0.6) | st.floats(0, 5), min_size=1, max_size=4),
    events=st.dictionaries(st.integers(0, 699), st.sampled_from([*EVENTS, "rearm"]), max_size=5),
    options=st.builds(Settings, st.sampled_from(MODES), st.sampled_from([1.0, 1.0, 0.3])),
    controller=st.sampled_from(["soft", "stiff"]),
    edge=st.sampled_from([0, 0.9, 1]),
    jerk=st.sampled_from([125, 20, 2000]),
)
def test_no_limit_is_exceeded_and_nothing_jumps(
    seed, kinds, latencies, events, options, controller, edge, jerk
):
    robot, generator = profile(controller=controller), np.random.default_rng(seed)
    changes = {"jerk": jerk, "tracking_error": 0.6}
    joints = {
        name: joint.model_copy(update=changes) for name, joint in robot.arms[0].joints.items()
    }
    robot = robot.model_copy(
        update={"arms": (robot.arms[0].model_copy(update={"joints": joints}),)}
    )
    limits = Limits.of(robot)
    start = HOME + edge * (np.where(generator.random(7) < 0.5, limits.lower, limits.upper) - HOME)
    rig = Rig(robot, start, options).start()
    policy = ScriptedPolicy(rig, lambda _: hostile(generator.choice(kinds), rig, generator), 0)
    for tick in range(700):
        policy.latency = latencies[policy.sequence % len(latencies)]
        rig.run(0.01, policy)
        EVENTS.get(events.get(tick), lambda _: None)(rig)
    rig.supervisor.stop("the end")
    rig.run(1.5)
    check(rig)
    assert is_still(rig)
    assert all(0 <= position <= 0.7929 for _, position in rig.grips)


@settings(max_examples=10)
@given(seed=st.integers(0, 2**32), mode=st.sampled_from(MODES))
def test_the_fingertip_never_leaves_its_box(seed, mode):
    generator, box = (
        np.random.default_rng(seed),
        {"x": [0.25, 0.5], "y": [-0.2, 0.15], "z": [0.08, 1]},
    )
    rig = Rig(
        profile("demo", arm={"workspace": box}), [-0.7, 1.45, 0.03], Settings(mode), URDF
    ).start()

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
