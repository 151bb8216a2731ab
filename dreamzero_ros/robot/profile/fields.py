"""The validated types that all sections of a profile are made of."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from dreamzero_ros.robot.profile.errors import TODO
from dreamzero_ros.schema.errors import listing


def _ros_name(name: str) -> str:
    if name == TODO or not re.fullmatch(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", name, re.ASCII):
        raise ValueError(f"{name!r} is no ROS name; use letters, digits, _ and single slashes")
    return name


def no_bool(value: object) -> object:
    """Refuse YAML's yes and no, which Python would take for 1 and 0."""
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("give [lowest, highest]")
    return ends


RosName = Annotated[str, AfterValidator(_ros_name)]
Number = Annotated[float, BeforeValidator(no_bool)]
Positive = Annotated[Number, Field(gt=0)]
Range = Annotated[tuple[Number, Number], AfterValidator(_rising)]


class Section(BaseModel):
    """A mapping in a profile. It is immutable, and refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            return content
        for key in content:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; valid: {listing(cls.model_fields, 24)}")
        return content
