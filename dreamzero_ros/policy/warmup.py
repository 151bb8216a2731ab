"""Doing before the first real chunk all that is slow only once: compiling, planning, recording."""

import logging
import time
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.session import Session
from dreamzero_ros.runtime.compilation import cache_folder
from dreamzero_ros.runtime.runners import TEXT_LENGTHS
from dreamzero_ros.schema import DreamZeroError, Embodiment, Observation, Sampling
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

_log = logging.getLogger("dreamzero_ros")


def blank_observation(embodiment: Embodiment, instruction: Any = "warm up") -> Observation:
    """For warming up and for timing. Its chunk is never executed."""
    images = {
        view: np.full((FRAMES_PER_OBSERVATION, height, width, 3), 128, np.uint8)
        for view, (width, height) in embodiment.resolutions.items()
    }
    state = {key: np.zeros(size) for key, size in embodiment.state_keys.items()}
    return Observation(images, state, instruction)


def shapes_matter(pipeline: Pipeline) -> bool:
    """Whether the first pass of each shape is slower than later ones."""
    return pipeline.networks.device.type == "cuda" or pipeline.plan.compile != "none"


def meet_every_shape(pipeline: Pipeline, session: Session, sampling: Sampling) -> None:
    """A window for each length of text, with one step a chunk. cuDNN's plans are this thread's."""
    if not shapes_matter(pipeline):
        return
    from torch._dynamo.exc import TorchDynamoException

    networks = pipeline.networks
    lengths = TEXT_LENGTHS if networks.device.type == "cuda" else TEXT_LENGTHS[:1]
    # Asking for the video makes even a single step run both branches.
    one_step = replace(sampling, steps=1, sigmas=None, video=True)
    texts = [np.zeros((rows - 1, networks.sizes.text.width), np.float32) for rows in lengths]
    texts.reverse()  # The longest comes first, because the others then share its memory.
    chunks = [text for text in texts for _ in range(networks.config.backbone.window_chunks)]
    if pipeline.plan.compile != "none":
        _log.info(f"compiling. The first start takes minutes; later ones use {cache_folder()}")
    logged = _log.isEnabledFor(logging.INFO)  # If not, as in a plain script, a bar is shown.
    try:
        for index, text in enumerate(tqdm(chunks, "Warming up", disable=logged), 1):
            session.step(blank_observation(pipeline.transforms.embodiment, text), one_step)
            _log.info(f"warming up: {index} of {len(chunks)}")
    except TorchDynamoException as error:
        raise DreamZeroError(
            f"compilation failed; set compile to none to run without it. The cause: {error}"
        ) from error
    session._new_episode()


def worst_chunk_seconds(pipeline: Pipeline, session: Session) -> float:
    """Times a window that begins with a new instruction, or on a plain CPU its first chunk."""
    count = pipeline.networks.config.backbone.window_chunks if shapes_matter(pipeline) else 1
    observation, seconds = blank_observation(pipeline.transforms.embodiment), []
    session._new_episode()
    for _ in range(count):
        before = time.perf_counter()
        session.step(observation)
        seconds.append(time.perf_counter() - before)
    session._new_episode()
    return max(seconds)
