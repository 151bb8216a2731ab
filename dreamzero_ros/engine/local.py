"""The model in this process."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from dreamzero_ros.engine.scheduler import Scheduler
from dreamzero_ros.policy import Session
from dreamzero_ros.policy.job import Video
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.schema import Chunk, Embodiment, Observation, Sampling
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

_WORTH_BATCHING = 0.9

_log = logging.getLogger("dreamzero_ros")


def blank_observation(embodiment: Embodiment, instruction: str = "warm up") -> Observation:
    """For warming up and for timing. Its chunk is never executed."""
    images = {
        view: np.full((FRAMES_PER_OBSERVATION, height, width, 3), 128, np.uint8)
        for view, (width, height) in embodiment.resolutions.items()
    }
    state = {key: np.zeros(size) for key, size in embodiment.state_keys.items()}
    return Observation(images, state, instruction)


class LocalEngine:
    def __init__(self, pipeline: Pipeline, sampling: Sampling) -> None:
        self._pipeline, self._sampling = pipeline, sampling
        self.session, self._scheduler = Session(pipeline, sampling, None), Scheduler(pipeline)
        self._video: Video | None = None
        self._idle = threading.Event()
        self._idle.set()

    @property
    def embodiment(self) -> Embodiment:
        return self._pipeline.recipe.embodiment

    def warm_up(self, instructions: Sequence[str] = ()) -> None:
        pipeline = self._pipeline
        shapes_matter = (
            pipeline.networks.device.type == "cuda" or pipeline.runtime.compile != "none"
        )
        if pipeline.batched and self._sampling.guidance != 1:
            together, apart = (self._seconds_a_step(batched) for batched in (True, False))
            pipeline.batched = together <= _WORTH_BATCHING * apart
            _log.info(
                f"batching takes {together / apart:.0%} of the time; in use: {pipeline.batched}"
            )
        for index in range(pipeline.networks.config.backbone.window_chunks if shapes_matter else 1):
            self.infer(blank_observation(self.embodiment), restart=index == 0)
        self.session._new_episode()
        for instruction in instructions:
            pipeline.text(pipeline.prompter.token_ids(instruction))

    def _seconds_a_step(self, batched: bool) -> float:
        self._pipeline.batched = batched
        self.session._new_episode()
        steps = self.session.steps(blank_observation(self.embodiment))
        return float(np.median(np.diff([time.perf_counter() for _ in steps])))

    def prepare(self) -> None:
        self.session._prepare()

    def infer(
        self, observation: Observation, restart: bool, wanted: Callable[[], bool] = lambda: True
    ) -> Chunk | None:
        job = self.session._job(observation)
        if restart:
            self.session._new_episode()
        future = self._scheduler.submit(job, deadline=0)
        self._idle.clear()
        try:
            while not future.done():
                if not wanted():
                    future.cancel()
                self._scheduler.step()
        finally:
            self._idle.set()
        if future.cancelled():
            return None
        chunk, self._video = future.result(), job.video
        return chunk

    def video_decoder(self) -> Video | None:
        return self._video and partial(_decode_while, self._idle, self._video)

    def stitch(self, pictures: Mapping[str, np.ndarray]) -> np.ndarray | None:
        return self._pipeline.stitcher.stitch(pictures)

    def close(self) -> None:
        self.session.close()


class _GivingWay(TorchFunctionMode):
    """In its own thread only, each convolution waits until no chunk is being computed."""

    def __init__(self, idle: threading.Event) -> None:
        super().__init__()
        self._idle = idle

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv3d:
            if args[0].is_cuda:  # Or the whole decoding would be queued ahead of the chunk.
                torch.cuda.current_stream(args[0].device).synchronize()
            self._idle.wait()
        return func(*args, **kwargs or {})


def _decode_while(idle: threading.Event, video: Video) -> np.ndarray:
    with _GivingWay(idle):
        return video()
