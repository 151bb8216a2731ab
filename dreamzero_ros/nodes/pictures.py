"""What the model saw and what it expects, for RViz. Nothing is made unless someone subscribes."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack

import numpy as np
from sensor_msgs.msg import Image

from dreamzero_ros.nodes import names
from dreamzero_ros.nodes.managed import ManagedNode
from dreamzero_ros.nodes.messages import image_message
from dreamzero_ros.nodes.worker import Worker
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION


class Pictures:
    def __init__(self, node: ManagedNode, chunk_seconds: float, stack: ExitStack) -> None:
        self._node, self._decoder = node, Worker(node, "video")
        stack.callback(self._decoder.close)
        self._input = node.publisher(Image, names.MODEL_INPUT, stack, depth=1)
        self._video = node.publisher(Image, names.PREDICTED_VIDEO, stack, depth=1)
        self._playing = deque[np.ndarray]()
        node.every(chunk_seconds / (FRAMES_PER_OBSERVATION - 1), self._play, stack)

    def show(
        self, picture: np.ndarray | None, stamp: int, video: Callable[[], np.ndarray] | None
    ) -> None:
        """A prediction is skipped while the one before it is still being decoded."""
        if picture is not None and self._input.get_subscription_count():
            self._input.publish(image_message(picture, stamp))
        if video and self._decoder.idle and self._video.get_subscription_count():
            self._decoder.start(video, self._decoded)

    def _decoded(self, future: Future[np.ndarray]) -> None:
        if error := future.exception():
            self._node.diagnostics.warn(f"cannot decode the predicted video: {error}")
        else:
            self._playing = deque(future.result())
            self._play()

    def _play(self) -> None:
        if self._playing:
            self._video.publish(image_message(self._playing.popleft(), self._node.now()))
