"""Translating a library's tensor names into the checkpoint's."""

import re
from collections.abc import Callable, Sequence

Rules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]


def rename(name: str, rules: Rules) -> str:
    """Apply each pattern's replacement in turn."""
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name
