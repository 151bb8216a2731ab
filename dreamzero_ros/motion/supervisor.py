"""Arming, accepting chunks, and stopping: the motion node without ROS."""

import math
from collections.abc import Callable

import numpy as np

from dreamzero_ros.motion.chunks import check_plausible, checked_rows
from dreamzero_ros.motion.execution import Commands, Execution, Settings
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.watchdog import Now, Watchdog
from dreamzero_ros.robot.description import Description
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, InputError, ProfileError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.reports import JointChunk, MotionReport, MotionState, PolicyReport
from dreamzero_ros.schema.time import SECOND, nanoseconds

_FUTURE_SLACK = SECOND // 2


class Supervisor:
    def __init__(self, profile: Profile, settings: Settings, notify: Callable[[str], None]) -> None:
        if not profile.driven_arms:
            raise ProfileError("no arm of the profile has an output, so there is nothing to drive")
        self._profile, self._settings, self._notify = profile, settings, notify
        self.watchdog = Watchdog(profile, settings.use_sim_time, notify)
        self.execution: Execution | None = None
        self.armed, self._faulted, self._reason = False, False, "not armed yet"
        self._urdf = ""
        self._chunk_timeout = profile.timeouts.chunk
        self._task = PolicyReport(0, 0, "")
        self._sequence = -1
        self._stall_ended = 0
        self._told_limits: set[str] = set()
        self.limited_chunks = self.refused_chunks = 0

    def describe(self, urdf: str) -> None:
        if urdf != self._urdf:
            self._urdf = urdf
            self.fault("robot_description changed; arm again to use its limits")

    def expect_chunks_within(self, seconds: float) -> None:
        """What the policy node measured. A time-out that the profile leaves open follows it."""
        timeout = self._profile.timeouts.chunk_after(seconds if math.isfinite(seconds) else 0)
        if timeout != self._chunk_timeout:
            self._chunk_timeout = timeout
            self._notify(f"timeouts.chunk is now {timeout:g} s, to suit the model's warm-up")

    def arm(self, now: Now) -> None:
        """Raises DreamZeroError with the reason if it cannot."""
        if self.armed:
            return
        if not self.at_rest(now):
            raise DreamZeroError("the arm is still braking; try again in a moment")
        if problem := self.watchdog.problem(now):
            raise DreamZeroError(problem)
        limits = Limits.of(self._profile, Description(self._urdf) if self._urdf else None)
        position = self._starting_position(limits, now)
        self.execution = Execution(
            self._profile, self._settings, limits, position, now, self._notify
        )
        self.armed, self._faulted = True, False

    def stop(self, reason: str) -> None:
        """Brake, hold and disarm. An earlier fault keeps its reason."""
        if self.execution:
            self.execution.brake()
        if not self._faulted:
            self._reason = reason
        self.armed = False

    def fault(self, reason: str) -> None:
        if self.armed:
            self.stop(reason)
            self._faulted = True

    def at_rest(self, now: Now) -> bool:
        return self.execution is None or self.execution.at_rest(now)

    def add_policy(self, report: PolicyReport, now: Now) -> None:
        self.watchdog.add_policy(report, now)
        if report.episode_id != self._task.episode_id:
            self._sequence = -1
        if self.armed and self.execution and _task(report) != _task(self._task):
            self.execution.brake()
        self._task = report

    def add_chunk(self, chunk: JointChunk, now: Now) -> None:
        """While disarmed, chunks are only a preview."""
        if not self.armed or self.execution is None:
            return
        # These come from ordinary races, such as a new instruction. The others are faults.
        if untimely := self._untimely(chunk, self.execution.pacing.wanted_since):
            self.refused_chunks += 1
            self._notify(f"refused a chunk: {untimely}")
            return
        try:
            self._follow(self.execution, chunk, now)
        except InputError as error:
            self.refused_chunks += 1
            self.fault(f"refused a chunk: {error}")

    def tick(self, now: Now) -> Commands:
        """Call it every 10 ms, and straight after a stop or a chunk."""
        jump, elapsed = self.watchdog.time_since_last(now)
        if jump:
            self.watchdog.forget_stamps()
            self.fault(f"the clock jumped by {jump / SECOND:+.2f} s")
        execution = self.execution
        if execution is None:
            return Commands()
        if jump:
            # Whether the controller's clock jumped too is unknown. What it has ends at rest.
            execution.timeline, execution.trajectories_muted = (
                execution.timeline.shifted(jump),
                True,
            )
        stalled = elapsed > nanoseconds(self._profile.timeouts.joint_states)
        if stalled:
            self._stall_ended = now.steady
            self.fault(
                f"the motion node did not run for {elapsed / SECOND:.2f} s; "
                "is the computer overloaded?"
            )
        execution.bridge_stall(now, elapsed, for_good=stalled)
        if self.armed:
            self._watch(execution, now)
        if self.armed and self._task.instruction:
            execution.ask_if_due(now)
        commands = execution.commands(now)
        if (plan := execution.plan) and (news := plan.limited - self._told_limits):
            self.limited_chunks += not self._told_limits
            self._told_limits |= news
            self._notify(f"a chunk was limited in {listing(sorted(news))}")
        return commands

    def report(self, now: Now) -> MotionReport:
        execution = self.execution
        if not self.armed or execution is None:
            state, reason = (
                (MotionState.FAULT, self._fault_reason(now))
                if self._faulted
                else (MotionState.DISARMED, self._reason)
            )
        elif not execution.at_rest(now):
            state, reason = MotionState.MOVING, "moving" if execution.plan else "braking"
        else:
            awaited = "a chunk" if self._task.instruction else "an instruction"
            state, reason = MotionState.HOLDING, f"waiting for {awaited}"
        return MotionReport(
            stamp=now.ros,
            state=state,
            reason=reason,
            episode_id=self._task.episode_id,
            instruction_id=self._task.instruction_id,
            sequence=max(self._sequence, 0),
            row=execution.row(now) if execution else 0.0,
            progress=execution.progress(now) if execution else 0.0,
            wanted_since=execution.pacing.wanted_since if execution else 0,
            continuous=execution.pacing.continuous if execution else False,
            limited_chunks=self.limited_chunks,
            refused_chunks=self.refused_chunks,
        )

    def _fault_reason(self, now: Now) -> str:
        """A dying policy node can block us or a driver in DDS, which then trips a fault first."""
        silence = self.watchdog.policy_silence(now, self._stall_ended)
        return self._reason if silence in self._reason else f"{self._reason} (and {silence})"

    def _starting_position(self, limits: Limits, now: Now) -> np.ndarray:
        """The controller's reference where it reports one, because a loaded arm sags below it."""
        measured, references = self.watchdog.measured(), self.watchdog.references
        if moving := self.watchdog.moving_joint(limits):
            raise DreamZeroError(f"{moving} is moving; arm when the robot is still")
        position, allowed = measured.copy(), self.watchdog.tracking_limits()
        for index, name in enumerate(limits.names):
            stamp, position[index] = references.get(name, (now.ros, measured[index]))
            if (
                not -0.06
                <= (age := (now.ros - stamp) / SECOND)
                <= self._profile.timeouts.joint_states
            ):
                raise DreamZeroError(
                    f"the controller's stamps are {age:+.2f} s behind our clock; "
                    "synchronize the clocks"
                )
            if not abs(position[index] - measured[index]) <= allowed[index]:
                raise DreamZeroError(
                    f"the controller holds {name} at {position[index]:.3f}, but it is at "
                    f"{measured[index]:.3f}; free the arm, or restart the controller"
                )
            lower, upper, slack = limits.lower[index], limits.upper[index], limits.tolerance[index]
            if not lower - slack <= position[index] <= upper + slack:
                raise DreamZeroError(
                    f"{name} is at {position[index]:.3f}, outside its range of {lower:g} to "
                    f"{upper:g}; "
                    "move it inside, or check the profile's units"
                )
        return position

    def _untimely(self, chunk: JointChunk, wanted_since: int) -> str:
        if chunk.episode_id != self._task.episode_id:
            return "it is from another episode"
        if chunk.instruction_id != self._task.instruction_id:
            return "it is for another instruction"
        if chunk.sequence <= self._sequence:
            return "it is out of order"
        if not wanted_since:
            return "none was asked for"
        return "it is stale: observed before it was asked for" if chunk.stamp < wanted_since else ""

    def _follow(self, execution: Execution, chunk: JointChunk, now: Now) -> None:
        if not -_FUTURE_SLACK <= now.ros - chunk.stamp <= nanoseconds(self._chunk_timeout):
            raise InputError(
                f"it is stale or early: its age is {(now.ros - chunk.stamp) / SECOND:.1f} s; "
                "give both nodes the same clock, or raise timeouts.chunk"
            )
        if problem := self.watchdog.problem(now):
            raise InputError(problem)
        rows, grips = checked_rows(chunk, self._profile, execution.limits, self._settings.simulated)
        first = min(int(execution.first_row(chunk.stamp, now)), len(rows) - 1)
        check_plausible(rows, first, self.watchdog.measured(), execution.limits)
        execution.follow(rows, grips, chunk.stamp, now)
        self._sequence, self._told_limits = chunk.sequence, set()

    def _watch(self, execution: Execution, now: Now) -> None:
        waited, patience = now.steady - execution.wanted_steady, self._chunk_timeout
        if problem := self.watchdog.problem(now):
            self.fault(problem)
        elif problem := self.watchdog.reference_problem(execution.timeline):
            # Our points begin where the controller is not, so they would make it jump.
            execution.trajectories_muted = True
            self.fault(problem)
        elif problem := self.watchdog.tracking_problem(execution.timeline, now):
            self.fault(problem)
            execution.ease_back(self.watchdog.measured())
        elif execution.pacing.wanted_since and waited > nanoseconds(patience):
            self.fault(
                f"no chunk came for {patience:g} s; see the policy node, or raise timeouts.chunk"
            )


def _task(report: PolicyReport) -> tuple[int, int]:
    return report.episode_id, report.instruction_id
