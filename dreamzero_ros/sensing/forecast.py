"""Foreseeing the motion node's next request, so that work on its frames can begin before it."""

from collections import deque

from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION
from dreamzero_ros.schema.reports import MotionReport
from dreamzero_ros.sensing.progress import Progress

_CHUNKS_KEPT = 8
"""Those of two windows, so that a restart is among them."""
_NOTICING = 0.06
"""Seconds until the motion node has reported a row, and the cameras have delivered its images."""
_LONGEST_LEAD = 0.5
"""The share of a chunk by which a head start may precede the request."""


class Forecast:
    """The times of the next capture's frames, as far as the arm has passed them.

    Ordinarily they are a guess, since the frames end at the request. With a head start they end
    so much earlier that the model has taken them in by then, and the capture keeps to them.
    """

    def __init__(self, control_rate: float, horizon: int) -> None:
        self.head_start = False
        self._rate = control_rate
        self._horizon = horizon
        self._look_aheads = deque([0.0], maxlen=_CHUNKS_KEPT)
        """The seconds of the longest one before each of the last captures."""
        self._last_frame: float | None = None
        """The arm's progress at the next capture's newest frame, if that is known."""
        self._request: float | None = None
        """Its progress at the next request."""
        self._overshoot = 0.0
        """The rows that it last moved between a request and the capture, waiting for a frame."""

    def note_look_ahead(self, seconds: float) -> None:
        """Note how long the work on some frames took."""
        self._look_aheads[-1] = max(self._look_aheads[-1], seconds)

    def expect_request(self, at_progress: float, motion: MotionReport) -> None:
        """Settle where the next frames end, given where the motion node means to ask."""
        self._request = at_progress
        self._last_frame = at_progress + self._overshoot * motion.continuous
        if self.head_start:
            lead = min(self._rows_of_work + _NOTICING * self._rate, _LONGEST_LEAD * self._horizon)
            self._last_frame = max(at_progress - lead, motion.progress)

    def note_capture(self, at_progress: float) -> None:
        self._look_aheads.append(0.0)
        if self._request is not None:
            self._overshoot = at_progress - self._request

    def forget(self) -> None:
        self._request = None
        self._last_frame = None

    def frame_times(self, progress: Progress, start: int) -> list[int]:
        """The frames from the one at `start` on. Only a head start ever gives all nine."""
        if self._last_frame is None:
            return [start]
        times = progress.frame_times_so_far(start, self._last_frame)
        return times if self.head_start else times[: FRAMES_PER_OBSERVATION - 1]

    def is_too_late_to_guess(self, motion: MotionReport) -> bool:
        """Whether the request could find the model still at work on frames that it does not want.

        An arm that rests before it asks has its frames where they were expected.
        """
        if self.head_start or not motion.continuous or self._request is None:
            return False
        return self._request - motion.progress < self._rows_of_work

    @property
    def _rows_of_work(self) -> float:
        return max(self._look_aheads) * self._rate
