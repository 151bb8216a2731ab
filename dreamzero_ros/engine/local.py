"""The model in this process."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from dreamzero_ros.engine.scheduler import Scheduler
from dreamzero_ros.policy import Session, warmup
from dreamzero_ros.policy.job import Video
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.warmup import blank_observation
from dreamzero_ros.schema import Chunk, Embodiment, Observation, Sampling
from dreamzero_ros.schema.errors import RefusedError

_WORTH_BATCHING = 0.9

_log = logging.getLogger("dreamzero_ros")


class LocalEngine:
    def __init__(self, pipeline: Pipeline, sampling: Sampling) -> None:
        self._pipeline = pipeline
        self._sampling = sampling
        self.session = Session(pipeline, sampling, None)
        self._scheduler = Scheduler(pipeline)
        self._video: Video | None = None
        self._idle = threading.Event()
        self._idle.set()

    @property
    def embodiment(self) -> Embodiment:
        return self._pipeline.transforms.embodiment

    def warm_up(self, instructions: Sequence[str] = ()) -> float:
        pipeline = self._pipeline
        if pipeline.batched and self._sampling.guidance != 1:
            together, apart = (self._seconds_a_step(batched) for batched in (True, False))
            pipeline.batched = together <= _WORTH_BATCHING * apart
            _log.info(
                f"batching takes {together / apart:.0%} of the time; in use: {pipeline.batched}"
            )
        warmup.meet_every_shape(pipeline, self.session, self._sampling)
        seconds = warmup.worst_chunk_seconds(pipeline, self.session)
        _log.info(f"warmed up: the slowest chunk took {seconds:.2f} s")
        for instruction in instructions:
            pipeline.text(pipeline.prompter.token_ids(instruction))
        return seconds

    def _seconds_a_step(self, batched: bool) -> float:
        self._pipeline.batched = batched
        self.session._new_episode()
        steps = self.session.steps(blank_observation(self.embodiment))
        return float(np.median(np.diff([time.perf_counter() for _ in steps])))

    def prepare(self, expected: Mapping[str, np.ndarray] | None = None) -> None:
        videos = expected or {}
        frames = zip(*videos.values(), strict=True)
        with self._busy():
            self.session._prepare([dict(zip(videos, frame, strict=True)) for frame in frames])

    def infer(
        self, observation: Observation, restart: bool, wanted: Callable[[], bool] = lambda: True
    ) -> Chunk | None:
        job = self.session._job(observation)
        if restart:
            self.session._new_episode()
        future = self._scheduler.submit(job, deadline=0)
        with self._busy():
            while not future.done():
                if not wanted():
                    future.cancel()
                self._scheduler.step()
        if future.cancelled():
            return None
        chunk = future.result()
        self._video = job.video
        return chunk

    def video_decoder(self) -> Video | None:
        if self._video and not self._pipeline.plan.sessions_beside_decoding:
            return _refuse_to_decode
        return self._video and partial(_decode_while, self._idle, self._video)

    def stitch(self, pictures: Mapping[str, np.ndarray]) -> np.ndarray | None:
        return self._pipeline.stitcher.stitch(pictures)

    def close(self) -> None:
        self.session.close()

    @contextmanager
    def _busy(self) -> Iterator[None]:
        """Decoding the predicted video waits meanwhile."""
        self._idle.clear()
        try:
            yield
        finally:
            self._idle.set()


class _GivingWay(TorchFunctionMode):
    """In its own thread only, each convolution waits until no chunk is computed or prepared."""

    def __init__(self, idle: threading.Event) -> None:
        super().__init__()
        self._idle = idle

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv3d:
            if args[0].is_cuda:  # Or the whole decoding would be queued ahead of the chunk.
                torch.cuda.current_stream(args[0].device).synchronize()
            self._idle.wait()
        return func(*args, **kwargs or {})


def _refuse_to_decode() -> np.ndarray:
    raise RefusedError("the GPU has no room for that beside a chunk; use a larger one")


def _decode_while(idle: threading.Event, video: Video) -> np.ndarray:
    with _GivingWay(idle):
        return video()
