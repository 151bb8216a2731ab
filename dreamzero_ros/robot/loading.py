"""Reading a profile, with errors that name the line."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from dreamzero_ros.robot.adapting import merged, with_final_names
from dreamzero_ros.robot.mistakes import explain, place_of
from dreamzero_ros.robot.parts import joints_by_name
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.documents import check_yaml_size, line_of
from dreamzero_ros.schema.errors import ProfileError, listing

SHIPPED = Path(__file__).with_name("profiles")

_MAX_BYTES = 1 << 20
_MAX_VALUES = 100_000
_SENSING_KEYS = {
    "arms": ("key", "action_key", "joints"),
    "grippers": ("key", "action_key", "joint", "open", "closed", "model_open", "model_closed"),
    "joints": ("scale", "offset"),
}
"""What an arm, a gripper and a joint need in order to be observed."""


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load_profile(robot: str | Path, sensing_only: bool = False) -> Profile:
    """Load a shipped profile by its name, or any other by its path.

    `sensing_only` leaves out the prompt and all that concerns motion, and so their mistakes too.
    """
    path = SHIPPED / f"{robot}.yaml" if robot in shipped_names() else Path(robot).expanduser()
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ProfileError(
            f"cannot read the robot profile {str(robot)!r} ({error.strerror}); "
            f"give a YAML file or one of {listing(shipped_names())}"
        ) from error
    if len(text) > _MAX_BYTES:
        raise ProfileError(f"{path} is larger than {_MAX_BYTES >> 20} MiB, so it is no profile")
    return _with_srdf_beside(parse_profile(text, str(path), sensing_only), path)


def _with_srdf_beside(profile: Profile, path: Path) -> Profile:
    """Resolve a relative path to an SRDF from the profile's folder, wherever a node starts."""
    if profile.collisions.srdf is None:
        return profile
    srdf = path.absolute().parent / Path(profile.collisions.srdf).expanduser()
    collisions = profile.collisions.model_copy(update={"srdf": str(srdf)})
    return profile.model_copy(update={"collisions": collisions})


def _hint(problem: str, text: str | bytes) -> str:
    """Name what pasting leaves in a file, which YAML's own message does not."""
    content = text.encode() if isinstance(text, str) else text
    if r"\t" in problem:
        return "; use spaces, not tabs"
    if b"```" in content:
        return "; remove the lines with ```, which are Markdown's"
    for number, line in enumerate(content.splitlines(), 1):
        if "\N{NO-BREAK SPACE}".encode() in line:
            return f"; line {number} has a no-break space (U+00A0), so type a plain one there"
    return ""


def parse_profile(text: str | bytes, origin: str, sensing_only: bool = False) -> Profile:
    """Parse and validate a profile's YAML. `origin` names it in the message of a ProfileError."""
    try:
        check_yaml_size(text, _Loader, _MAX_VALUES)
        content = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        hint = _hint(str(error.problem), text)
        raise ProfileError(f"{origin}, line {line_of(error)}: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ProfileError(f"{origin} is not YAML in UTF-8: {error}") from None
    if not isinstance(content, dict):
        raise ProfileError(f"{origin} holds no keys; write one with `dreamzero init`")
    root = yaml.compose(text, _Loader)
    try:
        content = _extended(content)
    except ProfileError as error:
        raise ProfileError(f"{origin}, line {_line(root, ['extends'])}: {error}") from None
    profile = _validated(_sensing_part(content) if sensing_only else content, root, origin)
    try:
        return with_final_names(profile)
    except ProfileError as error:
        line = _line(root, ["joint_prefix"])
        raise ProfileError(f"{origin}, line {line}: joint_prefix: {error}") from None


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

    dropped = ("prompt", "controller", "lag", "collisions")
    result = {key: value for key, value in content.items() if key not in dropped}
    for kind in ("arms", "grippers"):
        if isinstance(result.get(kind), list):
            result[kind] = [only(kind, section) for section in result[kind]]
    return result


def _validated(content: dict[Any, Any], root: yaml.Node | None, origin: str) -> Profile:
    try:
        return Profile.model_validate(content)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            if problem["type"] == "too_short" and problem["input"]:
                continue  # Only because its items were refused, which is said already.
            path = place_of(problem)
            message = explain(problem)
            unknown = re.match(r"unknown key '(.*?)'", message)
            line = _line(root, (*path, unknown[1]) if unknown else path or message.split()[:1])
            problems.append(f"line {line}: {'.'.join(map(str, path)) or 'profile'}: {message}")
        raise ProfileError(f"{origin}, " + "\n  ".join(problems[:8])) from None


def _line(node: Any, path: Sequence[str | int]) -> int:
    """The line number of the deepest part of `path` that the file has."""
    mark = node.start_mark
    for part in path:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            mark = node.start_mark
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == part:
                    node = value
                    mark = key.start_mark
    return mark.line + 1
