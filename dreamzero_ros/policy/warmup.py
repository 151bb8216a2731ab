"""Doing before the first real chunk all that is slow only once: compiling, planning, recording."""

import logging
import time
from dataclasses import replace

import numpy as np
from tqdm.auto import tqdm

from dreamzero_ros.policy.session import Session
from dreamzero_ros.runtime.compilation import cache_folder
from dreamzero_ros.runtime.runners import TEXT_LENGTHS
from dreamzero_ros.schema import DreamZeroError, Sampling
from dreamzero_ros.schema.observation import blank_observation

_log = logging.getLogger("dreamzero_ros")


def _shapes_matter(session: Session) -> bool:
    """Whether the first pass of each shape is slower than later ones."""
    return session.policy.device.type == "cuda" or session.policy.plan.compile != "none"


def meet_every_shape(session: Session, sampling: Sampling) -> None:
    """Run a window for each length of text, with one denoising step a chunk.

    Call it in the thread that will run the model, because cuDNN's plans belong to a thread.
    """
    if not _shapes_matter(session):
        return
    from torch._dynamo.exc import TorchDynamoException

    policy = session.policy
    networks = policy.networks
    lengths = TEXT_LENGTHS if networks.device.type == "cuda" else TEXT_LENGTHS[:1]
    # Asking for the video makes even a single step run both branches.
    one_step = replace(sampling, steps=1, sigmas=None, video=True)
    texts = [np.zeros((rows - 1, networks.sizes.text.width), np.float32) for rows in lengths]
    texts.reverse()  # The longest comes first, because the others then share its memory.
    chunks = [text for text in texts for _ in range(networks.config.backbone.window_chunks)]
    if policy.plan.compile != "none":
        _log.info(f"compiling. The first start takes minutes; later ones use {cache_folder()}")
    logged = _log.isEnabledFor(logging.INFO)  # If not, as in a plain script, a bar is shown.
    try:
        for index, text in enumerate(tqdm(chunks, "Warming up", disable=logged), 1):
            session.step(blank_observation(policy.embodiment, text), one_step)
            _log.info(f"warming up: {index} of {len(chunks)}")
    except TorchDynamoException as error:
        raise DreamZeroError(
            f"compilation failed; set compile to none to run without it. The cause: {error}"
        ) from error
    session.new_episode()


def worst_chunk_seconds(session: Session) -> float:
    """Time a window that begins with a new instruction, and return its slowest chunk's seconds.

    Uncompiled on a CPU, only the first chunk is timed.
    """
    policy = session.policy
    count = policy.networks.config.backbone.window_chunks if _shapes_matter(session) else 1
    observation = blank_observation(policy.embodiment)
    seconds = []
    session.new_episode()
    for _ in range(count):
        before = time.perf_counter()
        session.step(observation)
        seconds.append(time.perf_counter() - before)
    session.new_episode()
    return max(seconds)
