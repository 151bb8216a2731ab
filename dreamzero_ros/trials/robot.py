"""What the trials need of a robot."""

from collections.abc import Callable, Mapping
from typing import Protocol

from dreamzero_ros.schema.parameters import Value
from dreamzero_ros.schema.trial import TrialNotice
from dreamzero_ros.trials.plan import TimeLimits
from dreamzero_ros.trials.results import TrialOutcome


class Robot(Protocol):
    """The two nodes. The arm is disarmed whenever a method returns or raises."""

    def idle(self) -> None:
        """Take what messages have come, pausing briefly if none has."""

    def parameters(self) -> dict[str, Value]:
        """The nodes' own parameters, whatever has been applied."""

    def apply(self, settings: Mapping[str, Value]) -> None:
        """Put settings in place of the last ones, and wait until the policy is ready with them.

        They last only as long as this process.
        """

    def fingerprints(self) -> dict[str, str]:
        """Those of the weights and profiles in use. Raises if what was applied has been lost."""

    def release(self) -> None:
        """Give the nodes their own settings back in haste, even after a signal."""

    def announce(self, notice: TrialNotice) -> None: ...

    def recording_problem(self) -> str:
        """Why the policy node's recording has ended early, or ""."""

    def has_judge(self) -> bool:
        """Whether anything publishes verdicts."""

    def take_verdicts(self) -> list[str]:
        """The texts that have come on the verdict topic since the last call."""

    def takeovers(self) -> int:
        """How often an operator has taken over in the newest run."""

    def go_home(self, stop_for: Callable[[], str], release: bool = False) -> bool:
        """Arm, and go home unless `stop_for` gives a reason to stop.

        Returns whether a gripper was left closed, as it is without `release`.
        """

    def perform(
        self,
        instruction: str,
        limits: TimeLimits,
        on_start: Callable[[int], None],
        stop_for: Callable[[], str],
    ) -> TrialOutcome:
        """Arm, and follow an instruction. `on_start` gets the id of its episode."""
