"""Fetching files from Hugging Face, after checking that they fit the disk."""

import logging
import shutil
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
from huggingface_hub.hf_api import RepoFile

from dreamzero_ros.schema.errors import CheckpointError, NotDownloadedError

_WORTH_MENTIONING = 100e6
"""Bytes."""

_log = logging.getLogger("dreamzero_ros")


def download(name: str, patterns: Sequence[str], revision: str | None, fetch: bool) -> Path:
    """The folder in the Hub's cache that holds the matching files. Only `fetch` adds any."""
    size = _missing_bytes(name, patterns, revision)
    if size >= _WORTH_MENTIONING:
        _check_disk(name, size)
    if size and not fetch:
        raise NotDownloadedError(f"{size / 1e9:.1f} GB of {name} are not downloaded yet")
    if size >= _WORTH_MENTIONING:
        _log.warning(
            f"downloading {size / 1e9:.1f} GB of {name} into "
            f"{huggingface_hub.constants.HF_HUB_CACHE}. These weights have their own licence: "
            f"see https://huggingface.co/{name}"
        )
    try:
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=revision, allow_patterns=list(patterns), local_files_only=not fetch
            )
        )
    except Exception as error:  # The hub's errors share no base class across its versions.
        raise CheckpointError(
            f"{name} is no folder, and downloading it from Hugging Face failed: {error}"
        ) from error


def _missing_bytes(name: str, patterns: Sequence[str], revision: str | None) -> int:
    try:  # From the tree, because a mirror may leave the sizes out of a model's description.
        tree = list(huggingface_hub.list_repo_tree(name, recursive=True, revision=revision))
    except Exception:  # Offline, the cache may have it all. If not, the download says why.
        return 0
    # A blob is named by its hash, so a file that came with another revision is found too.
    blobs = Path(huggingface_hub.constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}/blobs")
    return sum(
        file.size
        for file in tree
        if isinstance(file, RepoFile)
        and any(fnmatch(file.path, pattern) for pattern in patterns)
        and not (blobs / (file.lfs.sha256 if file.lfs else file.blob_id)).exists()
        and not huggingface_hub.try_to_load_from_cache(name, file.path, revision=revision)
    )


def _check_disk(name: str, size: int) -> None:
    cache = Path(huggingface_hub.constants.HF_HUB_CACHE)
    free = shutil.disk_usage(next(p for p in (cache, *cache.parents) if p.exists())).free
    if size > free:
        raise CheckpointError(
            f"{name} needs {size / 1e9:.1f} GB more, but {cache} has {free / 1e9:.1f} GB free; "
            "make room there, or set HF_HOME to a folder on a larger disk"
        )
