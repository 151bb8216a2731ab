"""RViz markers for the profile's obstacles, and for the collisions that the last chunk avoided."""

import time
from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np
from geometry_msgs.msg import Point, Vector3
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from dreamzero_ros.motion.limits import Constraint
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.rviz import REDRAW_SECONDS, write_on
from dreamzero_ros.robot.profile import Profile

_OBSTACLE = ColorRGBA(r=0.45, g=0.7, b=1.0, a=0.45)
_AVOIDED = ColorRGBA(r=1.0, g=0.5, b=0.0, a=1.0)
_FLOOR_SIZE = np.array([2.0, 2.0, 0.002])
"""The slab that stands for a workspace's floor, in metres."""


class ObstacleMarkers:
    """Publishes the motion node's markers for a subscriber, and at once when they change."""

    def __init__(self, node: ManagedNode, profile: Profile, stack: ExitStack) -> None:
        self._profile = profile
        self._publisher = node.publisher(MarkerArray, names.AVOIDED, stack, qos=1)
        self._shown: object = None
        self._shown_at = 0.0

    def show(self, frame: str, avoided: Mapping[str, Constraint]) -> None:
        """Draw the obstacles and the `avoided` constraints in `frame`, the URDF's root link."""
        subscribers = self._publisher.get_subscription_count()
        places = [
            (name, constraint.point.round(2).tolist()) for name, constraint in avoided.items()
        ]
        state = (subscribers, frame, places)
        due = state != self._shown or time.monotonic() - self._shown_at >= REDRAW_SECONDS
        self._shown = state
        if due and subscribers:
            self._shown_at = time.monotonic()
            markers = draw(self._profile, avoided)
            for index, marker in enumerate(markers):
                marker.header.frame_id = frame
                marker.id = index
            self._publisher.publish(
                MarkerArray(markers=[Marker(action=Marker.DELETEALL), *markers])
            )


def draw(profile: Profile, avoided: Mapping[str, Constraint]) -> list[Marker]:
    """Markers for the boxes, the floors and the avoided constraints, without ids or a frame."""
    markers = []
    for box in profile.collisions.boxes.values():
        lower, upper = np.transpose([box.x, box.y, box.z])
        markers.append(_marker("boxes", Marker.CUBE, (lower + upper) / 2, upper - lower, _OBSTACLE))
    floors = {arm.floor for arm in profile.driven_arms}
    for floor in sorted(floor for floor in floors if floor is not None):
        centre = np.array([0, 0, floor])
        markers.append(_marker("floor", Marker.CUBE, centre, _FLOOR_SIZE, _OBSTACLE))
    for name, constraint in avoided.items():
        markers.append(
            _marker("avoided", Marker.SPHERE, constraint.point, np.full(3, 0.04), _AVOIDED)
        )
        above = constraint.point + np.array([0, 0, 0.05])
        label = _marker("names", Marker.TEXT_VIEW_FACING, above, np.zeros(3), _AVOIDED)
        write_on(label, name, 0.03)
        markers.append(label)
    return markers


def _marker(name: str, kind: int, place: np.ndarray, size: np.ndarray, colour: ColorRGBA) -> Marker:
    marker = Marker(ns=name, type=kind, color=colour)
    marker.pose.position = Point(**dict(zip("xyz", map(float, place), strict=True)))
    marker.scale = Vector3(**dict(zip("xyz", map(float, size), strict=True)))
    return marker
