"""RViz markers for each hand's planned path and the path that it took, and a status text."""

import textwrap
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, Vector3
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.diagnostics import DISCOVERY_SECONDS
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.text_markers import write_on
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.hands import HandPath, Hands
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.reports import JointChunk

_TRAIL_POINTS = 100
"""How many points of the path taken are drawn."""
_TRAIL_SPACING = 1e-3
"""Metres that a hand must move along some axis for the path taken to get a new point."""

_FIRST_ROW_RGB = np.array([0.1, 0.5, 1.0])
_LAST_ROW_RGB = np.array([1.0, 0.8, 0.1])
_GREEN = (0.1, 0.9, 0.3)
_RED = (1, 0.2, 0.2)
_WHITE = (1, 1, 1)
_GREY = (0.75, 0.75, 0.75)


class Markers:
    """Publishes the policy node's markers. `show` need be called only while they are `watched`."""

    def __init__(self, node: ManagedNode, profile: Profile, stack: ExitStack) -> None:
        self._warn = node.diagnostics.warn
        self._profile = profile
        self._publisher = node.publisher(MarkerArray, names.MARKERS, stack, qos=1)
        self._reader = stack.enter_context(ThreadPoolExecutor(1, "description"))
        self.describe("")
        self._first_shown: float | None = None
        self._trail = deque[np.ndarray](maxlen=_TRAIL_POINTS)
        self._poses = deque[Mapping[str, float]](maxlen=_TRAIL_POINTS)
        """Joint positions that have not yet been turned into points of the trail."""
        self._lines: list[str] = []
        self.chunk: JointChunk | None = None
        """The chunk that is drawn as the planned path, from the next `show` on."""
        self._drawn_chunk: JointChunk | None = None
        self._plan: list[Marker] = []
        """The markers of `_drawn_chunk`."""

    @property
    def watched(self) -> bool:
        return bool(self._publisher.get_subscription_count())

    def describe(self, urdf: str) -> None:
        """Take the robot's URDF, which is read when it is first needed."""
        self._urdf = urdf
        self._hands: Future[Hands] | None = None

    def drop_stale_chunk(self, episode_id: int, instruction_id: int) -> None:
        """Stop drawing the planned path if it belongs to another episode or instruction."""
        chunk = self.chunk
        if chunk and (chunk.episode_id, chunk.instruction_id) != (episode_id, instruction_id):
            self.chunk = None

    def show(self, positions: Mapping[str, float] | None, lines: list[str], busy: bool) -> None:
        """Publish the markers for these joint positions, with `lines` as the status text.

        While the model is `busy` only changes are drawn, because drawing slows its thread.
        """
        if positions:
            self._poses.append(positions)
        self._first_shown = self._first_shown or time.monotonic()
        if not self._urdf and time.monotonic() - self._first_shown < DISCOVERY_SECONDS:
            return
        if busy and lines == self._lines and self.chunk is self._drawn_chunk:
            return
        self._hands = self._hands or self._reader.submit(_hands_of, self._profile, self._urdf)
        if not self._hands.done():
            return
        self._lines = lines
        if error := self._hands.exception():
            self._warn(f"no markers are drawn: {error}")
            return
        hands = self._hands.result()
        self._extend_trail(hands)
        if self.chunk is not self._drawn_chunk:
            self._plan = _plan(hands, self.chunk, positions) if self.chunk and positions else []
            self._drawn_chunk = self.chunk
        markers = [*self._plan, _text(lines), *self._trail_markers()]
        for marker in markers:
            marker.header.frame_id = hands.frame
        self._publisher.publish(MarkerArray(markers=[Marker(action=Marker.DELETEALL), *markers]))

    def _extend_trail(self, hands: Hands) -> None:
        while self._poses:
            tips = hands.tips(self._poses.popleft())
            if not self._trail or abs(tips - self._trail[-1]).max() > _TRAIL_SPACING:
                self._trail.append(tips)

    def _trail_markers(self) -> list[Marker]:
        return [
            _marker("taken", hand, Marker.LINE_STRIP, 0.004, _GREY, points)
            for hand, points in enumerate(zip(*self._trail, strict=True))
            if len(points) > 1
        ]


def _hands_of(profile: Profile, urdf: str) -> Hands:
    """Read the URDF. This runs in a thread, as a large one would silence the node's heartbeat."""
    if not urdf:
        raise ProfileError("nothing has published robot_description")
    return Hands(profile, Description(urdf))


def _plan(hands: Hands, chunk: JointChunk, positions: Mapping[str, float]) -> list[Marker]:
    """Draw a chunk's path for every hand. Joints that the chunk lacks stay at `positions`."""
    anchor = dict(zip(chunk.joint_names, chunk.anchor, strict=True))
    paths = hands.planned(chunk, {**positions, **anchor})
    return [marker for hand, path in enumerate(paths) for marker in _hand_plan(hand, path)]


def _hand_plan(hand: int, path: HandPath) -> list[Marker]:
    """Draw one hand's path from blue to yellow, with the places where it grasps and releases."""
    line = _marker("planned", hand, Marker.LINE_STRIP, 0.008, _WHITE, path.points)
    gradient = np.linspace(_FIRST_ROW_RGB, _LAST_ROW_RGB, len(path.points))
    line.colors = [_colour(rgb) for rgb in gradient]
    events = (
        _marker("grasp", hand, Marker.SPHERE_LIST, 0.03, _RED, path.grasps),
        _marker("release", hand, Marker.CUBE_LIST, 0.025, _GREEN, path.releases),
    )
    return [line, *(marker for marker in events if marker.points)]


def _text(lines: Sequence[str]) -> Marker:
    marker = _marker("status", 0, Marker.TEXT_VIEW_FACING, 0.0, _WHITE, ())
    write_on(marker, "\n".join(textwrap.fill(line, 48, max_lines=3) for line in lines), 0.04)
    marker.pose.position.z = 0.7
    return marker


def _marker(
    name: str,
    hand: int,
    kind: int,
    size: float,
    rgb: Sequence[float],
    points: Sequence | np.ndarray,
) -> Marker:
    marker = Marker(ns=name, id=hand, type=kind, color=_colour(rgb), lifetime=Duration(sec=30))
    # RViz warns about each side that a kind of marker does not use.
    sides = "x" if kind == Marker.LINE_STRIP else "xyz"
    marker.scale = Vector3(**dict.fromkeys(sides, size))
    marker.points = [Point(x=float(x), y=float(y), z=float(z)) for x, y, z in points]
    return marker


def _colour(rgb: Sequence[float]) -> ColorRGBA:
    return ColorRGBA(r=float(rgb[0]), g=float(rgb[1]), b=float(rgb[2]), a=1.0)
