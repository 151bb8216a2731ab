"""What can go wrong with an armed robot's motion, although all its inputs are sound."""

from dreamzero_ros.motion.execution import Execution
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.watchdog import Watchdog
from dreamzero_ros.schema.events import Reason, first
from dreamzero_ros.schema.time import SECOND, nanoseconds

_STUCK_AFTER = 10 * SECOND
"""A chunk that moves neither its row nor the arm for this long is a fault."""


def motion_fault(
    execution: Execution, watchdog: Watchdog, chunk_timeout: float, now: Now
) -> Reason | None:
    """A failed gripper, a blocked or stuck arm, or an overdue chunk. Call it on every tick."""
    if problem := first(gripper.problem for gripper in execution.grippers):
        return problem
    if problem := watchdog.tracking_problem(execution.link.possible, execution.clock, now):
        return problem
    if execution.without_headway_for(now) > _STUCK_AFTER:
        # Otherwise a chunk from long ago could suddenly go on.
        text = (
            f"a chunk made no headway for {_STUCK_AFTER // SECOND} s; if ticks are late, "
            "keep a core free for the motion node"
        )
        return Reason("no_progress", text)
    waited = now.steady - execution.wanted_steady
    if execution.pacing.wanted_since and waited > nanoseconds(chunk_timeout):
        text = (
            f"no chunk came for {chunk_timeout:g} s; see the policy node, or raise timeouts.chunk"
        )
        return Reason("chunk_timeout", text)
    return None
