"""Cameras whose stamps are fresh and whose pictures are not: frozen, or black."""

import zlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.time import SECOND, nanoseconds
from dreamzero_ros.sensing import images

_LOOK_EVERY = SECOND // 4
_DARK = 20
"""Of 255. Video in limited range has its black at 16."""
_LIT_SHARE = 0.02
"""A picture with less of it above `_DARK` is black. A time printed in its corner stays below."""
_MOVED = 5
"""So many of a joint's tolerances must show in a picture: 0.1 rad by default."""
_SWITCH = "for a simulator, set `check_cameras: false` in the profile"

_THREAD = ThreadPoolExecutor(1, "camera health")


class _Look(NamedTuple):
    checksum: int
    black: bool


class _Sample(NamedTuple):
    time: int
    message: Any
    pose: np.ndarray | None
    look: Future[_Look | None]


@dataclass
class _Camera:
    pending: _Sample | None = None
    unchanged_since: _Sample | None = None
    black_since: int | None = None
    problem: str = ""


class CameraHealth:
    """It decodes four pictures a second of each camera in a thread, and judges each at the next."""

    def __init__(self, profile: Profile) -> None:
        self._joints = {name: joint for arm in profile.arms for name, joint in arm.joints.items()}
        self._distances = _MOVED * np.array([joint.tolerance for joint in self._joints.values()])
        self._patience = nanoseconds(profile.timeouts.sensing / 2)
        self._enabled = profile.check_cameras
        self._cameras: dict[str, _Camera] = {}

    @property
    def problems(self) -> dict[str, str]:
        """By topic. Each lasts until its camera shows something new."""
        return {topic: c.problem for topic, c in self._cameras.items() if c.problem}

    def add(
        self, topic: str, message: Any, positions: Mapping[str, float], now: int, wait: bool = False
    ) -> None:
        """Take a camera's newest sound message, with those positions of joints that are known.

        While the last picture is still being decoded this one is passed over, unless we may `wait`.
        """
        camera = self._cameras.setdefault(topic, _Camera())
        if last := camera.pending:
            if message is last.message or 0 <= now - last.time < _LOOK_EVERY:
                return
            if not (wait or last.look.done()):
                return
            self._judge(camera, last)
        if self._enabled:
            known = self._joints.keys() <= positions.keys()
            pose = np.array([positions[name] for name in self._joints]) if known else None
            camera.pending = _Sample(now, message, pose, _THREAD.submit(_look_at, message))

    def _judge(self, camera: _Camera, sample: _Sample) -> None:
        if (look := sample.look.result()) is None:
            return
        first = camera.unchanged_since
        before = first.look.result() if first else None
        if not (first and before and before.checksum == look.checksum and first.pose is not None):
            camera.unchanged_since = first = sample._replace(message=None)
            camera.problem = ""
        if not look.black:
            camera.black_since = None
        elif camera.black_since is None:
            camera.black_since = sample.time
        if camera.black_since is not None and sample.time - camera.black_since >= self._patience:
            camera.problem = f"its picture is black; uncover it, or restart its driver ({_SWITCH})"
        elif sample.time - first.time >= self._patience and self._has_moved(first, sample):
            camera.problem = (
                f"it repeats one picture while the arm moves; restart its driver ({_SWITCH})"
            )

    def _has_moved(self, first: _Sample, last: _Sample) -> bool:
        if first.pose is None or last.pose is None:
            return False
        change = abs(last.pose - first.pose)
        # A continuous joint that wraps has not moved.
        return bool((np.minimum(change, abs(change - 2 * np.pi)) > self._distances).any())


def _look_at(message: Any) -> _Look | None:
    try:
        picture = np.ascontiguousarray(images.decode(message))
    except InputError:
        return None  # It is reported if the model needs it.
    stride = max(1, picture.shape[0] // 64)
    lit = (picture[::stride, ::stride].max(axis=2) > _DARK).mean()
    return _Look(zlib.crc32(picture.data), bool(lit < _LIT_SHARE))
