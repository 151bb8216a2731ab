"""Finding a checkpoint's files, and saying what is wrong with one that cannot be read."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dreamzero_ros.model.hub import download
from dreamzero_ros.schema.errors import CheckpointError, listing
from dreamzero_ros.utils.documents import load_json, load_yaml

DESCRIPTION_FILES = ("config.json", "experiment_cfg/*", "tokenizer/*")
WEIGHT_FILES = ("model*.safetensors", "model.safetensors.index.json")

_LFS_POINTER = b"version https://git-lfs"
_MAX_TEXT_BYTES = 64 << 20
_Model = TypeVar("_Model", bound=BaseModel)


def is_folder(source: str | Path) -> bool:
    return Path(source).expanduser().is_dir()


def locate(
    source: str | Path, files: Sequence[str], revision: str | None = None, fetch: bool = True
) -> Path:
    """The folder of a local path, or of a Hugging Face id after downloading `files`.

    Without `fetch`, files that are missing from the Hub's cache raise `NotDownloadedError`.
    """
    path = Path(source).expanduser()
    if not str(source).strip():
        raise CheckpointError("no checkpoint was given; give a folder or a Hugging Face id")
    if path.is_dir():
        if revision:
            raise CheckpointError(f"{path} is a folder, so revision has no effect; leave it out")
        return path
    if path.exists():
        raise CheckpointError(f"{path} is a file; give the folder that holds it")
    # A mistyped local path must not turn into a download from a stranger.
    owner = Path(path.parts[0])
    if isinstance(source, Path) or len(path.parts) != 2 or source[0] in "./~" or owner.is_dir():
        raise CheckpointError(
            f"there is no folder {source}; give a folder, or a Hugging Face id such as owner/name"
        )
    return download(source, files, revision, fetch)


def is_saved_step(folder: Path) -> bool:
    """Whether a folder is named as the trainer names the steps that it saves in a run's folder."""
    return bool(re.fullmatch(r"checkpoint-[0-9]+", folder.name))


def newest_step(folder: Path) -> Path:
    """A training run's last complete checkpoint-N. Any other folder is returned as it is."""
    steps = [path for path in folder.glob("checkpoint-*") if is_saved_step(path)]
    if not steps or _is_complete(folder):
        return folder
    steps.sort(key=lambda path: int(path.name.removeprefix("checkpoint-")))
    # If none is complete, reading the last one names the file that it lacks.
    return next(filter(_is_complete, reversed(steps)), steps[-1])


def _is_complete(folder: Path) -> bool:
    """The trainer writes the shards' index after the shards."""
    weights = ("model.safetensors", "model.safetensors.index.json")
    return (folder / "config.json").exists() and any((folder / name).exists() for name in weights)


def check_file(path: Path) -> None:
    """Refuse a file that is absent, or that Git LFS never filled."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise CheckpointError(
            f"cannot read {path} ({error.strerror}); is this a complete DreamZero checkpoint?"
        ) from error
    if start == _LFS_POINTER:
        raise CheckpointError(f"{path} is a Git LFS pointer; run `git lfs pull` in its folder")


def read_mapping(path: Path) -> dict[str, Any]:
    """The content of a JSON or a YAML file."""
    check_file(path)
    if path.stat().st_size > _MAX_TEXT_BYTES:
        raise CheckpointError(f"{path} is larger than {_MAX_TEXT_BYTES >> 20} MiB")
    load = load_json if path.suffix == ".json" else load_yaml
    try:
        content = load(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise CheckpointError(f"{path} is malformed ({error}); download it again") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} holds no mapping; download it again")
    return content


def parse(model: type[_Model], content: object, origin: str) -> _Model:
    """Validate part of a checkpoint's description."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise CheckpointError(f"{origin} cannot be used: {listing(problems, 5)}") from None
