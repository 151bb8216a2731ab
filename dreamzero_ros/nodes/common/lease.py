"""Settings that a program has set only for as long as it lives."""

from collections.abc import Callable, Mapping

from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.parameters import Value

LEASE_SECONDS = 5.0
"""How long a lease lasts unless it is renewed."""


class Lease:
    """Puts a node's own settings back when the program that changed them falls silent.

    The node does that, because a program that is killed cannot. Times are steady seconds.
    """

    def __init__(self, adjust: Callable[[Mapping[str, Value]], None]) -> None:
        """`adjust` sets parameters, all or none, and raises DreamZeroError if it cannot."""
        self._adjust = adjust
        self._ends = 0.0
        self.own: dict[str, Value] = {}
        """What the leased parameters go back to."""
        self.settings: dict[str, Value] = {}
        """What they are now."""
        self.problem = ""
        """Why the lease has lapsed and is still in effect. The robot must not move meanwhile."""

    def grant(self, current: Mapping[str, Value], wanted: Mapping[str, Value], now: float) -> None:
        """Replace any lease with one of the `wanted` settings. With none, that ends it."""
        own = {**current, **self.own}
        self._adjust(own | dict(wanted))
        self.own = {name: own[name] for name in wanted}
        self.settings = dict(wanted)
        self.problem = ""
        self._ends = now + LEASE_SECONDS

    def renew(self, now: float) -> None:
        """A lease that has lapsed is not renewed."""
        if not self.problem:
            self._ends = now + LEASE_SECONDS

    def expire(self, current: Mapping[str, Value], now: float) -> bool:
        """End a lease that has lapsed, and return whether that was done. Call it often."""
        if not self.settings or now < self._ends:
            return False
        try:
            self.grant(current, {}, now)
        except DreamZeroError as error:
            self.problem = (
                "`dreamzero trials` is dead or silent, and its variant's settings cannot be taken "
                f"back yet: {error}"
            )
        return not self.problem
