"""Running `dreamzero doctor` on a live robot, and reading what it prints."""

import re

_OWN = {"range": [-999, 999], "velocity": 0.5, "acceleration": 3, "jerk": 75, "floor": 0.0}
"""What only a user knows."""


def faults(output):
    """Return the lines of the doctor's output that name a fault."""
    return [line for line in output.splitlines() if line.startswith("FAULT")]


def examine(world, *options):
    """Return all that the doctor prints about a `World`, whose drivers run on meanwhile."""
    command = ["doctor", "--namespace", world.namespace, "--seconds", "2", "--robot", world.robot]
    _, output = world.run(*command, *options, model="--checkpoint" in options)
    return output


def filled_in(profile, points, **answers):
    """Replace each TODO in a profile's text as a user might, given all that `init` printed.

    Where `init` names a fault, the user insists on the value that it checked.
    """
    lines = profile.splitlines()
    for line, checked in re.findall(
        r"^TODO, line (\d+).*What was checked is `(.*)`$", points, re.M
    ):
        index = int(line) - 1
        unknown = f"{checked.partition(':')[0]}: TODO"
        assert unknown in lines[index]
        lines[index] = lines[index].replace(unknown, checked)
    known = _OWN | answers
    return re.sub(r"(\w+): TODO", lambda key: f"{key[1]}: {known[key[1]]}", "\n".join(lines) + "\n")
