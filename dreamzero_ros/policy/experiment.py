"""Reading from a checkpoint's experiment_cfg/ how it was trained, and on what data."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from dreamzero_ros.model.config import Config, Count
from dreamzero_ros.model.files import is_saved_step, parse, read_mapping
from dreamzero_ros.policy.preprocessing import RLINF_PREPROCESSING, Preprocessing, merge_transforms
from dreamzero_ros.policy.transforms import (
    Normalizer,
    RotationNormalizer,
    Transforms,
    statistics_pair,
)
from dreamzero_ros.schema import CheckpointError, Embodiment, TrainingData
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.observation import MAX_IMAGE_SIDE
from dreamzero_ros.utils.rotations import FORM_OF_TYPE, size_of

_ImageSide = Annotated[int, Field(gt=0, le=MAX_IMAGE_SIDE)]


class _TrainerSettings(BaseModel):
    """What DreamZero's trainer puts in conf.yaml, and RLinf at the top level of config.json."""

    relative_action: bool | None = None
    relative_action_keys: list[str] | None = None
    relative_action_per_horizon: Literal[False] | None = None
    tokenizer_path: str | None = None


class _Conf(_TrainerSettings):
    """The part of conf.yaml that inference needs."""

    transforms: dict[str, Any]
    modality_configs: Any = None
    pretrained_model_path: str | None = None
    dit_version: str | None = None
    """The folder of the Wan model."""
    output_dir: str | None = None


class _RlinfConfig(_TrainerSettings):
    """The top level of config.json. DreamZero's own trainer writes only the model's type there."""

    kind: str | None = Field(None, alias="model_type")
    embodiment_tag: str | None = None


class _VideoModality(BaseModel):
    """A view in metadata.json. Its resolution is width and height."""

    resolution: tuple[_ImageSide, _ImageSide]
    fps: Annotated[float, Field(gt=0, le=1000)]


class _VectorModality(BaseModel):
    """A state or action key in metadata.json."""

    shape: tuple[Count]
    rotation_type: str | None = None
    absolute: bool | None = None


class Experiment:
    """A checkpoint's account of its training."""

    def __init__(self, folder: Path) -> None:
        self._run = folder.resolve()
        holder = folder
        if is_saved_step(self._run):
            self._run = self._run.parent
            # The trainer writes these files into the run's folder, and copies them to each step.
            if not (folder / "experiment_cfg").exists():
                holder = self._run
        self._config_path = folder / "config.json"
        self._conf_path = holder / "experiment_cfg" / "conf.yaml"
        self._metadata_path = holder / "experiment_cfg" / "metadata.json"
        self._rlinf = parse(_RlinfConfig, read_mapping(self._config_path), str(self._config_path))
        self._conf = None
        if self._conf_path.exists() or not self._rlinf.embodiment_tag:
            self._conf = parse(_Conf, read_mapping(self._conf_path), str(self._conf_path))

    @property
    def trained_from(self) -> str | None:
        """The DreamZero checkpoint that training started from, if it was not a Wan model."""
        return self._conf.pretrained_model_path if self._conf else None

    def base_folder(self) -> Path | None:
        """The weights that training started from, if they are still where the trainer read them."""
        return self._find(self.trained_from or self._conf.dit_version) if self._conf else None

    def tokenizer_folder(self) -> Path | None:
        """Training's tokenizer, if it is still where the trainer read it."""
        return self._find((self._conf or self._rlinf).tokenizer_path)

    def transforms(self, config: Config, tag: str | None) -> Transforms:
        """The transforms of the embodiment `tag`, which may be None if there is only one."""
        metadata = _RobotMetadata(self._metadata_path, tag or self._rlinf.embodiment_tag)
        preprocessing = self._preprocessing(metadata.tag)
        views = [name.removeprefix("video.") for name in preprocessing.video_concat_order]
        videos = {view: metadata.video(view) for view in views}
        state = metadata.normalizers("state", preprocessing.state_concat_order, preprocessing)
        action = metadata.normalizers("action", preprocessing.action_concat_order, preprocessing)
        embodiment = Embodiment(
            tag=metadata.tag,
            views=tuple(views),
            resolutions={view: video.resolution for view, video in videos.items()},
            state_keys={key: normalizer.size for key, normalizer in state.items()},
            action_keys={key: normalizer.size for key, normalizer in action.items()},
            relative_keys=self._relative_keys(list(action), metadata),
            horizon=config.action_horizon,
            rate=videos[views[0]].fps,
            hardware_allowed=config.fit_for_hardware,
        )
        _check_sizes(embodiment, state, action, config)
        return Transforms(
            embodiment=embodiment,
            crop_scale=preprocessing.scale,
            view_size=(preprocessing.height, preprocessing.width),
            state=state,
            action=action,
            layout=[views] if preprocessing.side_by_side else None,
            data=metadata.training_data(embodiment, self._language(metadata.tag)),
        )

    def _language(self, tag: str) -> tuple[str, ...]:
        """The annotations that training read, if conf.yaml names them."""
        configs = self._conf.modality_configs if self._conf else None
        match configs.get(tag) if isinstance(configs, dict) else None:
            case {"language": {"modality_keys": [*keys]}}:
                return tuple(str(key).removeprefix("annotation.") for key in keys)
        return ()

    def _preprocessing(self, tag: str) -> Preprocessing:
        # RLinf copies conf.yaml from the checkpoint that it began with, and does not follow it.
        by_rlinf = self._rlinf.kind == "dreamzero" and tag in RLINF_PREPROCESSING
        if self._conf and not by_rlinf:
            return merge_transforms(
                self._conf.transforms.get(tag), f"transforms.{tag} in {self._conf_path}"
            )
        if tag not in RLINF_PREPROCESSING:
            raise CheckpointError(
                f"{self._config_path} is RLinf's, whose transforms are known only for "
                f"{listing(RLINF_PREPROCESSING)}; describe those of {tag} in "
                "experiment_cfg/conf.yaml"
            )
        return RLINF_PREPROCESSING[tag]

    def _relative_keys(self, actions: list[str], metadata: "_RobotMetadata") -> tuple[str, ...]:
        """The actions that are offsets from the state. Where two files say so, they must agree."""
        rlinf = self._rlinf
        named = (rlinf.relative_action_keys or []) if rlinf.relative_action else []
        by_config = tuple(key for key in actions if key in named)
        if self._conf is None:
            return by_config
        keys = self._conf.relative_action_keys
        if not self._conf.relative_action:
            keys = []
        elif keys is None:  # Training then takes each action that has a state, but no gripper's.
            keys = [k for k in actions if "gripper" not in k.lower() and metadata.has_state(k)]
        by_conf = tuple(key for key in actions if key in keys)
        if rlinf.relative_action is not None and by_config != by_conf:
            raise CheckpointError(
                f"the relative actions are {listing(by_config)} by {self._config_path}, but "
                f"{listing(by_conf)} by {self._conf_path}; set relative_action and "
                "relative_action_keys in both as they were in training. If RLinf trained it, "
                "delete conf.yaml, which is its base's"
            )
        return by_conf

    def _find(self, named: str | None) -> Path | None:
        """The folder that a path in the trainer's settings means, if it is on this computer."""
        if not named:
            return None
        path = Path(named)
        if not path.is_absolute():
            # The trainer's working directory shows in where its own output has ended up.
            output = Path(self._conf.output_dir or "").parts if self._conf else ()
            if not output or self._run.parts[-len(output) :] != output:
                return None
            path = Path(*self._run.parts[: -len(output)]) / path
        # Not Path.is_dir, which raises for a path in another user's home.
        return path if path.is_absolute() and os.path.isdir(path) else None  # noqa: PTH112


class _RobotMetadata:
    """One embodiment's part of metadata.json: its modalities and their statistics."""

    def __init__(self, path: Path, tag: str | None) -> None:
        self._path = path
        self._robots = read_mapping(path)
        if tag is None and len(self._robots) == 1:
            (tag,) = self._robots
        if tag is None or tag not in self._robots:
            asked = "no embodiment was chosen" if tag is None else f"the embodiment is {tag!r}"
            raise CheckpointError(f"{asked}, but {path} offers: {listing(self._robots)}")
        self.tag = tag

    def video(self, view: str) -> _VideoModality:
        return parse(_VideoModality, self._look_up("modalities", "video", view), str(self._path))

    def has_state(self, key: str) -> bool:
        return key in self._look_up("modalities", "state")

    def normalizers(
        self, kind: str, names: list[str], preprocessing: Preprocessing
    ) -> dict[str, Normalizer]:
        """A normalizer for each of `names`, such as state.joint_position, under its bare key."""
        result: dict[str, Normalizer] = {}
        for name in names:
            key = name.removeprefix(f"{kind}.")
            mode = preprocessing.normalization_modes.get(name)
            vector = self._vector(kind, key)
            target = preprocessing.target_rotations.get(name, vector.rotation_type)
            if target != vector.rotation_type:
                result[key] = self._converting(name, vector, mode, str(target))
                continue
            (size,) = vector.shape
            statistics = {} if mode in (None, "binary") else self._look_up("statistics", kind, key)
            result[key] = Normalizer.from_statistics(name, size, mode, statistics)
        return result

    def _converting(
        self, name: str, vector: _VectorModality, mode: str | None, target: str
    ) -> RotationNormalizer:
        source = FORM_OF_TYPE.get(str(vector.rotation_type))
        if not source or target not in FORM_OF_TYPE or vector.shape != (size_of(source),):
            raise CheckpointError(
                f"{name} cannot be converted to {target}: {self._path} gives it {vector.shape[0]} "
                f"values, of the rotation_type {vector.rotation_type}. The types are "
                f"{listing(FORM_OF_TYPE, 10)}"
            )
        if mode and vector.absolute is False:
            raise CheckpointError(f"{name} is a step, which cannot be converted and normalized")
        return RotationNormalizer.of(name, mode, source, FORM_OF_TYPE[target])

    def training_data(self, embodiment: Embodiment, language: tuple[str, ...]) -> TrainingData:
        kinds = {"state": embodiment.state_keys, "action": embodiment.action_keys}
        rotations = {
            f"{kind}.{key}": rotation
            for kind in kinds
            for key in kinds[kind]
            if (rotation := self._vector(kind, key).rotation_type)
        }
        steps = frozenset(
            key for key in kinds["action"] if self._vector("action", key).absolute is False
        )
        state, action = (self._ranges(kind, sizes) for kind, sizes in kinds.items())
        return TrainingData(state, action, rotations, steps, language)

    def _ranges(self, kind: str, sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
        ranges = {}
        for key, size in sizes.items():
            with suppress(CheckpointError):  # A key that is not normalized needs no statistics.
                statistics = self._look_up("statistics", kind, key)
                for names in (("min", "max"), ("q01", "q99")):  # The later is preferred.
                    if (pair := statistics_pair(statistics, names, size)) is not None:
                        ranges[key] = pair
        return ranges

    def _vector(self, kind: str, key: str) -> _VectorModality:
        return parse(_VectorModality, self._look_up("modalities", kind, key), str(self._path))

    def _look_up(self, *names: str) -> Any:
        found = self._robots
        for name in (self.tag, *names):
            if not isinstance(found, dict) or name not in found:
                raise CheckpointError(f"{self._path} lacks {'.'.join((self.tag, *names))}")
            found = found[name]
        return found


def _check_sizes(
    embodiment: Embodiment,
    state: Mapping[str, Normalizer],
    action: Mapping[str, Normalizer],
    config: Config,
) -> None:
    for key in embodiment.relative_keys:
        if embodiment.state_keys.get(key) != embodiment.action_keys[key]:
            raise CheckpointError(f"the action {key} is relative, but no state matches it")
    for kind, normalizers, most in (
        ("state", state, config.max_state_dim),
        ("action", action, config.action_dim),
    ):
        if sum(len(each.centre) for each in normalizers.values()) > most:
            raise CheckpointError(
                f"{embodiment.tag} has more {kind} values than the model's {most}"
            )
    if config.action_horizon != config.backbone.num_action_per_block:
        raise CheckpointError("action_horizon and num_action_per_block differ in config.json")
