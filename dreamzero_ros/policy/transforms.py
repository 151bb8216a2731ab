"""How a checkpoint's inputs and outputs were prepared in training, from experiment_cfg/."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.files import parse, read_json, read_yaml
from dreamzero_ros.policy.normalization import Normalizer
from dreamzero_ros.schema import CheckpointError, Embodiment
from dreamzero_ros.schema.errors import listing

# The others convert types or augment, and change nothing at inference.
_USED = ("VideoCrop", "VideoResize", "StateActionTransform", "ConcatTransform")
_HARMLESS = (
    "VideoToTensor",
    "VideoToNumpy",
    "VideoColorJitter",
    "StateActionToTensor",
    "VideoRandomGrayscale",
    "VideoRandomPosterize",
    "DreamTransform",
)


class _Training(BaseModel):
    transforms: dict[str, Any]
    relative_action: bool = False
    relative_action_keys: list[str] | None = None
    relative_action_per_horizon: Literal[False] = False
    pretrained_model_path: str | None = None


class _TransformList(BaseModel):
    transforms: list[dict[str, Any]]


class _TransformSettings(BaseModel):
    """The settings of one robot's transforms, gathered."""

    scale: Annotated[float, Field(gt=0, le=1)] = 1.0
    height: PositiveInt
    width: PositiveInt
    normalization_modes: dict[str, str]
    video_concat_order: Annotated[list[str], Field(min_length=1, max_length=9)]
    state_concat_order: Annotated[list[str], Field(min_length=1)]
    action_concat_order: Annotated[list[str], Field(min_length=1)]


class _Video(BaseModel):
    resolution: tuple[PositiveInt, PositiveInt]
    fps: PositiveFloat


class _Values(BaseModel):
    shape: tuple[PositiveInt]


@dataclass(frozen=True)
class Transforms:
    embodiment: Embodiment
    crop_scale: float
    view_size: tuple[int, int]
    """Height and width of one view on the canvas."""
    state: Mapping[str, Normalizer]
    action: Mapping[str, Normalizer]
    trained_from: str | None = None

    @classmethod
    def read(cls, folder: Path, config: Config, tag: str | None) -> "Transforms":
        conf, metadata = (folder / "experiment_cfg" / n for n in ("conf.yaml", "metadata.json"))
        robots = read_json(metadata)
        tag = _choose_tag(tag, robots, metadata)
        training = parse(_Training, read_yaml(conf), str(conf))
        settings = _gather(training.transforms.get(tag), f"transforms.{tag} in {conf}")

        def look_up(*path: str) -> Any:
            found = robots
            for name in (tag, *path):
                if not isinstance(found, dict) or name not in found:
                    raise CheckpointError(f"{metadata} lacks {'.'.join((tag, *path))}")
                found = found[name]
            return found

        def normalizers(kind: str, names: list[str]) -> dict[str, Normalizer]:
            result = {}
            for name in names:
                key, mode = name.removeprefix(f"{kind}."), settings.normalization_modes.get(name)
                (size,) = parse(_Values, look_up("modalities", kind, key), str(metadata)).shape
                statistics = (
                    look_up("statistics", kind, key) if mode not in (None, "binary") else {}
                )
                result[key] = Normalizer.from_statistics(name, size, mode, statistics)
            return result

        views = [name.removeprefix("video.") for name in settings.video_concat_order]
        videos = [parse(_Video, look_up("modalities", "video", v), str(metadata)) for v in views]
        state = normalizers("state", settings.state_concat_order)
        action = normalizers("action", settings.action_concat_order)
        relative = (training.relative_action_keys or []) if training.relative_action else []
        embodiment = Embodiment(
            tag=tag,
            views=tuple(views),
            resolutions={view: video.resolution for view, video in zip(views, videos, strict=True)},
            state_keys={key: len(normalizer.centre) for key, normalizer in state.items()},
            action_keys={key: len(normalizer.centre) for key, normalizer in action.items()},
            relative_keys=tuple(key for key in action if key in relative),
            horizon=config.action_horizon,
            rate=videos[0].fps,
            hardware_allowed=config.fit_for_hardware,
        )
        _check_sizes(embodiment, config)
        size = (settings.height, settings.width)
        return cls(embodiment, settings.scale, size, state, action, training.pretrained_model_path)

    def normalize_state(self, state: Mapping[str, np.ndarray], width: int) -> np.ndarray:
        values = np.concatenate([self.state[key].normalize(state[key]) for key in self.state], -1)
        return np.pad(values, (0, width - len(values)))

    def outside_training(self, state: Mapping[str, np.ndarray]) -> tuple[str, ...]:
        return tuple(f"{key}[{i}]" for key in state for i in self.state[key].outside(state[key]))

    def anchor(self, state: Mapping[str, np.ndarray]) -> np.ndarray:
        """The state under each action column, or 0 where there is none."""
        keys = self.embodiment.action_keys.items()
        return np.concatenate([state[k] if self._has_state(k) else np.zeros(n) for k, n in keys])

    def absolute_actions(
        self, normalized: np.ndarray, state: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        columns, start = [], 0
        for key, size in self.embodiment.action_keys.items():
            values = self.action[key].denormalize(normalized[:, start : start + size])
            columns.append(values + state[key] if key in self.embodiment.relative_keys else values)
            start += size
        return np.concatenate(columns, axis=1)

    def _has_state(self, key: str) -> bool:
        return self.embodiment.state_keys.get(key) == self.embodiment.action_keys[key]


def _choose_tag(tag: str | None, robots: Mapping[str, Any], metadata: Path) -> str:
    if tag is None and len(robots) == 1:
        return next(iter(robots))
    if tag is None or tag not in robots:
        asked = "no embodiment was chosen" if tag is None else f"the embodiment is {tag!r}"
        raise CheckpointError(f"{asked}, but {metadata} offers: {listing(robots)}")
    return tag


def _gather(entry: object, origin: str) -> _TransformSettings:
    settings: dict[str, Any] = {}
    modes: dict[str, Any] = {}
    for transform in parse(_TransformList, entry, origin).transforms:
        label = str(transform.get("_target_")).rpartition(".")[2]
        if label in _USED and not transform.get("target_rotations"):
            settings |= {key: value for key, value in transform.items() if value is not None}
            modes |= transform.get("normalization_modes") or {}
        elif label not in _HARMLESS:
            raise CheckpointError(f"{origin} uses {label} in a way that is not supported")
    return parse(_TransformSettings, settings | {"normalization_modes": modes}, origin)


def _check_sizes(embodiment: Embodiment, config: Config) -> None:
    for key in embodiment.relative_keys:
        if embodiment.state_keys.get(key) != embodiment.action_keys[key]:
            raise CheckpointError(f"the action {key} is relative, but no state matches it")
    for kind, keys, most in (
        ("state", embodiment.state_keys, config.max_state_dim),
        ("action", embodiment.action_keys, config.action_dim),
    ):
        if sum(keys.values()) > most:
            raise CheckpointError(
                f"{embodiment.tag} has more {kind} values than the model's {most}"
            )
    if config.action_horizon != config.backbone.num_action_per_block:
        raise CheckpointError("action_horizon and num_action_per_block differ in config.json")
