"""The JSON files in a data set's meta/ folder, as far as we need them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from dreamzero_ros.schema import InputError
from dreamzero_ros.utils.documents import load_json
from dreamzero_ros.utils.validation import Model


class Feature(BaseModel):
    """One column or camera of a data set."""

    dtype: str
    shape: list[NonNegativeInt] = [1]
    names: Any = None
    info: Annotated[Any, Field(validation_alias=AliasChoices("video_info", "info"))] = None

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def value_names(self) -> list[str]:
        """The name of each value, or none. They come as a list, or as lists under headings."""
        groups = list(self.names.values()) if isinstance(self.names, dict) else self.names
        names = []
        for group in groups if isinstance(groups, list) else ():
            names += group if isinstance(group, list) else [group]
        whole = [len(names)] == self.shape and all(isinstance(name, str) for name in names)
        return names if whole else []


class Info(BaseModel):
    """meta/info.json."""

    codebase_version: str
    fps: Annotated[float, Field(gt=0, le=1000)]
    features: dict[str, Feature]
    chunks_size: PositiveInt = 1000
    data_path: str
    video_path: str | None = None
    total_episodes: int | None = None

    @property
    def rate(self) -> float:
        """The rows a second. As in training the videos tell, since a converter may change `fps`."""
        for feature in self.features.values():
            match feature.info:
                case {"video.fps": int(rate) | float(rate)} if 0 < rate <= 1000:
                    return rate
        return self.fps


class Part(BaseModel):
    """Where in a data set one of a checkpoint's keys is."""

    original_key: str | None = None
    start: NonNegativeInt = 0
    end: PositiveInt | None = None


class Modality(BaseModel):
    """meta/modality.json, which DreamZero's converter adds."""

    state: dict[str, Part] = {}
    action: dict[str, Part] = {}
    video: dict[str, Part] = {}
    annotation: dict[str, Part] = {}


class EpisodeLine(BaseModel, extra="allow"):
    """A line of meta/episodes.jsonl."""

    episode_index: NonNegativeInt
    length: NonNegativeInt


class TaskLine(BaseModel):
    """A line of meta/tasks.jsonl."""

    task_index: int
    task: str


def read_json(path: Path, kind: type[Model]) -> Model:
    return _parse(path.read_bytes(), kind, str(path))


def read_lines(path: Path, kind: type[Model]) -> Iterator[Model]:
    """Read a file that has a JSON object on each line."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield _parse(line, kind, f"{path}, line {number},")


def _parse(text: bytes, kind: type[Model], place: str) -> Model:
    try:
        return kind.model_validate(load_json(text))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "its content"
        raise InputError(
            f"{place} is not as LeRobot writes it: {where}: {problem['msg']}"
        ) from None
    except ValueError as error:
        raise InputError(f"{place} is not JSON ({error}); correct it, or copy it again") from None
