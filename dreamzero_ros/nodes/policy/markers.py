"""RViz markers for each hand's planned path and the path that it took, and a status text."""

import math
import textwrap
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, Vector3
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.rviz import REDRAW_SECONDS, write_on
from dreamzero_ros.nodes.policy.robot_model import RobotModel
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.hands import HandPath, Hands
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.reports import JointChunk

_TRAIL_POINTS = 100
"""How many points of the path taken are drawn."""
_TRAIL_SPACING = 1e-3
"""Metres that a hand must move along some axis for the path taken to get a new point."""
_AXES_EVERY = 4
"""Rows between two poses that are drawn."""
_AXIS_LENGTH = 0.04
_HIGHEST_TEXT = 1.0
"""Metres above the root. Any higher, the status would leave the view that RViz opens with."""

_FIRST_ROW_RGB = np.array([0.1, 0.5, 1.0])
_LAST_ROW_RGB = np.array([1.0, 0.8, 0.1])
_GREEN = (0.1, 0.9, 0.3)
_RED = (1, 0.2, 0.2)
_LIGHT_RED = (1, 0.5, 0.45)
_WHITE = (1, 1, 1)
_GREY = (0.75, 0.75, 0.75)


class StatusText(NamedTuple):
    """What is written above the robot."""

    lines: Sequence[str]
    alarming: bool = False


class _Robot(NamedTuple):
    """As much of the robot as can be drawn."""

    description: Description | None = None
    hands: Hands | None = None
    problem: str = ""
    """Why there are no `hands`."""


class Markers:
    """Publishes the policy node's markers. `show` need be called only while they are `watched`."""

    def __init__(self, node: ManagedNode, profile: Profile, stack: ExitStack) -> None:
        self._profile = profile
        self._publisher = node.publisher(MarkerArray, names.MARKERS, stack, qos=1)
        self._model = RobotModel(node, stack)
        self._reader = stack.enter_context(ThreadPoolExecutor(1, "description"))
        self.describe("")
        self._trail = deque[np.ndarray](maxlen=_TRAIL_POINTS)
        self._poses = deque[Mapping[str, float]](maxlen=_TRAIL_POINTS)
        """Joint positions that have not yet been turned into points of the trail."""
        self._status: StatusText | None = None
        self._drawn_at = -math.inf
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
        self._robot: Future[_Robot] | None = None

    def drop_stale_chunk(self, episode_id: int, instruction_id: int) -> None:
        """Stop drawing the planned path if it belongs to another episode or instruction."""
        chunk = self.chunk
        if chunk and (chunk.episode_id, chunk.instruction_id) != (episode_id, instruction_id):
            self.chunk = None

    def show(self, positions: Mapping[str, float] | None, status: StatusText, busy: bool) -> None:
        """Publish the markers for these joint positions.

        While the model is `busy` they are drawn less often, because drawing slows its thread.
        """
        if positions:
            self._poses.append(positions)
        unchanged = status == self._status and self.chunk is self._drawn_chunk
        if busy and unchanged and time.monotonic() - self._drawn_at < REDRAW_SECONDS:
            return
        self._robot = self._robot or self._reader.submit(_read_robot, self._profile, self._urdf)
        if not self._robot.done():
            return
        self._status = status
        self._drawn_at = time.monotonic()
        description, hands, problem = self._robot.result()
        if description:
            self._model.show(description)
        if hands:
            markers = [*self._paths(hands, positions), _text(status, hands.reach)]
        else:
            markers = [_text(status._replace(lines=[*status.lines, f"no path: {problem}"]))]
        for marker in markers:
            marker.header.frame_id = description.root if description else self._model.fixed_frame
        self._publisher.publish(MarkerArray(markers=[Marker(action=Marker.DELETEALL), *markers]))

    def _paths(self, hands: Hands, positions: Mapping[str, float] | None) -> list[Marker]:
        self._extend_trail(hands)
        if self.chunk is not self._drawn_chunk:
            self._plan = _plan(hands, self.chunk, positions) if self.chunk and positions else []
            self._drawn_chunk = self.chunk
        return [*self._plan, *self._trail_markers()]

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


def _read_robot(profile: Profile, urdf: str) -> _Robot:
    """Read the URDF. This runs in a thread, as a large one would silence the node's heartbeat."""
    if not urdf:
        return _Robot(problem=f"nothing has published {profile.description_topic}")
    description = None
    try:
        description = Description(urdf)
        return _Robot(description, Hands(profile, description))
    except ProfileError as error:
        return _Robot(description, problem=str(error))


def _plan(hands: Hands, chunk: JointChunk, positions: Mapping[str, float]) -> list[Marker]:
    """Draw a chunk's path for every hand. Joints that the chunk lacks stay at `positions`."""
    anchor = dict(zip(chunk.joint_names, chunk.anchor, strict=True))
    paths = hands.planned(chunk, {**positions, **anchor})
    markers = [marker for hand, path in enumerate(paths) for marker in _hand_plan(hand, path)]
    return markers + [_axes(hand, poses) for hand, poses in enumerate(chunk.poses.values())]


def _axes(hand: int, poses: np.ndarray) -> Marker:
    """Draw some of the model's poses, reached or not, as a red, a green and a blue axis."""
    shown = poses[::-_AXES_EVERY]
    origins = shown[:, None, :3, 3].repeat(3, axis=1)
    ends = origins + _AXIS_LENGTH * shown[:, :3, :3].swapaxes(1, 2)
    points = np.stack([origins, ends], axis=2).reshape(-1, 3)
    marker = _marker("poses", hand, Marker.LINE_LIST, 0.004, _WHITE, points)
    marker.colors = [_colour(rgb) for _ in shown for rgb in np.eye(3).repeat(2, axis=0)]
    return marker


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


def _text(status: StatusText, reach: float = _HIGHEST_TEXT) -> Marker:
    """Write above a robot of this `reach`, so that the arm hides nothing."""
    marker = _marker("status", 0, Marker.TEXT_VIEW_FACING, 0.0, _WHITE, ())
    if status.alarming:
        marker.color = _colour(_LIGHT_RED)
    lines = (textwrap.fill(line, 64, max_lines=2) for line in status.lines)
    write_on(marker, "\n".join(lines), 0.05)
    marker.pose.position.z = min(reach, _HIGHEST_TEXT)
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
    sides = "x" if kind in (Marker.LINE_STRIP, Marker.LINE_LIST) else "xyz"
    marker.scale = Vector3(**dict.fromkeys(sides, size))
    marker.points = [Point(x=float(x), y=float(y), z=float(z)) for x, y, z in points]
    return marker


def _colour(rgb: Sequence[float]) -> ColorRGBA:
    return ColorRGBA(r=float(rgb[0]), g=float(rgb[1]), b=float(rgb[2]), a=1.0)
