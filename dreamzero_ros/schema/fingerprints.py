"""Telling models and profiles apart by their content, wherever their files are."""

import hashlib
import json

from pydantic import BaseModel

from dreamzero_ros.schema.parameters import Value

WEIGHTS = "weights"
PROFILE = "profile"


def digest(*contents: object) -> str:
    """A short hash of plain data."""
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:32]


class NodeSetUp(BaseModel):
    """What a node runs with. It is the JSON with which the node answers `renew_lease`."""

    own: dict[str, Value]
    """Its parameters, as they are without a lease."""
    leased: dict[str, Value]
    fingerprints: dict[str, str]
    """Of what it has loaded. One is "" if it cannot be known, as with another maker's server."""
    problems: dict[str, str]
    """What is wrong with it at this moment, by the codes of `schema.events`."""
