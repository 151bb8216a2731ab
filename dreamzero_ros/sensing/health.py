"""Finding cameras that are frozen or black although their stamps are fresh."""

import zlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.time import SECOND, nanoseconds
from dreamzero_ros.sensing import images

_SAMPLE_PERIOD = SECOND // 4
"""Nanoseconds between two images of one camera that are checked."""
_DARK = 20
"""The brightest value, of 255, that counts as dark. Video in limited range has its black at 16."""
_LIT_SHARE = 0.02
"""An image with less of it above `_DARK` is black. A time printed in its corner stays below."""
_VISIBLE_TOLERANCES = 5
"""A joint that moves by so many of its tolerances must change the image: 0.1 rad by default."""
_HOW_TO_DISABLE = "for a simulator, set `check_cameras: false` in the profile"

_THREAD = ThreadPoolExecutor(1, "camera health")


class _Summary(NamedTuple):
    """What the checks need to know about a decoded image."""

    checksum: int
    black: bool


class _Sample(NamedTuple):
    """An image that was chosen for checking, and where the arm was when it was taken."""

    time: int
    message: Any
    pose: np.ndarray | None
    """The position of each arm joint, or None while any of them is unknown."""
    summary: Future[_Summary | None]


class CameraHealth:
    """Reports each camera that stays black, or repeats one image while the arm moves.

    Four images a second of each camera are decoded in a thread. Each is judged when the next
    one is taken.
    """

    def __init__(self, profile: Profile) -> None:
        self._joints = {name: joint for arm in profile.arms for name, joint in arm.joints.items()}
        tolerances = np.array([joint.tolerance for joint in self._joints.values()])
        self._visible_distances = _VISIBLE_TOLERANCES * tolerances
        self._patience = nanoseconds(profile.timeouts.sensing / 2)
        self._enabled = profile.check_cameras
        self._cameras: dict[str, _CameraCheck] = {}

    @property
    def problems(self) -> dict[str, str]:
        """The problem of each topic that has one. It lasts until the camera shows something new."""
        return {topic: camera.problem for topic, camera in self._cameras.items() if camera.problem}

    def add(
        self, topic: str, message: Any, positions: Mapping[str, float], now: int, wait: bool = False
    ) -> None:
        """Take a camera's newest valid message, with the known joint positions at its stamp.

        Newer positions would make a late camera look frozen whenever the arm moves off.
        While the last image is still being decoded this one is skipped, unless we may `wait`.
        """
        if not self._enabled:
            return
        if topic not in self._cameras:
            self._cameras[topic] = _CameraCheck(self._patience, self._visible_distances)
        camera = self._cameras[topic]
        if camera.wants(message, now, wait):
            summary = _THREAD.submit(_summarize, message)
            camera.add(_Sample(now, message, self._pose(positions), summary))

    def _pose(self, positions: Mapping[str, float]) -> np.ndarray | None:
        if not self._joints.keys() <= positions.keys():
            return None
        return np.array([positions[name] for name in self._joints])


class _CameraCheck:
    """Tracks how long one camera has been black, and how long its image has been the same."""

    def __init__(self, patience: int, visible_distances: np.ndarray) -> None:
        """Either becomes a problem after `patience` nanoseconds."""
        self._patience = patience
        self._visible_distances = visible_distances
        self._pending: _Sample | None = None
        self._unchanged_since: _Sample | None = None
        self._black_since: int | None = None
        self.problem = ""

    def wants(self, message: Any, now: int, wait: bool) -> bool:
        """Whether this message is to be the next sample."""
        last = self._pending
        if last is None:
            return True
        if message is last.message or 0 <= now - last.time < _SAMPLE_PERIOD:
            return False
        return wait or last.summary.done()

    def add(self, sample: _Sample) -> None:
        """Judge the sample before this one, whose decoding has had time to finish."""
        if self._pending:
            self._judge(self._pending)
        self._pending = sample

    def _judge(self, sample: _Sample) -> None:
        summary = sample.summary.result()
        if summary is None:
            return
        first = self._unchanged_since
        if first is None or first.pose is None or not _same_image(first, summary):
            first = sample._replace(message=None)
            self._unchanged_since = first
            self.problem = ""
        if not summary.black:
            self._black_since = None
        elif self._black_since is None:
            self._black_since = sample.time
        if self._black_since is not None and sample.time - self._black_since >= self._patience:
            self.problem = (
                f"its image is black; uncover it, or restart its driver ({_HOW_TO_DISABLE})"
            )
        elif sample.time - first.time >= self._patience and self._has_moved(first, sample):
            self.problem = (
                f"it repeats one image while the arm moves; restart its driver ({_HOW_TO_DISABLE})"
            )

    def _has_moved(self, first: _Sample, last: _Sample) -> bool:
        if first.pose is None or last.pose is None:
            return False
        change = abs(last.pose - first.pose)
        # A continuous joint that wraps has not moved.
        distance = np.minimum(change, abs(change - 2 * np.pi))
        return bool((distance > self._visible_distances).any())


def _same_image(sample: _Sample, summary: _Summary) -> bool:
    before = sample.summary.result()
    return before is not None and before.checksum == summary.checksum


def _summarize(message: Any) -> _Summary | None:
    try:
        image = np.ascontiguousarray(images.decode(message))
    except InputError:
        return None  # It is reported if the model needs it.
    stride = max(1, image.shape[0] // 64)
    lit = (image[::stride, ::stride].max(axis=2) > _DARK).mean()
    return _Summary(zlib.crc32(image.data), bool(lit < _LIT_SHARE))
