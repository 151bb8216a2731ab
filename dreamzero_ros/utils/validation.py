"""Reading the YAML files that users type, with errors that name the line and the fix."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from dreamzero_ros.schema.errors import DreamZeroError
from dreamzero_ros.utils.documents import check_yaml_size, line_of

Model = TypeVar("Model", bound=BaseModel)
Place = tuple[str | int, ...]
"""The keys and indices that lead to a value."""

MAX_BYTES = 1 << 20

_MAX_VALUES = 100_000
_NUMBER = "give a valid number, with a point for decimals and no unit"
_MAPPING = "give keys with their values"
_LIST = "give a list in square brackets"
_SWITCH = "give true or false"
_WORDS = {
    "missing": "it is missing",
    "float_parsing": _NUMBER,
    "float_type": _NUMBER,
    "int_parsing": "give a whole number",
    "int_type": "give a whole number",
    "int_from_float": "give a whole number",
    "finite_number": "give a finite number",
    "greater_than": "give a number above {gt:g}",
    "greater_than_equal": "give {ge:g} or more",
    "less_than": "give a number below {lt:g}",
    "less_than_equal": "give {le:g} or less",
    "bool_parsing": _SWITCH,
    "bool_type": _SWITCH,
    "literal_error": "give {expected}",
    "string_type": "give text, in quotes if it looks like a number or has a brace or a colon",
    "string_too_short": "it is empty",
    "string_too_long": "give at most {max_length} characters",
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "list_type": _LIST,
    "tuple_type": _LIST,
    "too_short": "give at least {min_length}",
    "too_long": "give at most {max_length} values",
}


class StrictLoader(yaml.SafeLoader):
    """A YAML loader that refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class Form:
    """A YAML file that has been parsed, and still knows the line of each value."""

    def __init__(
        self,
        text: str | bytes,
        origin: str,
        error: type[DreamZeroError],
        loader: type[StrictLoader] = StrictLoader,
    ) -> None:
        """`origin` names the file in the message of an `error`."""
        self._origin = origin
        self._error = error
        try:
            check_yaml_size(text, loader, _MAX_VALUES)
            self.content = yaml.load(text, loader)
        except yaml.MarkedYAMLError as cause:
            hint = _hint(str(cause.problem), text)
            raise error(f"{origin}, line {line_of(cause)}: {cause.problem}{hint}") from None
        except (yaml.YAMLError, ValueError) as cause:
            raise error(f"{origin} is not YAML in UTF-8: {cause}") from None
        self._root = yaml.compose(text, loader)

    def error_at(self, place: Sequence[str | int], message: str) -> DreamZeroError:
        return self._error(f"{self._origin}, line {self._line(place)}: {message}")

    def validated(
        self, kind: type[Model], content: object, explain: Callable[[Mapping[str, Any]], str]
    ) -> Model:
        """Make a model of the file's `content`. `explain` words each of pydantic's errors."""
        try:
            return kind.model_validate(content)
        except ValidationError as error:
            name_of_whole = (kind.model_config.get("title") or kind.__name__).lower()
            problems = []
            for problem in error.errors():
                if problem["type"] == "too_short" and problem["input"]:
                    continue  # Only because its items were refused, which is said already.
                place = place_of(problem)
                message = explain(problem)
                unknown = re.match(r"unknown key '(.*?)'", message)
                line = self._line((*place, unknown[1]) if unknown else place or message.split()[:1])
                name = ".".join(map(str, place)) or name_of_whole
                problems.append(f"line {line}: {name}: {message}")
            raise self._error(f"{self._origin}, " + "\n  ".join(problems[:8])) from None

    def _line(self, place: Sequence[str | int]) -> int:
        """The line number of the deepest part of `place` that the file has."""
        node: Any = self._root
        mark = node.start_mark
        for part in place:
            if isinstance(node, yaml.SequenceNode) and part in range(len(node.value)):
                node = node.value[int(part)]
                mark = node.start_mark
            elif isinstance(node, yaml.MappingNode):
                for key, value in node.value:
                    if key.value == part:
                        node = value
                        mark = key.start_mark
        return mark.line + 1


def place_of(problem: Mapping[str, Any]) -> Place:
    """The place of one of pydantic's errors, without pydantic's own marks."""
    return tuple(part for part in problem["loc"] if not re.fullmatch(r"<\w+>|\[key]", str(part)))


def reworded(problem: Mapping[str, Any], example: str) -> str:
    """One of pydantic's errors in the words of the file's writer, with any `example`."""
    if problem["type"] not in _WORDS:  # Our own checks have chosen their words.
        return problem["msg"].removeprefix("Value error, ")
    words = _WORDS[problem["type"]].format_map(problem.get("ctx", {}))
    return f"{words}; for example `{example}`" if example else words


def _hint(problem: str, text: str | bytes) -> str:
    """Name what pasting leaves in a file, which YAML's own message does not."""
    content = text.encode() if isinstance(text, str) else text
    if r"\t" in problem:
        return "; use spaces, not tabs"
    if b"```" in content:
        return "; remove the lines with ```, which are Markdown's"
    for number, line in enumerate(content.splitlines(), 1):
        if "\N{NO-BREAK SPACE}".encode() in line:
            return f"; line {number} has a no-break space (U+00A0), so type a plain one there"
    return ""
