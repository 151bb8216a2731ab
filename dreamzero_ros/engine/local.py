"""The model in this process."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from dreamzero_ros.engine import Engine
from dreamzero_ros.policy.frames import split_frames
from dreamzero_ros.policy.job import advance
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.predicted_video import PredictedVideo
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.policy.warmup import warm_up
from dreamzero_ros.schema import Chunk, Observation, Sampling
from dreamzero_ros.schema.errors import RefusedError
from dreamzero_ros.schema.options import SamplingOptions


class LocalEngine(Engine):
    """An `Engine` that computes one session's chunks in the calling thread."""

    def __init__(self, pipeline: Pipeline, sampling: Sampling | None = None) -> None:
        self.pipeline = pipeline
        self.embodiment = pipeline.embodiment
        self.plan = pipeline.plan.summary
        self.fingerprint = pipeline.digest
        self.session = InferenceSession(pipeline, sampling)
        self._video: PredictedVideo | None = None
        self._idle = threading.Event()
        self._idle.set()

    def warm_up(self, instructions: Sequence[str] = ()) -> float:
        return warm_up(self.session, instructions)

    def set_sampling(self, options: SamplingOptions) -> None:
        if options.sampling != self.session.sampling:
            session = InferenceSession(self.pipeline, options.sampling)  # It may refuse.
            self.session.close()
            self.session = session

    def prepare(
        self,
        expected: Mapping[str, np.ndarray] | None = None,
        wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        with self._busy():
            self.session.prepare(split_frames(expected or {}), wanted)

    def infer(
        self, observation: Observation, restart: bool, wanted: Callable[[], bool] = lambda: True
    ) -> Chunk | None:
        # The job comes first, so that an observation which is refused forgets nothing.
        job = self.session.job(observation)
        if restart:
            self.session.new_episode()
        with self._busy():
            while not job.ended:
                if not wanted():
                    return None
                advance(self.pipeline, [job])
            chunk = job.finish()
        self._video = job.video
        return chunk

    def video_decoder(self) -> Callable[[], np.ndarray] | None:
        if self._video is None:
            return None
        if not self.pipeline.plan.sessions_beside_decoding:
            return _refuse_to_decode
        return partial(_decode_while, self._idle, self._video)

    def video_latents(self) -> Callable[[], np.ndarray] | None:
        return self._video.newest_latents if self._video else None

    def stitch(self, images: Mapping[str, np.ndarray]) -> np.ndarray | None:
        return self.pipeline.stitcher.stitch(images)

    def close(self) -> None:
        self.session.close()

    @contextmanager
    def _busy(self) -> Iterator[None]:
        """Make any decoding of the predicted video wait meanwhile."""
        self._idle.clear()
        try:
            yield
        finally:
            self._idle.set()


class _WaitUntilIdle(TorchFunctionMode):
    """In its own thread only, each convolution waits until no chunk is computed or prepared."""

    def __init__(self, idle: threading.Event) -> None:
        super().__init__()
        self._idle = idle

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.conv3d, torch.mkldnn_convolution):
            if args[0].is_cuda:  # Or the whole decoding would be queued ahead of the chunk.
                torch.cuda.current_stream(args[0].device).synchronize()
            self._idle.wait()
        return func(*args, **kwargs or {})


def _refuse_to_decode() -> np.ndarray:
    raise RefusedError("the GPU has no room for that beside a chunk; use a larger one")


def _decode_while(idle: threading.Event, video: PredictedVideo) -> np.ndarray:
    with _WaitUntilIdle(idle):
        return video.decode_last_chunk()
