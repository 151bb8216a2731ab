"""The secret that a server and its clients share."""

import hmac
from collections.abc import Mapping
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


def check_pairing(before: Mapping[str, object], changes: Mapping[str, object]) -> None:
    """Refuse changes of the parameters that would send one server's token to another.

    A token is given for the server that is named with it, or that was set when it was.
    """
    named = [name for name in ("server", "token_file") if name in changes]
    if len(named) != 1 or not (before.get("server") and before.get("token_file")):
        return
    (name,) = named
    if changes[name] != before[name] and (changes[name] or name == "server"):
        raise DreamZeroError(
            f"the token_file is for {before['server']}, and no token goes to another server; give "
            "server and token_file together, or clear token_file and then set them in that order"
        )


def authorizes(header: str, token: str) -> bool:
    """Whether an Authorization header holds the token.

    openpi's client says Api-Key, and RoboLab's says Bearer. HTTP ignores a scheme's case.
    """
    scheme, _, given = header.partition(" ")
    same = hmac.compare_digest(given.lstrip(" ").encode(errors="replace"), token.encode())
    return same and scheme.lower() in ("api-key", "bearer")
