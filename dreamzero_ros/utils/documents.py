"""Parsing users' YAML and JSON, within bounds that a few bytes cannot get round."""

import json
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_VALUES = 1_000_000
"""The most values that a YAML document may have once its aliases are written out."""

_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def load_json(text: str | bytes) -> Any:
    """Parse JSON. Raises ValueError, with a message of one line."""
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def load_yaml(text: str | bytes) -> Any:
    """Parse YAML. Raises ValueError, with a message of one line."""
    try:
        check_yaml_size(text, _FAST_LOADER)
        return yaml.load(text, _FAST_LOADER)
    except yaml.MarkedYAMLError as error:
        raise ValueError(f"line {line_of(error)}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def line_of(error: yaml.MarkedYAMLError) -> int:
    return error.problem_mark.line + 1 if error.problem_mark else 1


def check_yaml_size(text: str | bytes, loader: Any, most: int = MAX_VALUES) -> None:
    """Raise a YAML error for a document that is too deep, or that its aliases make too large.

    It reads only the parser's events, so nothing of that size is ever built.
    """
    values = 0
    anchor_sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    """The anchor of each collection that has begun, and the count of values before it."""
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, values))
            anchor_sizes[event.anchor] = most  # An alias inside its own anchor never ends.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            anchor_sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values += anchor_sizes.get(event.anchor, 1)
        else:
            values += 1
        mark: Any = event.start_mark
        if len(unfinished) > MAX_DEPTH:
            raise yaml.MarkedYAMLError(None, None, _TOO_DEEP, mark)
        if values > most:
            problem = f"with its aliases written out, it has more than {most:,} values"
            raise yaml.MarkedYAMLError(None, None, problem, mark)
