"""Showing text that others wrote."""


def printable(text: str) -> str:
    """Text from a robot or a file, without anything that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
