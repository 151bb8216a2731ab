"""The format of a plan of trials. docs/trials.md explains each key."""

import math
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import yaml
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StringConstraints,
    Tag,
    model_validator,
)

from dreamzero_ros.robot.profile.fields import Section
from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.observation import MAX_INSTRUCTION_LENGTH
from dreamzero_ros.schema.options import (
    MOTION_SETTINGS,
    POLICY_SETTINGS,
    LoadingOptions,
    MotionNodeOptions,
    PolicyNodeOptions,
)
from dreamzero_ros.schema.parameters import Value, from_values, parameters_of
from dreamzero_ros.utils.validation import MAX_BYTES, Form, StrictLoader, place_of, reworded

FORMAT_VERSION = 1
MAX_TRIALS = 2000
MAX_VARIANTS = 8
MAX_SECONDS = 3600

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
    "motion_limit": "motion_limit: 20",
    "stages": "stages: [reached, grasped, placed]",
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
    if loading := {name: given[name] for name in parameters_of(LoadingOptions) if name in given}:
        flags = shlex.join(f"--{name}={value}" for name, value in loading.items())
        raise ValueError(
            f"a node holds one model, so serve this one with `dreamzero serve {flags} --robot "
            'PROFILE --port 8000`, and give the variant `server: "ws://localhost:8000"` instead'
        )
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
_Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
_StageNames = Annotated[tuple[_Name, ...], Field(min_length=2, max_length=10)]
_Stages = Annotated[
    Annotated[_StageNames, Tag("<all>")]
    | Annotated[dict[_Instruction, _StageNames], Tag("<each>")],
    Discriminator(lambda given: "<each>" if isinstance(given, dict) else "<all>"),
]


class TimeLimits(NamedTuple):
    """The seconds that a trial may take in all, and for which the policy may move the arm."""

    total: float
    motion: float


class TrialPlan(Section):
    """Which instructions to try, how often, and with which settings."""

    model_config = ConfigDict(title="plan")

    version: Annotated[Literal[1], BeforeValidator(_known_version)]
    instructions: Annotated[tuple[_Instruction, ...], Field(min_length=1)]
    trials: Annotated[int, Field(ge=1)]
    """Of each instruction, for each variant."""
    time_limit: _Seconds | None = None
    motion_limit: _Seconds | None = None
    variants: dict[_Name, _Settings] = Field(
        default={"as launched": {}}, min_length=1, max_length=MAX_VARIANTS
    )
    seed: Annotated[int, Field(ge=0)] | None = None
    home: bool = True
    stages: _Stages | None = None
    preference: bool = False

    @model_validator(mode="after")
    def _within_limits(self) -> "TrialPlan":
        if len(set(self.instructions)) < len(self.instructions):
            raise ValueError("instructions has one twice; give it once, and raise trials")
        total = len(self.instructions) * self.trials * len(self.variants)
        if total > MAX_TRIALS:
            raise ValueError(f"trials comes to {total} in all; a plan may have {MAX_TRIALS}")
        return self

    @model_validator(mode="after")
    def _takes_effect(self) -> "TrialPlan":
        if not (self.time_limit or self.motion_limit):
            raise ValueError("add a limit in seconds, as in `time_limit: 30` or `motion_limit: 20`")
        if self.time_limit and self.time_limit <= (self.motion_limit or 0):
            raise ValueError("motion_limit has no effect unless it is below time_limit")
        if self.preference and len(self.variants) < 2:
            raise ValueError("a preference needs two variants or more")
        if isinstance(self.stages, dict) and self.stages.keys() != set(self.instructions):
            raise ValueError("give stages as one list, or a list under each of the instructions")
        return self

    @property
    def scenes(self) -> int:
        return len(self.instructions) * self.trials

    @property
    def time_limits(self) -> TimeLimits:
        return TimeLimits(self.time_limit or MAX_SECONDS, self.motion_limit or math.inf)

    def stages_of(self, instruction: str) -> tuple[str, ...]:
        """The last of them is the success. There are none unless the plan scores progress."""
        return self.stages[instruction] if isinstance(self.stages, dict) else self.stages or ()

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
