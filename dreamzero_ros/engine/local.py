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

from dreamzero_ros.policy import Policy, warmup
from dreamzero_ros.policy.job import advance
from dreamzero_ros.policy.predicted_video import PredictedVideo
from dreamzero_ros.schema import Chunk, Observation, Sampling
from dreamzero_ros.schema.errors import RefusedError
from dreamzero_ros.schema.observation import blank_observation
from dreamzero_ros.schema.options import SamplingOptions

_log = logging.getLogger("dreamzero_ros")


class LocalEngine:
    """An `Engine` that computes one session's chunks in the calling thread."""

    def __init__(self, policy: Policy, sampling: Sampling) -> None:
        self.policy = policy
        self.embodiment = policy.embodiment
        self.plan = policy.plan.summary
        self.fingerprint = policy.digest
        self.session = policy.session(sampling)
        self._video: PredictedVideo | None = None
        self._idle = threading.Event()
        self._idle.set()

    def warm_up(self, instructions: Sequence[str] = ()) -> float:
        policy = self.policy
        sampling = self.session.sampling
        if policy.batcher.enabled and sampling.guidance != 1:
            policy.batcher.keep_if_faster(self._time_a_step)
        warmup.meet_every_shape(self.session, sampling)
        seconds = warmup.worst_chunk_seconds(self.session)
        _log.info(f"warmed up: the slowest chunk took {seconds:.2f} s")
        for instruction in instructions:
            policy.texts.encode(policy.prompter.token_ids(instruction))
        return seconds

    def set_sampling(self, options: SamplingOptions) -> None:
        if options.sampling != self.session.sampling:
            session = self.policy.session(options.sampling)  # It may refuse.
            self.session.close()
            self.session = session

    def prepare(
        self,
        expected: Mapping[str, np.ndarray] | None = None,
        wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        videos = expected or {}
        images = zip(*videos.values(), strict=True)
        frames = [dict(zip(videos, frame, strict=True)) for frame in images]
        with self._busy():
            self.session.prepare(frames, wanted)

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
                advance(self.policy, [job])
            chunk = job.finish()
        self._video = job.video
        return chunk

    def video_decoder(self) -> Callable[[], np.ndarray] | None:
        if self._video is None:
            return None
        if not self.policy.plan.sessions_beside_decoding:
            return _refuse_to_decode
        return partial(_decode_while, self._idle, self._video)

    def video_latents(self) -> Callable[[], np.ndarray] | None:
        return self._video.newest_latents if self._video else None

    def stitch(self, images: Mapping[str, np.ndarray]) -> np.ndarray | None:
        return self.policy.stitcher.stitch(images)

    def close(self) -> None:
        self.session.close()

    def _time_a_step(self) -> float:
        """The median seconds of one chunk's denoising steps."""
        self.session.new_episode()
        steps = self.session.steps(blank_observation(self.embodiment))
        return float(np.median(np.diff([time.perf_counter() for _ in steps])))

    @contextmanager
    def _busy(self) -> Iterator[None]:
        """Make any decoding of the predicted video wait meanwhile."""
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


def _decode_while(idle: threading.Event, video: PredictedVideo) -> np.ndarray:
    with _GivingWay(idle):
        return video.decode_last_chunk()
