"""Checking that the cameras and joints are what the profile says, and are good enough."""

import math
from collections.abc import Iterator
from itertools import chain

from dreamzero_ros.bringup.doctor import Finding, Level
from dreamzero_ros.data.survey import Survey, Track
from dreamzero_ros.robot.profile import Gripper, Joint
from dreamzero_ros.schema import Embodiment
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.colour import why_grey
from dreamzero_ros.sensing.topics import absolute_name, input_topics
from dreamzero_ros.utils.images import same_aspect

_USUAL_HORIZON = 24
"""The rows in a chunk, for when no checkpoint is given."""
_MAX_STAMP_AGE = 0.5
"""Seconds by which stamps may precede their arrival before the clocks count as different."""
_MAX_STAMP_LEAD = 0.1
"""Seconds by which stamps may lie in the future."""
_SHARED_MEMORY_BYTES = 512 << 10
"""The default size of Fast DDS's shared memory segment."""


def check_topics(survey: Survey, embodiment: Embodiment | None, namespace: str) -> list[Finding]:
    """Judge every input of the survey's profile. Those with the same finding are named together."""
    findings = [
        *_check_types(survey, namespace),
        *_check_cameras(survey, embodiment),
        *_check_joints(survey),
    ]
    subjects: dict[tuple[Level, str], list[str]] = {}
    for level, subject, text in findings:
        subjects.setdefault((level, text), []).append(subject)
    return [Finding(level, listing(names), text) for (level, text), names in subjects.items()]


def _check_types(survey: Survey, namespace: str) -> Iterator[Finding]:
    def kind_of(topic: str) -> str | None:
        return survey.types.get(absolute_name(topic, namespace))

    for topic, kind in input_topics(survey.profile, kind_of).items():
        found = kind_of(topic) or kind
        if found != kind:
            text = images.video_refusal(found) or f"its type is {found}; publish {kind}"
            yield Finding("fault", topic, text)


def _check_cameras(survey: Survey, embodiment: Embodiment | None) -> Iterator[Finding]:
    for view, topic in survey.profile.camera_topics.items():
        heard = [name for name in (topic, f"{topic}/compressed") if name in survey.cameras]
        for name in heard:
            findings = chain(
                _check_camera(survey, name, view, embodiment),
                () if survey.profile.is_grey(view) else _check_colour(survey, name, heard),
            )
            yield from _or_ok(name, survey.cameras[name], findings)
        if not heard:
            others = listing(name for name, kind in survey.types.items() if kind.endswith("Image"))
            text = f"no image came; start the driver, or name one of these in the profile: {others}"
            yield Finding("fault", topic, text)


def _check_joints(survey: Survey) -> Iterator[Finding]:
    profile = survey.profile
    parts: dict[str, Joint | Gripper] = {
        name: joint for arm in profile.arms for name, joint in arm.joints.items()
    }
    parts |= {gripper.joint: gripper for gripper in profile.grippers}
    for name, part in parts.items():
        if track := survey.joints.get(name):
            yield from _or_ok(name, track, _check_joint(survey, name, part))
        else:
            topics = listing(profile.joint_state_topics)
            others = listing(sorted(survey.other_joints))
            text = f"not among the joints on {topics}; start the driver, or use its names: {others}"
            yield Finding("fault", name, text)


def _or_ok(subject: str, track: Track, findings: Iterator[Finding]) -> list[Finding]:
    """Return the findings, or if there are none, an "ok" with the input's size and rate."""
    size = "{}×{} at ".format(*track.size) if track.size else ""
    return list(findings) or [Finding("ok", subject, f"{size}{track.rate:.0f} Hz")]


def _check_camera(
    survey: Survey, topic: str, view: str, embodiment: Embodiment | None
) -> Iterator[Finding]:
    track = survey.cameras[topic]
    profile = survey.profile
    horizon = embodiment.horizon if embodiment else _USUAL_HORIZON
    needed_rate = (FRAMES_PER_OBSERVATION - 1) * profile.control_rate / horizon
    yield from _check_stream(survey, topic, track, needed_rate, profile.timeouts.sensing)
    if track.problem:
        yield Finding("fault", topic, track.problem)
    if topic in survey.best_effort and track.raw_bytes > _SHARED_MEMORY_BYTES:
        fix = "publish reliably, or use config/fastdds_large_images.xml (docs/install.md)"
        yield Finding("note", topic, f"it is best-effort, which loses large images; {fix}")
    size = embodiment.resolutions.get(view) if embodiment else None
    if size and track.size:
        seen = profile.orientation(view).size_of(track.size)
        if not same_aspect(seen, size):
            fix = "give the camera that shape"
            if same_aspect(seen[::-1], size):
                fix = "it would fit if turned by a quarter, with `rotate` in the profile"
            text = f"it will be cropped to the shape of training's {size[0]}×{size[1]}; {fix}"
            yield Finding("note", topic, text)


def _check_colour(survey: Survey, topic: str, twins: list[str]) -> Iterator[Finding]:
    """Judge a camera's colour. `twins` are its raw and its compressed topic, as far as heard."""
    tracks = survey.cameras
    if not tracks[topic].colour.was_grey:
        return
    if coloured := [n for n in twins if tracks[n].size and not tracks[n].colour.was_grey]:
        yield Finding("note", topic, f"its image is grey, so {coloured[0]} is used")
    else:
        yield Finding("fault", topic, why_grey(topic))


def _check_joint(survey: Survey, name: str, part: Joint | Gripper) -> Iterator[Finding]:
    track = survey.joints[name]
    profile = survey.profile
    timeout = profile.timeouts.joint_states if profile.driven_arms else profile.timeouts.sensing
    yield from _check_stream(survey, name, track, 1 / timeout, timeout)
    if track.lowest > track.highest:  # No valid position came.
        return
    extremes = (track.lowest, track.highest)
    seen = f"it reads {track.lowest:.3g} to {track.highest:.3g}"
    if isinstance(part, Gripper):
        if not all(-0.1 <= part.closure(position) <= 1.1 for position in extremes):
            text = (
                f"{seen}, outside the gripper's range; correct `open` and `closed` in the profile"
            )
            yield Finding("fault", name, text)
        return
    low, high = _plausible_range(part)
    if not all(low <= position <= high for position in extremes):
        beyond_a_turn = max(map(abs, extremes)) > 2 * math.pi
        if beyond_a_turn and all(low <= math.radians(position) <= high for position in extremes):
            fix = "publish radians, or give the joint's scale and limits in degrees"
            yield Finding("fault", name, f"{seen}, which looks like degrees; {fix}")
        elif part.range:
            text = f"{seen}, outside its range; check its units and zero, or the profile's range"
            yield Finding("fault", name, text)


def _plausible_range(joint: Joint) -> tuple[float, float]:
    """Return the lowest and highest position that a joint can report, with its tolerance."""
    if joint.range:
        low, high = joint.range
    elif joint.scale == 1:
        # Without a range, only a joint that the profile takes for radians can be judged.
        low, high = -2 * math.pi, 2 * math.pi
    else:
        low, high = -math.inf, math.inf
    return low - joint.tolerance, high + joint.tolerance


def _check_stream(
    survey: Survey, name: str, track: Track, rate: float, timeout: float
) -> Iterator[Finding]:
    """Judge any input's messages and stamps, given the `rate` (Hz) and `timeout` (s) it needs."""
    if track.refusal:
        yield Finding("fault", name, track.refusal)
    if track.rate < 0.9 * rate:
        yield Finding("fault", name, f"its rate is {track.rate:.1f} Hz; raise it to {rate:.3g} Hz")
    elif (gap := track.longest_gap(survey.end)) > timeout:
        fix = f"check its driver and link, since {timeout:g} s stop the arm"
        yield Finding("fault", name, f"it was silent for {gap:.1f} s; {fix}")
    if survey.profile.stamps == "arrival":
        return
    fix = "or set `stamps: arrival` in the profile"
    delay = track.delay
    if delay is None:
        yield Finding("note", name, f"its stamps are zero; have the driver stamp them, {fix}")
    elif len(track.stamps) > 1 and len(set(track.stamps)) == 1:
        yield Finding("fault", name, f"its stamps stand still; restart the driver, {fix}")
    elif not -_MAX_STAMP_LEAD <= delay <= min(timeout, _MAX_STAMP_AGE):
        text = f"its clock is {abs(delay):.1f} s {'behind' if delay > 0 else 'ahead'}"
        yield Finding("fault", name, f"{text}; synchronize the clocks, check use_sim_time, {fix}")
