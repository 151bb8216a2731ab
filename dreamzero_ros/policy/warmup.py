"""Doing before the first real chunk all that is slow only once: compiling, planning, recording."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tqdm.auto import tqdm

from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.runtime.compilation import cache_folder
from dreamzero_ros.runtime.runners import TEXT_LENGTHS
from dreamzero_ros.schema import DreamZeroError, Sampling
from dreamzero_ros.schema.observation import blank_observation

_log = logging.getLogger("dreamzero_ros")


def warm_up(session: InferenceSession, instructions: Sequence[str]) -> float:
    """Make a session ready for a robot, and return the seconds that its slowest chunk took."""
    pipeline = session.pipeline
    if pipeline.batcher.enabled and session.sampling.guidance != 1:
        pipeline.batcher.keep_if_faster(lambda: _step_seconds(session))
    warm_up_shapes(session)
    seconds = _worst_chunk_seconds(session)
    _log.info(f"warmed up: the slowest chunk took {seconds:.2f} s")
    for instruction in instructions:
        pipeline.texts.encode(pipeline.prompter.token_ids(instruction))
    return seconds


def warm_up_shapes(session: InferenceSession) -> None:
    """Run a window for each length of text, with one denoising step a chunk.

    Call it in the thread that will run the model, because cuDNN's plans belong to a thread.
    """
    if not _shapes_matter(session):
        return
    from torch._dynamo.exc import TorchDynamoException

    pipeline = session.pipeline
    networks = pipeline.networks
    lengths = TEXT_LENGTHS if networks.device.type == "cuda" else TEXT_LENGTHS[:1]
    one_step = single_step(session.sampling)
    texts = [np.zeros((rows - 1, networks.sizes.text.width), np.float32) for rows in lengths]
    texts.reverse()  # The longest comes first, because the others then share its memory.
    chunks = [text for text in texts for _ in range(networks.config.backbone.window_chunks)]
    if pipeline.plan.compile != "none":
        _log.info(f"compiling. The first start takes minutes; later ones use {cache_folder()}")
    logged = _log.isEnabledFor(logging.INFO)  # If not, as in a plain script, a bar is shown.
    try:
        for index, text in enumerate(tqdm(chunks, "Warming up", disable=logged), 1):
            session.step(blank_observation(pipeline.embodiment, text), one_step)
            _log.info(f"warming up: {index} of {len(chunks)}")
    except TorchDynamoException as error:
        raise DreamZeroError(
            f"compilation failed; set compile to none to run without it. The cause: {error}"
        ) from error
    session.new_episode()


def single_step(sampling: Sampling) -> Sampling:
    """The shortest chunk that runs both CFG branches. One step does so only for the video."""
    return replace(sampling, steps=1, sigmas=None, video=True)


def _shapes_matter(session: InferenceSession) -> bool:
    """Whether the first pass of each shape is slower than later ones."""
    return session.pipeline.device.type == "cuda" or session.pipeline.plan.compile != "none"


def _step_seconds(session: InferenceSession) -> float:
    """The median seconds of one chunk's denoising steps."""
    session.new_episode()
    steps = session.steps(blank_observation(session.pipeline.embodiment))
    return float(np.median(np.diff([time.perf_counter() for _ in steps])))


def _worst_chunk_seconds(session: InferenceSession) -> float:
    """Time a window that begins with a new instruction, and return its slowest chunk's seconds.

    Uncompiled on a CPU, only the first chunk is timed.
    """
    pipeline = session.pipeline
    count = pipeline.networks.config.backbone.window_chunks if _shapes_matter(session) else 1
    observation = blank_observation(pipeline.embodiment)
    seconds = []
    session.new_episode()
    for _ in range(count):
        before = time.perf_counter()
        session.step(observation)
        seconds.append(time.perf_counter() - before)
    session.new_episode()
    return max(seconds)
