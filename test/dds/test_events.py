"""The codes that the motion node publishes, as a program of the user's reads them."""

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.msg import Event

from dreamzero_ros.nodes.common.subscriptions import EVENTS_QOS
from support.cell import Scripted


def test_a_late_listener_hears_a_limit_a_fault_and_a_refusal_with_their_joint():
    with Scripted(start=[1.2, 1.0, 0.0]) as cell:  # The shoulder ends at 1.5.
        shoulder = cell.arm.names[0]
        cell.start_motion()
        cell.send_chunk()
        cell.wait(lambda: cell.statuses[-1].limited_chunks)
        cell.simulator.silent = set(cell.profile.joint_state_topics)
        cell.wait(lambda: cell.statuses[-1].state == cell.statuses[-1].FAULT)
        cell.wait_for_rest()
        assert not cell.call("dreamzero/arm").success

        events = []
        cell.node.create_subscription(Event, "dreamzero/events", events.append, EVENTS_QOS)
        cell.wait(lambda: [event.kind for event in events[-2:]] == [Event.FAULT, Event.REFUSAL])
        told = [(event.kind, event.code, *event.subjects) for event in events]
        assert (Event.NOTICE, "armed") in told
        assert (Event.LIMIT, "position", shoulder) in told
        assert told[-2][:3] == (Event.FAULT, "joint_states", shoulder)
        assert told[-1][:3] == (Event.REFUSAL, "joint_states", shoulder)
        assert events[-2].text == cell.statuses[-1].reason
