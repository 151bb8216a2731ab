"""Image topics for what the model saw and what it predicts."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
from sensor_msgs.msg import Image

from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.messages import image_message
from dreamzero_ros.nodes.common.worker import Worker
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION
from dreamzero_ros.schema.time import nanoseconds

_MOST_WAITING = 32
"""How many predictions may wait to be decoded for a recording. Older ones are left out of it."""


class Keeper(NamedTuple):
    """Where a chunk's predicted video is recorded."""

    keep: Callable[[np.ndarray, list[int]], None]
    """Takes the images, and the time that each predicts."""
    lose: Callable[[str], None]
    """Takes the reason why there are none."""


class _Prediction(NamedTuple):
    """A chunk's video, before it is decoded."""

    decode: Callable[[], np.ndarray]
    stamp: int
    keeper: Keeper | None


class Images:
    """Publishes the model's input, and plays its predicted video at the speed of the motion.

    Nothing is decoded or sent unless someone subscribes, or the video is recorded.
    """

    def __init__(self, node: ManagedNode, chunk_seconds: float, stack: ExitStack) -> None:
        self._node = node
        self._decoder = Worker(node, "video")
        stack.callback(self._decoder.close)
        self._input = node.publisher(Image, names.MODEL_INPUT, stack, qos=1)
        self._video = node.publisher(Image, names.PREDICTED_VIDEO, stack, qos=1)
        self._playing = deque[tuple[np.ndarray, int]]()
        """The predicted images that are still to be published, with their stamps."""
        self._waiting = deque[_Prediction](maxlen=_MOST_WAITING)
        stack.callback(self._waiting.clear)  # They hold on to the model's weights.
        self._spacing = chunk_seconds / (FRAMES_PER_OBSERVATION - 1)
        node.every(self._spacing, self._play, stack)

    def show(
        self,
        image: np.ndarray | None,
        stamp: int,
        video: Callable[[], np.ndarray] | None,
        keeper: Keeper | None,
    ) -> None:
        """Publish a chunk's input canvas, and have `video` decode its prediction in a thread.

        If decoding falls behind, only the newest prediction waits for it, unless they are kept.
        """
        if image is not None and self._input.get_subscription_count():
            self._input.publish(image_message(image, stamp))
        if video and (keeper or self._video.get_subscription_count()):
            if keeper is None:
                self._waiting.clear()
            elif len(self._waiting) == _MOST_WAITING and (oldest := self._waiting[0].keeper):
                oldest.lose("decoding fell too far behind the chunks; use record_video:=latents")
            self._waiting.append(_Prediction(video, stamp, keeper))
            self._decode_next()

    def _decode_next(self) -> None:
        if self._waiting and self._decoder.idle:
            prediction = self._waiting.popleft()
            self._decoder.start(prediction.decode, partial(self._decoded, prediction))

    def _decoded(self, prediction: _Prediction, future: Future[np.ndarray]) -> None:
        if error := future.exception():
            self._node.diagnostics.warn(f"cannot decode the predicted video: {error}")
            if prediction.keeper:
                prediction.keeper.lose(f"it could not be decoded: {error}")
        else:
            images = future.result()
            offsets = self._spacing * np.arange(1, len(images) + 1)
            stamps = [prediction.stamp + nanoseconds(offset) for offset in offsets.tolist()]
            if prediction.keeper:
                prediction.keeper.keep(images, stamps)
            if self._video.get_subscription_count():
                self._playing = deque(zip(images, stamps, strict=True))
                self._play()
        self._decode_next()

    def _play(self) -> None:
        """Publish the next predicted image, stamped with the time that it predicts."""
        if self._playing:
            self._video.publish(image_message(*self._playing.popleft()))
