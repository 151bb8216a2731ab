"""Reading from a checkpoint's experiment_cfg/ how its data was prepared in training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.files import parse, read_json, read_yaml
from dreamzero_ros.policy.transforms import Normalizer, Transforms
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
    """The part of conf.yaml that inference needs."""

    transforms: dict[str, Any]
    relative_action: bool = False
    relative_action_keys: list[str] | None = None
    relative_action_per_horizon: Literal[False] = False
    pretrained_model_path: str | None = None


class _TransformList(BaseModel):
    """One embodiment's entry under `transforms` in conf.yaml."""

    transforms: list[dict[str, Any]]


class _TransformSettings(BaseModel):
    """The settings of all of one embodiment's transforms, gathered in one place."""

    scale: Annotated[float, Field(gt=0, le=1)] = 1.0
    height: PositiveInt
    width: PositiveInt
    normalization_modes: dict[str, str]
    video_concat_order: Annotated[list[str], Field(min_length=1, max_length=9)]
    state_concat_order: Annotated[list[str], Field(min_length=1)]
    action_concat_order: Annotated[list[str], Field(min_length=1)]


class _VideoModality(BaseModel):
    """A view in metadata.json. Its resolution is width and height."""

    resolution: tuple[PositiveInt, PositiveInt]
    fps: PositiveFloat


class _VectorModality(BaseModel):
    """A state or action key in metadata.json."""

    shape: tuple[PositiveInt]


def read_transforms(folder: Path, config: Config, tag: str | None) -> Transforms:
    """The transforms of the embodiment `tag`, which may be None if the checkpoint has only one."""
    conf = folder / "experiment_cfg" / "conf.yaml"
    metadata = _RobotMetadata(folder / "experiment_cfg" / "metadata.json", tag)
    training = parse(_Training, read_yaml(conf), str(conf))
    settings = _gather(
        training.transforms.get(metadata.tag), f"transforms.{metadata.tag} in {conf}"
    )
    views = [name.removeprefix("video.") for name in settings.video_concat_order]
    videos = {view: metadata.video(view) for view in views}
    modes = settings.normalization_modes
    state = metadata.normalizers("state", settings.state_concat_order, modes)
    action = metadata.normalizers("action", settings.action_concat_order, modes)
    relative = (training.relative_action_keys or []) if training.relative_action else []
    embodiment = Embodiment(
        tag=metadata.tag,
        views=tuple(views),
        resolutions={view: video.resolution for view, video in videos.items()},
        state_keys={key: len(normalizer.centre) for key, normalizer in state.items()},
        action_keys={key: len(normalizer.centre) for key, normalizer in action.items()},
        relative_keys=tuple(key for key in action if key in relative),
        horizon=config.action_horizon,
        rate=videos[views[0]].fps,
        hardware_allowed=config.fit_for_hardware,
    )
    _check_sizes(embodiment, config)
    return Transforms(
        embodiment=embodiment,
        crop_scale=settings.scale,
        view_size=(settings.height, settings.width),
        state=state,
        action=action,
        trained_from=training.pretrained_model_path,
    )


class _RobotMetadata:
    """One embodiment's part of metadata.json: its modalities and their statistics."""

    def __init__(self, path: Path, tag: str | None) -> None:
        self._path = path
        self._robots = read_json(path)
        self.tag = _choose_tag(tag, self._robots, path)

    def video(self, view: str) -> _VideoModality:
        return parse(_VideoModality, self._look_up("modalities", "video", view), str(self._path))

    def normalizers(
        self, kind: str, names: list[str], modes: Mapping[str, str]
    ) -> dict[str, Normalizer]:
        """A normalizer for each of `names`, such as state.joint_position, under its bare key."""
        result = {}
        for name in names:
            key = name.removeprefix(f"{kind}.")
            mode = modes.get(name)
            modality = self._look_up("modalities", kind, key)
            (size,) = parse(_VectorModality, modality, str(self._path)).shape
            statistics = {} if mode in (None, "binary") else self._look_up("statistics", kind, key)
            result[key] = Normalizer.from_statistics(name, size, mode, statistics)
        return result

    def _look_up(self, *names: str) -> Any:
        found = self._robots
        for name in (self.tag, *names):
            if not isinstance(found, dict) or name not in found:
                raise CheckpointError(f"{self._path} lacks {'.'.join((self.tag, *names))}")
            found = found[name]
        return found


def _choose_tag(tag: str | None, robots: Mapping[str, Any], metadata: Path) -> str:
    if tag is None and len(robots) == 1:
        return next(iter(robots))
    if tag is None or tag not in robots:
        asked = "no embodiment was chosen" if tag is None else f"the embodiment is {tag!r}"
        raise CheckpointError(f"{asked}, but {metadata} offers: {listing(robots)}")
    return tag


def _gather(entry: object, origin: str) -> _TransformSettings:
    """Merge the settings of a list of transforms, and refuse any that inference cannot repeat."""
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
