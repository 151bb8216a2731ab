"""Making ROS parameters, launch arguments and flags from the fields of a dataclass of options.

A ROS parameter cannot be None, so an optional field names the value that stands for None there.
`from_values` translates it, and no code behind that boundary sees it.
"""

from collections.abc import Mapping
from dataclasses import field, fields
from typing import Any, NamedTuple, TypeVar

from dreamzero_ros.schema.errors import DreamZeroError, check_choice, listing

Value = str | int | float | bool
Options = TypeVar("Options")

_TRUTHS = {"true": True, "false": False}


class Parameter(NamedTuple):
    """An option as ROS and the command line see it. Its type is that of its default."""

    default: Value
    description: str
    range: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    optional: bool = False
    """Whether the default stands for None."""

    @property
    def help(self) -> str:
        """The description, followed by the choices."""
        return f"{self.description}: {listing(self.choices)}" if self.choices else self.description

    def parse(self, name: str, text: str) -> Value:
        """The value that `text` spells. Raises if the parameter `name` cannot take it."""
        if isinstance(self.default, bool):
            if text.lower() not in _TRUTHS:
                raise DreamZeroError(f"{name} is {text!r}; give true or false")
            return _TRUTHS[text.lower()]
        if isinstance(self.default, str):
            if self.choices:
                check_choice(name, text, self.choices)
            return text
        assert self.range, "each number is declared with a range"
        lowest, highest = self.range
        try:
            if lowest <= (number := type(self.default)(text)) <= highest:
                return number
        except ValueError:
            pass
        kind = "an integer" if isinstance(self.default, int) else "a number"
        raise DreamZeroError(f"{name} is {text!r}; give {kind} from {lowest} to {highest}")

    def means_none(self, value: Value) -> bool:
        """Whether `value` leaves an optional parameter unset. Any negative float does."""
        if not self.optional:
            return False
        if isinstance(self.default, float):
            return float(value) < 0
        return value in (self.default, "")


def option(
    default: Value,
    description: str,
    range: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
) -> Any:
    """Declare a dataclass field that is also a parameter, a launch argument and a flag."""
    parameter = Parameter(default, description, range, choices)
    return field(default=default, metadata={"parameter": parameter})


def optional(
    description: str,
    range: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
    unset: Value = "",
) -> Any:
    """Declare an `option` whose default is None. As a ROS parameter, its default is `unset`."""
    parameter = Parameter(unset, description, range, choices, optional=True)
    return field(default=None, metadata={"parameter": parameter})


def parameters_of(kind: Any) -> dict[str, Parameter]:
    """The parameters that a dataclass of options declares, by name."""
    return {entry.name: entry.metadata["parameter"] for entry in fields(kind) if entry.metadata}


def from_values(kind: type[Options], values: Mapping[str, Any]) -> Options:
    """Build typed options from ROS parameters or parsed flags. Other names are ignored.

    A name that is absent or None, like a flag that was left out, keeps its default.
    """
    given = {}
    for entry in fields(kind):  # type: ignore[arg-type]
        value = values.get(entry.name)
        parameter = entry.metadata.get("parameter")
        if value is not None and not (parameter and parameter.means_none(value)):
            given[entry.name] = value
    return kind(**given)


def changed(options: Any, kind: Any) -> dict[str, Any]:
    """The fields of the dataclass `kind` that are not at their defaults in `options`."""
    return {
        entry.name: getattr(options, entry.name)
        for entry in fields(kind)
        if getattr(options, entry.name) != entry.default
    }
