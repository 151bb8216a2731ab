"""Episodes in which messages are late or lost and the speed slider moves, drawn from a seed."""

from dataclasses import dataclass

import numpy as np

from dreamzero_ros.schema.options import MODES, ExecutionOptions
from dreamzero_ros.schema.reports import MotionState
from support.link_trouble import Spells
from support.rig import TICK, Rig, ScriptedPolicy
from support.robots import UR_START, profile

KINDS = ("jazzy", "ur_jazzy", "ur_zero", "humble", "forward")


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
