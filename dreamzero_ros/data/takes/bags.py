"""The takes in a bag of a robot's drivers, such as one of teleoperation."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.commands import JointHistory
from dreamzero_ros.data.playback import Playback
from dreamzero_ros.data.reels import BagReel, Reel, nearest
from dreamzero_ros.data.source import Notify
from dreamzero_ros.data.takes.cutting import ROUNDING, Cutter, Take
from dreamzero_ros.data.truth import sampled
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.colour import SAMPLE_PERIOD, ColourCheck, why_grey
from dreamzero_ros.sensing.topics import IMAGES, INSTRUCTION, TEXT


def takes_of_bag(
    bag: Bag,
    profile: Profile,
    instruction: str | None,
    commands: Sequence[str],
    max_gap: float,
    notify: Notify,
) -> Iterator[Take]:
    """Rows follow the control rate, and each instruction begins an episode."""
    playback = Playback(bag, profile)
    history = JointHistory(playback, profile, profile.joint_state_topics, commands, notify)
    cutter = Cutter(profile, history.measured, _reels(playback, profile, notify), max_gap, notify)
    stamps = cutter.stamps()
    first = max(own[0] for own in stamps.values())
    last = max(own[-1] for own in stamps.values())
    if silent := [name for name in profile.joint_names if name not in history.commanded]:
        notify(
            f"there are no commands for {listing(silent)}, so the actions are the measured "
            "positions; name the topic of the commands with --commands"
        )
    changes = [(0.0, instruction)] if instruction else _instructions(playback)
    ends = [time - 2 * ROUNDING for time, _ in changes[1:]] + [last]
    for (start, text), end in zip(changes, ends, strict=True):
        times = np.arange(max(start, first), min(end, last) + ROUNDING, 1 / profile.control_rate)
        if text and len(times):
            actions = _actions(history, profile, times, max_gap, notify)
            yield from cutter.takes(text, times, actions)


def _reels(playback: Playback, profile: Profile, notify: Notify) -> dict[str, Reel]:
    bag = playback.bag
    reels: dict[str, Reel] = {}
    for view, camera in profile.camera_topics.items():
        twins = [name for name in (camera, f"{camera}/compressed") if bag.has(name)]
        if not twins:
            raise InputError(
                f"it has no {camera}; check --robot and --namespace. Its topics: "
                f"{listing(bag.topics, 20)}"
            )
        usable = (name for name in twins if profile.is_grey(view) or not _was_grey(bag, name))
        if (topic := next(usable, None)) is None:
            raise InputError(f"{twins[0]}: {why_grey(camera)}")
        reels[view] = reel = BagReel(playback, profile, view, topic)
        if reel.dropped:
            notify(f"{topic}: {len(reel.dropped)} images are left out ({reel.dropped[0]})")
    return reels


def _was_grey(bag: Bag, topic: str) -> bool:
    colour = ColourCheck()
    kind = bag.kind(topic)
    for _, message, time in bag.messages({topic: kind} if kind in IMAGES else {}, SAMPLE_PERIOD):
        with suppress(InputError):  # The reel counts what is malformed.
            images.check(message)
            colour.add(message, time)
    return colour.was_grey


def _instructions(playback: Playback) -> list[tuple[float, str]]:
    """Each change of the instruction, with its time."""
    changes: list[tuple[float, str]] = []
    for _, message, time in playback.messages({INSTRUCTION: TEXT}):
        text = message.data.strip()
        if not changes or text != changes[-1][1]:
            changes.append(((time - playback.span[0]) / SECOND, text))
    if not any(text for _, text in changes):
        raise InputError(f"it has no {INSTRUCTION}; give --instruction, or --namespace")
    return changes


def _actions(
    history: JointHistory, profile: Profile, times: np.ndarray, max_gap: float, notify: Notify
) -> dict[str, np.ndarray]:
    """What each joint was told. Between two commands that are far apart, the first one stands."""
    grippers = {gripper.joint for gripper in profile.grippers}
    actions = {}
    remarks: dict[str, list[str]] = {}
    for name in profile.joint_names:
        stamps, positions = history.measured[name]
        actions[name] = positions[nearest(stamps, times)]
        if name not in history.commanded:
            continue
        series = history.commanded[name]
        latest = np.searchsorted(series[0], times + ROUNDING) - 1
        standing = np.where(latest < 0, actions[name], series[1, latest])
        # A gripper is told only of changes, and does not move towards one before it is told.
        between = (
            np.full(len(times), np.nan) if name in grippers else sampled(series, times, max_gap)
        )
        actions[name] = np.where(np.isnan(between), standing, between)
        waited = np.where(latest < 0, 0, times - series[0, latest])
        if series[0, 0] - times[0] > 1 / profile.control_rate:
            remark = (
                f"until the first command, at {series[0, 0]:.1f} s, actions are the measurements"
            )
            remarks.setdefault(remark, []).append(name)
        if name not in grippers and waited.max() > max_gap:
            remark = (
                f"no command came for up to {waited.max():.1f} s, at {times[waited.argmax()]:.1f} "
                "s, so the last one stands"
            )
            remarks.setdefault(remark, []).append(name)
    for remark, names in remarks.items():
        notify(f"{listing(names)}: {remark}")
    return actions
