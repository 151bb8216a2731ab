"""A profile's YAML, with a comment above whatever is unsure or unknown."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from io import StringIO
from operator import getitem
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentedSeq
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from dreamzero_ros.robot.profile.errors import TODO
from dreamzero_ros.utils.text import printable
from dreamzero_ros.utils.validation import Place

CHECK = "CHECK"

Section = dict[str, Any]
"""A mapping in a profile. Any value in it may be `Commented`."""

_WIDTH = 100


class Inline(Section):
    """A mapping that is written on one line, as a tuple is. A dict or a list takes several."""


@dataclass(frozen=True)
class Commented:
    """A value and its comment. With the mark TODO, the file has that word in the value's place."""

    value: Any
    comment: str
    mark: str = ""


def todo(placeholder: object, comment: str = "") -> Commented:
    """A value that only the user knows. The `placeholder` serves to check the rest."""
    return Commented(placeholder, comment, TODO)


def is_todo(value: object) -> bool:
    return isinstance(value, Commented) and value.mark == TODO


def unsure(value: object, doubt: str) -> Commented:
    """A value that the user should check, if there is any `doubt`."""
    return Commented(value, doubt, CHECK)


def plain(value: Any) -> Any:
    """The data without its comments, and with the placeholder of each TODO."""
    if isinstance(value, Commented):
        return plain(value.value)
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


class _Resolver(VersionedResolver):
    """Has whatever quoted that a profile's reader, of YAML 1.1, would not take for text."""

    processing_version = (1, 1)


class Document:
    """The text of a profile's `content`."""

    def __init__(self, content: Section) -> None:
        self._marked: list[tuple[Place, Commented]] = []
        self._yaml = YAML()
        self._yaml.Resolver = _Resolver
        self._yaml.width = 1 << 20
        self._yaml.indent(mapping=2, sequence=4, offset=2)
        stream = StringIO()
        self._yaml.dump(self._node(content, ()), stream)
        self.text = stream.getvalue()

    def open_points(self) -> Iterator[str]:
        """Each value that is to be filled in or checked, with the number of its line."""
        root = self._yaml.load(self.text)
        for (*path, key), each in self._marked:
            line, _ = reduce(getitem, path, root).lc.key(key)
            yield f"{each.mark}, line {line + 1}, {key}: {each.comment}"

    def _node(self, value: Any, place: Place) -> Any:
        if isinstance(value, Commented):
            return TODO if value.mark == TODO else self._node(value.value, place)
        node: Any
        if isinstance(value, dict):
            node = CommentedMap()
            for key, entry in value.items():
                if not isinstance(value, Inline):
                    self._comment(node, (*place, key), entry)
                node[self._node(key, place)] = self._node(entry, (*place, key))
        elif isinstance(value, list | tuple):
            node = CommentedSeq(self._node(each, (*place, i)) for i, each in enumerate(value))
        elif isinstance(value, str) and not value.isprintable():  # A robot's names may be any text.
            return DoubleQuotedScalarString(value)
        else:
            return value
        if isinstance(value, Inline | tuple):
            node.fa.set_flow_style()
        return node

    def _comment(self, node: CommentedMap, place: Place, entry: Any) -> None:
        indent = 2 * (len(place) - 1)
        lines = []
        for each in _comments(entry):
            text = printable(f"{each.mark}: {each.comment}" if each.mark else each.comment)
            lines += textwrap.wrap(text, _WIDTH - indent - 2, break_long_words=False)
            if each.mark:
                self._marked.append((place, each))
        if node and not indent and (lines or isinstance(entry, list)):
            lines.insert(0, "")
        if lines:
            node.yaml_set_comment_before_after_key(place[-1], "\n".join(lines) + "\n", indent)


def _comments(value: Any) -> Iterator[Commented]:
    """Those that belong above a value's first line."""
    if isinstance(value, Commented):
        yield from _comments(value.value)
        if value.comment:
            yield value
    elif isinstance(value, Inline):
        for each in value.values():
            yield from _comments(each)
