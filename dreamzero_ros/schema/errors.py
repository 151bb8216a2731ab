"""Errors that a user can act on. Each message names the cause and the fix."""

from collections.abc import Collection, Iterable


class DreamZeroError(ValueError):
    """Something given to the package cannot be used."""


class CheckpointError(DreamZeroError):
    """A checkpoint is missing, damaged or of an unsupported kind."""


class NotDownloadedError(CheckpointError):
    """Weights are on Hugging Face and not here, and were not to be fetched."""


class ProfileError(DreamZeroError):
    """A robot profile is malformed, or does not fit the checkpoint."""


class InputError(DreamZeroError):
    """An observation or a message is missing, stale or malformed."""


class RefusedError(DreamZeroError):
    """A sound request was not served: there was no room, or something newer took its place."""


class ServerError(DreamZeroError):
    """A remote server is unreachable, late, or answered with an error."""


class UnreachableError(ServerError):
    """Trying again later may help."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for an error message, cut short when there are many."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return (", ".join(texts[:most]) or "none") + rest


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DreamZeroError(f"{name} is {value!r}; choose one of {listing(choices)}")
