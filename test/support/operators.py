"""A scripted operator beside a `Rig`, and seeded episodes in which one does the worst."""

from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.schema.events import Refusal
from dreamzero_ros.schema.options import MODES
from support.arms import run_until
from support.rig import TICK, TYPES, Rig, ScriptedPolicy, header, joint_state

LEADER = {"leader": "leader/joint_states"}
TWIST = {"twist": "mouse/twist", "gripper": {"topic": "joy", "button": 1}}
_REARMING = 60
"""The ticks for which the pedal is let go before arming."""


def takeover(*devices):
    """The section of a profile, with a pedal that is a Bool."""
    return {"pedal": "pedal", "devices": list(devices)}


def joy(*buttons):
    return TYPES["sensor_msgs/msg/Joy"](header(0), np.empty(0, "f"), np.array(buttons, "i"))


def twist_stamped(values, frame=""):
    parts = (TYPES["geometry_msgs/msg/Vector3"](*part) for part in np.reshape(values, (2, 3)))
    own = header(0)
    own.frame_id = frame
    return TYPES["geometry_msgs/msg/TwistStamped"](own, TYPES["geometry_msgs/msg/Twist"](*parts))


class Operator:
    """Publishes its attributes on every tick of a rig, except on the topics that are `silent`."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.pressed = False
        self.leader = np.zeros(len(rig.position))
        self.triggers = rig.grippers
        """The leader's position for each gripper."""
        self.twist = np.zeros(6)
        self.frame = ""
        self.button = False
        self.silent: set[str] = set()
        self.period = TICK
        rig.inputs.append(self._publish)

    def move(self, way, seconds, each_tick=lambda: None):
        """Take the leader along a straight line."""
        for _ in range(ticks := round(100 * seconds)):
            self.leader = self.leader + np.divide(way, ticks)
            self._rig.run(0.01, each_tick)

    def _publish(self) -> None:
        rig = self._rig
        names = [*rig.profile.driven_joints, *self.triggers]
        messages = {
            "pedal": SimpleNamespace(data=self.pressed),
            LEADER["leader"]: joint_state(0, names, [*self.leader, *self.triggers.values()]),
            TWIST["twist"]: twist_stamped(self.twist, self.frame),
            "joy": joy(0, self.button),
        }
        for topic in sorted(messages.keys() - self.silent) if rig.time % self.period == 0 else ():
            rig.supervisor.takeover.add(topic, messages[topic], rig.now)


def with_operator(rig):
    operator = Operator(rig)
    operator.leader += 2.5  # Far from the arm.
    return rig.start(), operator


def press(rig, operator, each_tick=lambda: None):
    operator.pressed = True
    run_until(rig, lambda: rig.supervisor.takeover.plan, each_tick)
    return rig.arm.setpoint(rig.time)


@dataclass(frozen=True)
class Outcome:
    """What happened in one episode."""

    contacts: set[tuple[str, ...]]
    shares: np.ndarray
    """The largest share of its limit that a velocity, an acceleration and a jerk reached."""
    in_range: bool
    unbidden: float
    """How far the setpoint moved while it had to be held, once it had had the time to brake."""
    followed: float
    """The longest way that a joint went for the operator, in radians."""
    takeovers: int
    faults: list[str]


def hostile_profile(cell, seed, checked=True):
    """Leaders and twists take turns, and so do stiff and soft arms."""
    devices = [
        dict(TWIST, speed=[0.8, 3]) if seed // 2 % 2 and index == 0 else dict(LEADER)
        for index in range(len(cell.content["arms"]))
    ]
    if not cell.content["grippers"]:
        devices[0].pop("gripper", None)
    controller = "soft" if seed // 4 % 2 else "stiff"
    return cell.profile(checked, takeover=takeover(*devices), controller=controller)


def run_episode(cell, profile, judge, seed, aims) -> Outcome:
    """Policy and operator both head for `aims`, which are forbidden, among all sorts of trouble."""
    generator = np.random.default_rng(seed)
    rig = cell.rig(profile, MODES[seed % 2])
    operator = Operator(rig)
    operator.leader = generator.uniform(-3, 3, len(rig.position))
    operator.period = TICK * int(generator.choice([1, 2, 5]))
    rig.run(0.05)
    rig.start()
    aim = aims[0]

    def chunk(_):
        way = aim - rig.position
        rows = rig.position + np.outer((np.arange(24) / 12 / abs(way).max()).clip(max=1.2), way)
        return np.hstack([rows, np.tile(list(rig.grippers.values()), (24, 1))])

    policy = ScriptedPolicy(rig, chunk, latency=0.05)
    devices = {LEADER["leader"], TWIST["twist"]}
    held = []
    following = []
    measured = []
    for _ in range(10):
        aim = aims[generator.integers(len(aims))]
        trouble = generator.choice(["", "", "", "", "", "device", "pedal", "stop", "leap", "nan"])
        operator.pressed = generator.random() < 0.75
        operator.silent = {"device": devices, "pedal": {"pedal"}}.get(trouble, set())
        if trouble == "stop":
            rig.supervisor.stop("a test")
        elif trouble == "leap":
            operator.leader = generator.uniform(-7, 7, len(rig.position))
        elif trouble != "pedal" and not rig.supervisor.armed:
            _arm_again(rig, operator)
            held += [False] * _REARMING
            following += [False] * _REARMING
        is_held = trouble in ("stop", "pedal") or (
            trouble in ("device", "nan") and operator.pressed
        )
        way = aim - rig.position
        speed = way / abs(way).max() * generator.uniform(0.5, 6) / 100
        twist = generator.normal([0, 0, -0.3, 0, 0, 0], 0.7)
        operator.twist = twist * (np.nan if trouble == "nan" else 1)
        leader = operator.leader
        for tick in range(130 if is_held else generator.choice([1, 5, 30, 100, 200])):
            leader = leader + speed + generator.normal(0, 0.002, len(speed))
            operator.leader = leader * (np.nan if trouble == "nan" else 1)
            operator.button = generator.random() < 0.02
            rig.run(0.01, policy)
            measured.append(rig.position)
            held.append(is_held and tick > 110)
            following.append(rig.supervisor.takeover.plan is not None)
        operator.leader = leader
    rig.supervisor.stop("the end")
    rig.run(1)
    return _judged(rig, judge, np.array(held), np.array(following), measured)


def _arm_again(rig, operator) -> None:
    pressed, operator.pressed = operator.pressed, False
    rig.run(_REARMING / 100)
    with suppress(Refusal):
        rig.supervisor.arm(rig.now)
    operator.pressed = pressed


def _judged(rig, judge, held, following, measured) -> Outcome:
    limits: Limits = rig.supervisor.execution.limits
    path = np.vstack(rig.references)
    ticks = np.array(rig.references[-100 - len(held) : -100])
    moves = abs(np.diff(ticks, axis=1)).sum(axis=1)
    bounds = enumerate((limits.velocity, limits.acceleration, limits.jerk), 1)
    poses = [*path[::5], *(measured if rig.profile.controller == "soft" else ())]
    return Outcome(
        contacts=set().union(*map(judge.contacts, poses)),
        shares=np.array([(abs(np.diff(path, n, axis=0)) * 1000**n / b).max() for n, b in bounds]),
        in_range=bool(((limits.lower <= path) & (path <= limits.upper)).all()),
        unbidden=float(moves[held].sum()),
        followed=float(moves[following].sum(axis=0).max()),
        takeovers=sum(reason.code == "taken_over" for reason in rig.reasons("notice")),
        faults=[reason.code for reason in rig.reasons("fault")],
    )
