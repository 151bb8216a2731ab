"""Between our plain data and ROS messages."""

from array import array
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration, Time
from sensor_msgs.msg import Image
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from dreamzero_ros.motion.timeline import STEP_NS, Points
from dreamzero_ros.msg import ActionChunk, MotionStatus, PolicyStatus
from dreamzero_ros.schema.reports import JointChunk, MotionReport, MotionState, PolicyReport
from dreamzero_ros.schema.time import SECOND, stamp_of


def time_message(stamp: int) -> Time:
    return Time(sec=stamp // SECOND, nanosec=stamp % SECOND)


def doubles(values: Any) -> "array[float]":
    """rclpy takes an array without checking each element."""
    return array("d", np.asarray(values, np.float64).tobytes())


def stamped(message: Any, stamp: int) -> Any:
    message.header.stamp = time_message(stamp)
    return message


def _fields(kind: type, message: Any, **converted: Any) -> Any:
    names = (field.name for field in fields(kind) if field.name not in converted)
    return kind(**{name: getattr(message, name) for name in names}, **converted)


def chunk_message(chunk: JointChunk) -> ActionChunk:
    values = asdict(chunk) | {"relative": chunk.absolute - chunk.anchor}
    values |= {name: doubles(values[name]) for name in ("anchor", "relative", "absolute")}
    stamp = values.pop("stamp")
    return stamped(ActionChunk(**values), stamp)


def chunk_from(message: ActionChunk) -> JointChunk:
    """Values that fill no whole rows stay flat, for the motion side to refuse."""
    values, width = np.array(message.absolute, float), len(message.joint_names)
    return _fields(
        JointChunk,
        message,
        stamp=stamp_of(message.header.stamp),
        joint_names=tuple(message.joint_names),
        anchor=np.array(message.anchor, float),
        absolute=values.reshape(-1, width) if width and len(values) % width == 0 else values,
        outside_training=tuple(message.outside_training),
    )


def policy_message(report: PolicyReport, now: int) -> PolicyStatus:
    return stamped(PolicyStatus(**asdict(report)), now)


def policy_from(message: PolicyStatus) -> PolicyReport:
    return _fields(PolicyReport, message)


def motion_message(report: MotionReport) -> MotionStatus:
    values = asdict(report) | {"state": int(report.state)}
    stamp, values["wanted_since"] = values.pop("stamp"), time_message(report.wanted_since)
    return stamped(MotionStatus(**values), stamp)


def motion_from(message: MotionStatus) -> MotionReport:
    return _fields(
        MotionReport,
        message,
        stamp=stamp_of(message.header.stamp),
        state=MotionState(min(message.state, MotionState.FAULT)),
        wanted_since=stamp_of(message.wanted_since),
    )


def image_message(picture: np.ndarray, stamp: int) -> Image:
    height, width = picture.shape[:2]
    data = array("B", picture.tobytes())
    return stamped(
        Image(height=height, width=width, encoding="rgb8", step=3 * width, data=data), stamp
    )


def trajectory_message(points: Points, names: Sequence[str], columns: slice) -> JointTrajectory:
    # A stamp of 0 would mean now, and simulated time may be too young for points in the past.
    skipped = max(0, -points.start // STEP_NS + 1)
    positions, velocities = (
        points.positions[skipped:, columns],
        points.velocities[skipped:, columns],
    )
    rows = []
    for index, (position, velocity) in enumerate(zip(positions, velocities, strict=True)):
        seconds, rest = divmod(index * STEP_NS, SECOND)
        rows.append(
            JointTrajectoryPoint(
                positions=doubles(position),
                velocities=doubles(velocity),
                time_from_start=Duration(sec=seconds, nanosec=rest),
            )
        )
    message = JointTrajectory(joint_names=list(names), points=rows)
    return stamped(message, points.start + skipped * STEP_NS)
