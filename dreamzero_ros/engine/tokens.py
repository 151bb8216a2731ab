"""The secret that a server and its clients share."""

import hmac
from pathlib import Path

from dreamzero_ros.schema import DreamZeroError

_SHORTEST = 16
_LONGEST = 512


def read_token(path: str | Path) -> str:
    """Read a token. It is in a file because anyone can read a command line or a ROS parameter."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            token = file.read(2 * _LONGEST).strip()
    except OSError as error:
        raise DreamZeroError(f"cannot read the token file {path} ({error.strerror})") from error
    if not (_SHORTEST <= len(token) <= _LONGEST and token.isascii() and token.isprintable()):
        raise DreamZeroError(
            f"{path} must hold one line of {_SHORTEST} to {_LONGEST} ASCII characters; "
            "make it with `openssl rand -hex 32`"
        )
    return token


def authorization(token: str) -> str:
    """The value of the Authorization header for a token."""
    return f"Api-Key {token}"


def authorizes(header: str, token: str) -> bool:
    """Whether an Authorization header holds the token.

    openpi's client says Api-Key, and RoboLab's says Bearer. HTTP ignores a scheme's case.
    """
    scheme, _, given = header.partition(" ")
    same = hmac.compare_digest(given.lstrip(" ").encode(errors="replace"), token.encode())
    return same and scheme.lower() in ("api-key", "bearer")
