"""A profile's text, with a comment beside whatever is unsure or unknown."""

import math
import textwrap
from collections.abc import Callable, Sequence

import yaml

from dreamzero_ros.robot.profile.errors import TODO

CHECK = "CHECK"

Ask = Callable[[str], str]
"""Puts a question to the user. The answer is "" if there is none, or nobody to ask."""

_WIDTH = 100


class Sheet:
    """Lines of YAML. Names from a robot may be any text, so they never pass into it unquoted."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self.open_points: list[str] = []
        """Each value that is to be filled in or checked, with the number of its line."""

    @property
    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def blank(self) -> None:
        self._lines.append("")

    def comment(self, text: str, indent: int = 0) -> None:
        plain = "".join(letter if letter.isprintable() else " " for letter in text)
        lines = textwrap.wrap(plain, _WIDTH - indent - 2, break_long_words=False)
        self._lines += [f"{' ' * indent}# {line}" for line in lines]

    def heading(self, key: str, indent: int = 0) -> None:
        self._lines.append(f"{' ' * indent}{_flow(key)}:")

    def names(self, key: str, names: Sequence[str], indent: int, doubt: str = "") -> None:
        """Write a list with a name on each line, so that they are easy to reorder."""
        self._mark(CHECK, key, doubt, indent)
        self.heading(key, indent)
        self._lines += [f"{' ' * indent}  - {_flow(name)}" for name in names]

    def entry(
        self, key: str, value: object, indent: int = 0, doubt: str = "", first: bool = False
    ) -> None:
        """Write a key. `doubt` says what the user must do. The `first` key begins a list item."""
        unknown = TODO in (value.values() if isinstance(value, dict) else [value])
        self._mark(TODO if unknown else CHECK, key, doubt, indent)
        margin = " " * (indent - 2) + "- " if first else " " * indent
        self._lines.append(f"{margin}{_flow(key)}: {_flow(value)}")

    def _mark(self, mark: str, key: str, doubt: str, indent: int) -> None:
        if doubt:
            self.comment(f"{mark}: {doubt}", indent)
            self.open_points.append(f"{mark}, line {len(self._lines) + 1}, {key}: {doubt}")


def ask_number(ask: Ask, question: str, first_answer: str | None = None) -> float | None:
    """Ask until the answer is a number, or empty."""
    answer = ask(question) if first_answer is None else first_answer
    while answer:
        try:
            if math.isfinite(number := float(answer)):
                return number
        except ValueError:
            pass
        answer = ask("Give a number, with a point for decimals and no unit")
    return None


def _flow(value: object) -> str:
    """A value as YAML on one line."""
    multiline = isinstance(value, str) and not value.isprintable()
    text = yaml.safe_dump(
        [value],
        default_flow_style=True,
        default_style='"' if multiline else None,
        width=math.inf,
        sort_keys=False,
        allow_unicode=True,
    )
    return text.strip()[1:-1]
