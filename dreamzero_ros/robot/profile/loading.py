"""Reading a profile, with errors that name the line, and taking its fingerprint."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.conventions import Convention
from dreamzero_ros.robot.profile.errors import explain
from dreamzero_ros.robot.profile.extending import merged, with_final_names
from dreamzero_ros.robot.profile.parts import joints_by_name
from dreamzero_ros.schema.errors import ProfileError, listing
from dreamzero_ros.schema.fingerprints import digest
from dreamzero_ros.utils.validation import MAX_BYTES, Form

SHIPPED = Path(__file__).parents[1] / "profiles"

_SENSING_KEYS = {
    "arms": ("key", "action_key", "joints", "tip_link", "tip_offset", *Convention.model_fields),
    "grippers": (
        *("key", "joint", "open", "closed", "model_open", "model_closed"),
        *("action_key", "action_open", "action_closed"),
    ),
    "joints": ("scale", "offset"),
}
"""What an arm, a gripper and a joint need in order to be observed."""


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load_profile(robot: str | Path, sensing_only: bool = False) -> Profile:
    """Load a shipped profile by its name, or any other by its path.

    `sensing_only` leaves out the prompt and all that concerns motion, and so their mistakes too.
    """
    path = SHIPPED / f"{robot}.yaml" if robot in shipped_names() else Path(robot).expanduser()
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ProfileError(
            f"cannot read the robot profile {str(robot)!r} ({error.strerror}); "
            f"give a YAML file or one of {listing(shipped_names())}"
        ) from error
    if len(text) > MAX_BYTES:
        raise ProfileError(f"{path} is larger than {MAX_BYTES >> 20} MiB, so it is no profile")
    return _with_srdf_beside(parse_profile(text, str(path), sensing_only), path)


def _with_srdf_beside(profile: Profile, path: Path) -> Profile:
    """Resolve a relative path to an SRDF from the profile's folder, wherever a node starts."""
    if profile.collisions.srdf is None:
        return profile
    srdf = path.absolute().parent / Path(profile.collisions.srdf).expanduser()
    collisions = profile.collisions.model_copy(update={"srdf": str(srdf)})
    return profile.model_copy(update={"collisions": collisions})


def parse_profile(text: str | bytes, origin: str, sensing_only: bool = False) -> Profile:
    """Parse and validate a profile's YAML. `origin` names it in the message of a ProfileError."""
    form = Form(text, origin, ProfileError)
    if not isinstance(form.content, dict):
        raise ProfileError(f"{origin} holds no keys; write one with `dreamzero init`")
    try:
        content = _extended(form.content)
    except ProfileError as error:
        raise form.error_at(["extends"], str(error)) from None
    profile = form.validated(Profile, _sensing_part(content) if sensing_only else content, explain)
    try:
        return with_final_names(profile)
    except ProfileError as error:
        raise form.error_at(["joint_prefix"], f"joint_prefix: {error}") from None


def fingerprint_of(profile: Profile) -> str:
    """It tells profiles apart by what they say, whatever the file's place, comments and layout."""
    # Without the defaults, so that a later release's new keys change nothing.
    content = profile.model_dump(mode="json", exclude_defaults=True)
    if srdf := profile.collisions.srdf:
        with suppress(OSError):  # Arming reports that.
            content["collisions"]["srdf"] = Path(srdf).read_text("utf-8", "replace")
    return digest(content)


def _extended(content: dict[Any, Any]) -> dict[Any, Any]:
    """Lay the content over the shipped profile that it `extends`, if any."""
    if "extends" not in content:
        return content
    changes = dict(content)
    name = changes.pop("extends")
    if name not in shipped_names():
        raise ProfileError(f"cannot extend {name!r}; give one of {listing(shipped_names())}")
    base = _extended(yaml.safe_load((SHIPPED / f"{name}.yaml").read_bytes()))
    del base["version"]  # Each file says its own.
    return merged(base, changes)


def _sensing_part(content: dict[Any, Any]) -> dict[Any, Any]:
    def only(kind: str, section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        kept = {key: value for key, value in section.items() if key in _SENSING_KEYS[kind]}
        joints = kept.get("joints")
        if isinstance(joints, list):
            with suppress(ValueError):  # Validation says what is wrong with it.
                joints = joints_by_name(joints)
        if isinstance(joints, dict):
            shared = section.get("limits")
            kept["joints"] = {
                name: only("joints", merged(shared, own or {})) for name, own in joints.items()
            }
        return kept

    dropped = ("prompt", "controller", "lag", "collisions", "takeover")
    result = {key: value for key, value in content.items() if key not in dropped}
    if isinstance(timeouts := result.get("timeouts"), dict):
        result["timeouts"] = {key: value for key, value in timeouts.items() if key != "operator"}
    for kind in ("arms", "grippers"):
        if isinstance(result.get(kind), list):
            result[kind] = [only(kind, section) for section in result[kind]]
    return result
