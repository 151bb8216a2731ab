"""A stop or a fault ends the instruction, and no old message brings it back."""

import pytest

from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.reports import MotionReport, MotionState, PolicyReport
from dreamzero_ros.schema.time import nanoseconds
from dreamzero_ros.sensing.instructions import InstructionLog
from dreamzero_ros.sensing.observer import Observer
from support.arms import armed, run_until
from support.rig import START
from support.robots import DROID, profile


def instructed():
    observer = Observer(Binding(profile(), DROID), print)
    observer.instruct("pour the kettle", START)
    return observer


@pytest.mark.parametrize("end", ["stop", "fault"])
def test_arming_to_go_home_does_not_resume_the_task(end):
    rig, policy = armed()
    observer = instructed()

    def policy_node():
        observer.follow(rig.report)
        rig.task = PolicyReport(observer.episode_id, observer.instruction_id, observer.instruction)
        policy()

    rig.run(1, policy_node)
    assert rig.report.state == MotionState.MOVING
    getattr(rig.supervisor, end)(Reason("crashed", "a bug") if end == "fault" else "enough")
    rig.run(2, policy_node)
    chunks = policy.sequence
    rig.supervisor.arm(rig.now)
    rig.run(0.5, policy_node)
    homing = rig.supervisor.go_home(rig.now)
    run_until(rig, lambda: homing.ended, policy_node)
    assert (homing.problem, observer.instruction, policy.sequence) == ("", "", chunks)


@pytest.mark.parametrize(
    ("reports", "kept"),
    [
        ([MotionReport(START + 1, MotionState.DISARMED), None], True),
        ([MotionReport(START + 1, MotionState.MOVING), None], False),
        ([MotionReport(START - k, MotionState(k - 1)) for k in (2, 1)], True),
    ],
    ids=["a preview", "the motion node dies", "the stop came before it"],
)
def test_only_a_stop_that_follows_an_instruction_ends_it(reports, kept):
    observer = instructed()
    for report in reports:
        observer.follow(report)
    assert bool(observer.instruction) == kept


@pytest.mark.parametrize(
    ("events", "ended"),
    [
        ("wave:1", False),
        ("stop:2 wave:1", True),  # Latched, and heard by a node that was restarted.
        ("wave:1 stop:2 wave:9", False),
        ("wave:1 wave:1 stop:1.2 wave:1.4", False),  # Both subscriptions hear a latched one.
        ("wave:1 wave:2 stop:2.5 wave:3 wave:4 wave:5", True),  # `ros2 topic pub` runs on.
        ("wave:1 wave:2 stop:2.5 wave:3 wave:9", False),
        ("wave:1 wave:2 stop:2.5 point:3", False),
        ("wave:1 stop:1.1 wave:1.2 stop:1.3 wave:1.4", False),
    ],
)
def test_a_latched_or_repeated_instruction_stays_ended_and_a_new_one_counts(events, ended):
    log = InstructionLog()
    for event in events.split():
        text, seconds = event.split(":")
        sent = START + nanoseconds(float(seconds))
        if text == "stop":
            log.add_stop(sent)
        else:
            log.add(text, sent)
    assert log.ended == ended
