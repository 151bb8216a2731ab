"""Asking the user for what nothing else tells."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

Ask = Callable[[str], str]
"""Puts a question to the user. The answer is "" if there is none, or nobody to ask."""


def ask_for(ask: Ask, question: str, parse: Callable[[str], T]) -> T | None:
    """Ask until the answer is empty or can be parsed. A ValueError's text is the next question."""
    while answer := ask(question):
        try:
            return parse(answer)
        except ValueError as error:
            question = str(error)
    return None


def number(answer: str, least: float = -math.inf) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(answer)) and value >= least:
            return value
    bound = f" of {least:g} or more" if math.isfinite(least) else ""
    raise ValueError(f"Give a number{bound}, with a point for decimals and no unit")


def prompt_template(answer: str) -> str:
    if "{instruction}" not in answer:
        raise ValueError("Give it with {instruction} where the task goes")
    return answer
