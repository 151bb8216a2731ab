"""Late and lost messages and a moving speed slider, drawn from a seed."""

import numpy as np

from support.rig import TICK, Rig

_SOUND = {
    "commands_lost": False,
    "feedback_lost": False,
    "command_delay": TICK,
    "feedback_delay": 0,
}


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
