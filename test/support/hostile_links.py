"""Episodes in which messages are late or lost and the speed slider moves, drawn from a seed."""

from dataclasses import dataclass

import numpy as np

from dreamzero_ros.schema.options import MODES, ExecutionOptions
from dreamzero_ros.schema.reports import MotionState
from support.rig import TICK, Rig, ScriptedPolicy
from support.robots import UR_START, profile

KINDS = ("jazzy", "ur_jazzy", "ur_zero", "humble", "forward")
_SOUND = {
    "commands_lost": False,
    "feedback_lost": False,
    "command_delay": TICK,
    "feedback_delay": 0,
}


@dataclass(frozen=True)
class LinkOutcome:
    """What the controller's setpoint did in one episode, in radians."""

    step: float
    """Its largest jump."""
    noticed: bool
    """Whether there was a fault, or after the stop a word of a jump."""
    after_stop: float
    """How far it moved once the motion node took the stop for ended."""
    travel: float


def _trouble(generator: np.random.Generator) -> dict[str, object]:
    troubles: list[dict[str, object]] = [
        {"commands_lost": True},
        {"feedback_lost": True},
        {"commands_lost": True, "feedback_lost": True},
        {"command_delay": int(generator.choice([3, 6, 12, 20, 30, 50])) * TICK},
        {"feedback_delay": int(generator.choice([2, 6, 12])) * TICK},
    ]
    return troubles[generator.integers(len(troubles))]


class Spells:
    """Two spells of trouble on the link, and two moves of the slider. All are over in the end."""

    def __init__(
        self, rig: Rig, generator: np.random.Generator, stop_at: int, slider: bool
    ) -> None:
        self._rig = rig
        self._changes = {}
        for begins in sorted(generator.integers(0, stop_at + 30, 2)):
            self._changes[begins] = _SOUND | _trouble(generator)
            self._changes[begins + generator.choice([4, 10, 20, 40, 100])] = _SOUND
        moves = {generator.integers(260): generator.choice([0, 0.2, 0.6, 1, 1]) for _ in range(2)}
        self._moves = moves | {stop_at + 251: 1.0} if slider else {}
        self._slider = 1.0

    def advance(self, tick: int) -> None:
        rig = self._rig
        vars(rig).update(self._changes.get(tick, {}))
        self._slider = self._moves.get(tick, self._slider)
        factor = rig.arm.speed_scaling
        for arm in rig.arms.values():
            arm.scale_speed(factor + np.clip(self._slider - factor, -0.05, 0.05), rig.time)


def run_link_episode(kind: str, seed: int) -> LinkOutcome:
    """Dash about with a UR5e through two spells of trouble, stop, and then mend everything."""
    generator = np.random.default_rng(seed)
    streamed = kind == "forward"
    robot = profile("ur5e", arm={"output": "positions"} if streamed else {})
    rig = Rig(robot, UR_START, ExecutionOptions(MODES[seed % 2]))
    rig.release = None if streamed else kind
    rig.state_period = int(generator.choice([1, 1, 2, 4])) * TICK
    rig.run(0.1)
    rig.start()

    def dash(_: float) -> np.ndarray:
        rows = rig.position + np.outer(np.arange(24), generator.uniform(-0.07, 0.07, 6))
        return np.column_stack([rows, np.zeros(24)])

    policy = ScriptedPolicy(rig, dash, generator.uniform(0.02, 0.3))
    stop_at = generator.integers(60, 260)
    spells = Spells(rig, generator, stop_at, slider=not streamed)
    noticed = False
    ended = None
    for tick in range(stop_at + 450):
        spells.advance(tick)
        rig.run(0.01, policy)
        noticed |= rig.report.state == MotionState.FAULT
        if tick == stop_at:
            rig.supervisor.stop("the end")
        if ended is None and not rig.supervisor.armed and rig.supervisor.at_rest(rig.now):
            ended = len(rig.references)
    assert ended is not None, "the stop never ended"
    rig.run(0.01)
    path = np.vstack(rig.references)
    moves = abs(np.diff(path, axis=0))
    return LinkOutcome(
        step=moves.max() if streamed else rig.arm.largest_step,
        noticed=noticed or bool(rig.supervisor.execution.link.problem),
        after_stop=np.ptp(np.vstack(rig.references[ended:]), axis=0).max(),
        travel=moves.sum(axis=0).max(),
    )
