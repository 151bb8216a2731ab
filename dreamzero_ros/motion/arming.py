"""The rules of arming. `check_ready` and `start_execution` apply them all, or raise Refusal."""

from collections.abc import Callable, Sequence

import numpy as np

from dreamzero_ros.motion.controller.state import ControllerState
from dreamzero_ros.motion.execution import Execution
from dreamzero_ros.motion.graph import Graph
from dreamzero_ros.motion.gripper import GripperLogic
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.watchdog import Watchdog
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.events import Refusal, refuse_for
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.time import NO_CLOCK, PAUSED_SIMULATOR, SECOND

_CONTROLLER_AHEAD = 0.06
"""Seconds by which a controller's stamps may be ahead of our clock."""


def check_ready(graph: Graph, watchdog: Watchdog, now: Now) -> None:
    """The clock runs, nobody else commands the robot, and its drivers are there and well set up."""
    if not graph.has_clock:
        raise Refusal("clock", NO_CLOCK)
    if watchdog.clock_stands_still(now):
        raise Refusal("clock", PAUSED_SIMULATOR)
    refuse_for(graph.refusal())
    reporting = watchdog.controller_states(now)
    for arm in graph.arms:
        if arm.must_report and arm.name not in reporting:
            refuse_for(arm.silence())


def start_execution(
    profile: Profile,
    options: ExecutionOptions,
    limits: Limits,
    watchdog: Watchdog,
    earlier_grippers: Sequence[GripperLogic],
    now: Now,
    notify: Callable[[str], None],
) -> Execution:
    """Hold the arm where it is, if it is guarded and in a fit place to start from."""
    problems = unguarded(profile, limits) + unseen_steps(profile)
    if problems and not options.simulated:
        raise Refusal("unguarded", ". Also, ".join(problems))
    position = _starting_position(profile, limits, watchdog, now)
    measured = watchdog.readings.position
    grippers = [
        GripperLogic(gripper, profile.arm_of(gripper), measured(gripper.joint), notify)
        for gripper in profile.driven_grippers
    ]
    for gripper, earlier in zip(grippers, earlier_grippers, strict=False):
        gripper.take_over(earlier)
    execution = Execution(profile, options, limits, position, grippers, now, notify)
    states = watchdog.controller_states(now)
    for logic in grippers:
        if logic.gripper.output == "arm_controller":
            state = states.get(str(logic.gripper.name))
            execution.fingers[logic.gripper.joint] = _last_told(logic, state, measured)
    execution.update_controllers(states, now)
    refuse_for(execution.link.problem)
    return execution


def _last_told(
    logic: GripperLogic, state: ControllerState | None, measured: Callable[[str], float]
) -> float:
    """Fingers that hold something must go on pressing, so they keep the command that they have."""
    joint = logic.gripper.joint
    if state and joint in state.reference:
        return state.reference[joint]
    return logic.gripper.closed if logic.closure == 1 else measured(joint)


def unguarded(profile: Profile, limits: Limits | None) -> list[str]:
    """Say what could let a real robot hit its table or, given its `limits`, itself."""
    if profile.collisions.check == "off":
        return []
    problems = []
    for arm in profile.driven_arms:
        if arm.workspace is None or arm.workspace.floor is None:
            tip = "" if arm.tip_link else ", and its hand as `tip_link`"
            problems.append(
                f"the arm of {arm.controller_name} has no floor; in the profile, give it the "
                f"table's height above the URDF's root, as in `workspace: {{floor: 0.0}}`{tip}. "
                "If it can reach no table or floor, write `workspace: {floor: none}`"
            )
    if limits and limits.collision_checking.warning:
        problems.append(
            f"{limits.collision_checking.warning}. To move with nothing checked, write "
            "`collisions: {check: off}` in the profile"
        )
    return problems


def unseen_steps(profile: Profile) -> list[str]:
    """Say if a forward controller's dropout would show too late to prevent a large step."""
    streamed = any(arm.output == "positions" for arm in profile.arms)
    stated = all(joint.tracking_error for joint in profile.driven_joints.values())
    if profile.controller != "soft" or not streamed or stated:
        return []
    return [
        "a soft arm hides commands that its forward controller loses, and the next one could "
        f"step the setpoint by {max(profile.tracking_limits):g}; use a trajectory controller, or "
        "give the arm the largest step that you accept, as in `limits: {tracking_error: 0.2}`"
    ]


def _starting_position(
    profile: Profile, limits: Limits, watchdog: Watchdog, now: Now
) -> np.ndarray:
    """It is the controller's setpoint where that is reported, since a loaded arm sags below it."""
    if moving := watchdog.readings.moving_joint():
        raise Refusal("not_at_rest", f"{moving} is moving; arm when the robot is still", moving)
    setpoints: dict[str, float] = {}
    for name, state in watchdog.controller_states(now).items():
        age = (now.ros - state.stamp) / SECOND
        if not -_CONTROLLER_AHEAD <= age <= profile.timeouts.joint_states:
            text = (
                f"the controller's stamps are {age:+.2f} s behind our clock; synchronize the clocks"
            )
            raise Refusal("clock", text, name)
        if state.paused:
            text = f"{name} is paused: its speed scaling is 0; resume it first"
            raise Refusal("controller_paused", text, name)
        setpoints |= state.reference
    position = np.array([setpoints.get(n, watchdog.readings.position(n)) for n in limits.names])
    measured = watchdog.readings.measured_near(position)
    for index, name in enumerate(limits.names):
        if not abs(position[index] - measured[index]) <= watchdog.tracking_limits[index]:
            text = (
                f"the controller holds {name} at {position[index]:.3f}, but it is at "
                f"{measured[index]:.3f}; free the arm, or restart the controller"
            )
            raise Refusal("tracking_error", text, name)
        lower = limits.lower[index]
        upper = limits.upper[index]
        slack = limits.tolerance[index]
        if not lower - slack <= position[index] <= upper + slack:
            text = (
                f"{name} is at {position[index]:.3f}, outside its range of {lower:g} to "
                f"{upper:g}; move it inside, or check the profile's units"
            )
            raise Refusal("out_of_range", text, name)
    return position
