"""Converting between our plain data and ROS messages. Our times are in nanoseconds."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration, Time
from sensor_msgs.msg import Image
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from dreamzero_ros.motion.controller.state import ControllerState
from dreamzero_ros.motion.trajectory.timeline import STEP_NS, Points
from dreamzero_ros.msg import ActionChunk, ChunkReceipt, Event, MotionStatus, PolicyStatus
from dreamzero_ros.schema.events import Kind, Reason
from dreamzero_ros.schema.reports import (
    JointChunk,
    MotionReport,
    MotionState,
    PolicyReport,
    Receipt,
)
from dreamzero_ros.schema.time import SECOND, stamp_of


def time_message(stamp: int) -> Time:
    return Time(sec=stamp // SECOND, nanosec=stamp % SECOND)


def duration_message(duration: int) -> Duration:
    return Duration(sec=duration // SECOND, nanosec=duration % SECOND)


def doubles(values: Any) -> "array[float]":
    """Flatten values for a `float64[]` field. rclpy takes an array without checking each one."""
    return array("d", np.asarray(values, np.float64).tobytes())


def stamped(message: Any, stamp: int) -> Any:
    """Set the stamp in a message's header, and return the message."""
    message.header.stamp = time_message(stamp)
    return message


def _from_message(kind: type, message: Any, **converted: Any) -> Any:
    """Build the dataclass `kind` from `converted`, and its other fields from the message's."""
    names = (field.name for field in fields(kind) if field.name not in converted)
    return kind(**{name: getattr(message, name) for name in names}, **converted)


def _to_message(kind: Any, data: Any, **converted: Any) -> Any:
    """Build the message `kind` from `converted`, and its other fields from a stamped dataclass."""
    names = kind.get_fields_and_field_types().keys() & {field.name for field in fields(data)}
    return stamped(kind(**{name: getattr(data, name) for name in names} | converted), data.stamp)


def chunk_message(chunk: JointChunk) -> ActionChunk:
    anchor, absolute = doubles(chunk.anchor), doubles(chunk.absolute)
    relative = doubles(chunk.absolute - chunk.anchor)
    return _to_message(ActionChunk, chunk, anchor=anchor, relative=relative, absolute=absolute)


def chunk_from(message: ActionChunk) -> JointChunk:
    """Read a chunk. Values that fill no whole rows stay flat, for the motion node to refuse."""
    absolute = np.array(message.absolute, float)
    width = len(message.joint_names)
    if width and len(absolute) % width == 0:
        absolute = absolute.reshape(-1, width)
    return _from_message(
        JointChunk,
        message,
        stamp=stamp_of(message.header.stamp),
        joint_names=tuple(message.joint_names),
        anchor=np.array(message.anchor, float),
        absolute=absolute,
        outside_training=tuple(message.outside_training),
        poses={},
        shortfall=None,
    )


def receipt_message(receipt: Receipt) -> ChunkReceipt:
    return _to_message(ChunkReceipt, receipt)


def receipt_from(message: ChunkReceipt) -> Receipt:
    return _from_message(Receipt, message, stamp=stamp_of(message.header.stamp))


def policy_message(report: PolicyReport, now: int) -> PolicyStatus:
    return stamped(PolicyStatus(**asdict(report)), now)


def policy_from(message: PolicyStatus) -> PolicyReport:
    return _from_message(PolicyReport, message)


def motion_message(report: MotionReport) -> MotionStatus:
    wanted_since = time_message(report.wanted_since)
    return _to_message(MotionStatus, report, state=int(report.state), wanted_since=wanted_since)


def motion_from(message: MotionStatus) -> MotionReport:
    return _from_message(
        MotionReport,
        message,
        stamp=stamp_of(message.header.stamp),
        state=MotionState(min(message.state, MotionState.FAULT)),
        wanted_since=stamp_of(message.wanted_since),
    )


def event_message(kind: Kind, reason: Reason, stamp: int) -> Event:
    return stamped(Event(kind=kind, **asdict(reason)), stamp)


def image_message(image: np.ndarray, stamp: int) -> Image:
    """Make an Image of an H×W×3 uint8 RGB image."""
    height, width = image.shape[:2]
    data = array("B", image.tobytes())
    message = Image(height=height, width=width, encoding="rgb8", step=3 * width, data=data)
    return stamped(message, stamp)


def trajectory_message(
    points: Points, names: Sequence[str], fingers: Mapping[str, float] | None = None
) -> JointTrajectory:
    """`fingers` are further joints, which have one position throughout."""
    fingers = fingers or {}
    rows = [
        JointTrajectoryPoint(
            positions=doubles([*position, *fingers.values()]),
            velocities=doubles([*points.velocities[index], *[0] * len(fingers)]),
            time_from_start=duration_message(index * STEP_NS),
        )
        for index, position in enumerate(points.positions)
    ]
    return stamped(JointTrajectory(joint_names=[*names, *fingers], points=rows), points.start)


def controller_state_from(message: Any) -> ControllerState:
    """Read a JointTrajectoryControllerState, from any release of ros2_controllers."""
    stamp = stamp_of(message.header.stamp)
    setpoint = dict(zip(message.joint_names, message.reference.positions, strict=False))
    # `feedback` has the true time since the trajectory's stamp, and `reference` the scaled time.
    elapsed = stamp_of(message.feedback.time_from_start)
    if not elapsed:
        return ControllerState(stamp, setpoint)
    if not hasattr(message, "speed_scaling_factor"):
        # This is Humble, where UR's controller puts the time of its next point into `reference`.
        return ControllerState(stamp, setpoint, stamp - elapsed)
    scaled = stamp_of(message.reference.time_from_start)
    return ControllerState(stamp, setpoint, stamp - elapsed, scaled, message.speed_scaling_factor)
