"""The format of a plan of trials. docs/trials.md explains each key."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import yaml
from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from dreamzero_ros.robot.profile.fields import Section
from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.observation import MAX_INSTRUCTION_LENGTH
from dreamzero_ros.schema.options import (
    MOTION_SETTINGS,
    POLICY_SETTINGS,
    MotionNodeOptions,
    PolicyNodeOptions,
)
from dreamzero_ros.schema.parameters import Value, from_values, parameters_of
from dreamzero_ros.utils.validation import MAX_BYTES, Form, StrictLoader, place_of, reworded

FORMAT_VERSION = 1
MAX_TRIALS = 2000
MAX_VARIANTS = 8

_PARAMETERS = parameters_of(PolicyNodeOptions) | parameters_of(MotionNodeOptions)
SETTINGS = {name: _PARAMETERS[name] for name in (*POLICY_SETTINGS, *MOTION_SETTINGS)}
"""The nodes' parameters that a variant may set."""

_DISPLACES = {"quality": "steps", "steps": "quality", "server": "token_file"}
"""Giving one of these clears the other. So one server's token is never sent to another."""
_EXAMPLES = {
    "version": "version: 1",
    "instructions": "instructions: [put the cup in the sink]",
    "trials": "trials: 10",
    "time_limit": "time_limit: 30",
    "variants": "variants: {usual: {}, fast: {quality: fast}}",
}


class _TextLoader(StrictLoader):
    """Leaves each value as it was typed. YAML would take `no` for false, and `010` for 8."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        end: Any = node.end_mark
        if not node.style and re.match(r" #\w", (end.buffer or "")[end.pointer :]):
            problem = "# begins a comment; put the text in quotes, or a space after the #"
            raise yaml.MarkedYAMLError(None, None, problem, end)
        return node


def _known_version(version: object) -> int:
    if str(version) != str(FORMAT_VERSION):
        raise ValueError(f"this release reads version {FORMAT_VERSION}; update dreamzero_ros")
    return FORMAT_VERSION


def _parsed_settings(given: object) -> object:
    """Give each of a variant's settings its parameter's type, and check them together."""
    if given in ("", "null", "~"):
        return {}
    if not isinstance(given, dict):
        return given
    settings = {}
    for name, value in given.items():
        if name not in SETTINGS:
            raise ValueError(f"unknown key {name!r}; a variant may set {listing(SETTINGS, 20)}")
        if name == "black_views" and isinstance(value, list):
            value = ",".join(map(str, value))
        if isinstance(value, dict | list):
            raise ValueError(f"give {name} one value")
        settings[name] = SETTINGS[name].parse(name, str(value))
    from_values(PolicyNodeOptions, settings).check()
    return settings


_Instruction = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_INSTRUCTION_LENGTH)
]
_Name = Annotated[str, Field(min_length=1, max_length=64)]
_Settings = Annotated[dict[str, Value], BeforeValidator(_parsed_settings)]


class TrialPlan(Section):
    """Which instructions to try, how often, and with which settings."""

    model_config = ConfigDict(title="plan")

    version: Annotated[Literal[1], BeforeValidator(_known_version)]
    instructions: Annotated[tuple[_Instruction, ...], Field(min_length=1)]
    trials: Annotated[int, Field(ge=1)]
    """Of each instruction, for each variant."""
    time_limit: Annotated[float, Field(gt=0, le=3600)]
    variants: dict[_Name, _Settings] = Field(
        default={"as launched": {}}, min_length=1, max_length=MAX_VARIANTS
    )
    seed: Annotated[int, Field(ge=0)] | None = None
    home: bool = True

    @model_validator(mode="after")
    def _within_limits(self) -> "TrialPlan":
        if len(set(self.instructions)) < len(self.instructions):
            raise ValueError("instructions has one twice; give it once, and raise trials")
        total = len(self.instructions) * self.trials * len(self.variants)
        if total > MAX_TRIALS:
            raise ValueError(f"trials comes to {total} in all; a plan may have {MAX_TRIALS}")
        return self

    def settings_of(self, variant: str) -> dict[str, Value]:
        """What a variant changes. All else stays as the nodes have it."""
        own = self.variants[variant]
        cleared = [_DISPLACES[name] for name in own if name in _DISPLACES]
        return {name: SETTINGS[name].default for name in cleared} | own


def load_plan(path: Path) -> TrialPlan:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DreamZeroError(f"cannot read the plan {path} ({error.strerror})") from error
    if len(content) > MAX_BYTES:
        raise DreamZeroError(f"{path} is larger than {MAX_BYTES >> 20} MiB, so it is no plan")
    form = Form(content, str(path), DreamZeroError, _TextLoader)
    if not isinstance(form.content, dict):
        raise DreamZeroError(f"{path} holds no keys; docs/trials.md shows a plan")
    return form.validated(TrialPlan, form.content, _explain)


def _explain(problem: Mapping[str, Any]) -> str:
    place = place_of(problem)
    return reworded(problem, _EXAMPLES.get(str(place[0]), "") if place else "")
