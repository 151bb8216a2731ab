"""Hostile episodes on a set-up that the seed draws too, with what goes wrong in labs."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dreamzero_ros.schema import DreamZeroError
from support import cells
from support.flawed_urdfs import FLAWS, with_flaw
from support.hostile_episodes import Judge, Outcome, run_episode
from support.hostile_links import KINDS

_CELLS = cells.CELLS | {
    "panda on a rail": cells.panda_on_a_rail,
    "panda beside an observed one": cells.panda_beside_an_observed_one,
}
_FLAWED_LINKS = ("link3", "link5", "link6", "hand", "forearm_link", "wrist_1_link")


@dataclass(frozen=True)
class SetUp:
    """A cell, and what is amiss in it."""

    cell: str
    mistake: str
    """A flaw of the URDF, `no floor`, `no URDF`, `unmeasured` for the undriven joints, or ""."""
    controller: str
    troubled: str
    """The kind of the controllers if their link gives trouble, or ""."""

    @classmethod
    def drawn(cls, seed: int) -> "SetUp":
        generator = np.random.default_rng([1, seed])
        cell = str(generator.choice(list(_CELLS)))
        mistakes = [*FLAWS, "no floor", "no URDF", "unmeasured"]
        mistake = str(generator.choice(mistakes)) if generator.random() < 0.35 else ""
        kinds = [kind for kind in ("", *KINDS) if kind != "forward" or cell == "ur5"]
        controller = str(generator.choice(["stiff", "soft"]))
        return cls(cell, mistake, controller, str(generator.choice(kinds)))

    def run(self, seed: int, folder: Path) -> Outcome | None:
        """Returns None if the robot is refused. No option is set but the floor and the boxes."""
        cell = _CELLS[self.cell]()
        judge = Judge(cell)
        content = cell.content | {"controller": self.controller}
        content["collisions"] = {"boxes": content["collisions"].get("boxes", {})}
        for arm in (arm for arm in content["arms"] if "output" in arm):
            arm |= {"output": "positions"} if self.troubled == "forward" else {}
            if (self.troubled, self.controller) == ("forward", "soft"):  # Or it would be refused.
                arm |= {"limits": {"tracking_error": 0.35}}
            arm |= {"workspace": None} if self.mistake == "no floor" else {}
        cell = replace(cell, content=content)
        if self.mistake in FLAWS:
            names = cell.urdf.split('<link name="')[1:]
            links = [n for name in names if (n := name.partition('"')[0]).endswith(_FLAWED_LINKS)]
            flawed = with_flaw(cell.urdf, links[seed % len(links)], self.mistake, folder)
            cell = replace(cell, published=flawed)
        elif self.mistake == "no URDF":
            cell = replace(cell, urdf="")
        elif self.mistake == "unmeasured":
            cell = replace(cell, undriven={})
        try:
            return run_episode(cell, cell.profile(), judge, seed, self.troubled)
        except DreamZeroError:
            return None
