"""Telling one profile from another by what it says."""

from contextlib import suppress
from pathlib import Path

from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.fingerprints import digest


def fingerprint_of(profile: Profile) -> str:
    """It is the same whatever the file's place, comments and layout."""
    # Without the defaults, so that a later release's new keys change nothing.
    content = profile.model_dump(mode="json", exclude_defaults=True)
    if srdf := profile.collisions.srdf:
        with suppress(OSError):  # Arming reports that.
            content["collisions"]["srdf"] = Path(srdf).read_text("utf-8", "replace")
    return digest(content)
