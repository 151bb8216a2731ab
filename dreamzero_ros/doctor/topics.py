"""Whether the cameras and joints are what the profile says, and good enough."""

import math
from collections.abc import Iterator

from dreamzero_ros.doctor import Finding, Level
from dreamzero_ros.episodes.survey import Survey, Track
from dreamzero_ros.robot.profile import Gripper, Joint
from dreamzero_ros.schema import Embodiment
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION
from dreamzero_ros.schema.pictures import same_aspect
from dreamzero_ros.sensing.topics import absolute_name, input_topics

_USUAL_HORIZON = 24
_LATE, _EARLY = 0.5, 0.1
_SMALL_SEGMENT = 512 << 10
"""Fast DDS's default shared memory."""


def check_topics(survey: Survey, embodiment: Embodiment | None, namespace: str) -> list[Finding]:
    """Inputs with the same finding are named together."""
    subjects: dict[tuple[Level, str], list[str]] = {}
    for level, subject, text in _findings(survey, embodiment, namespace):
        subjects.setdefault((level, text), []).append(subject)
    return [Finding(level, listing(names), text) for (level, text), names in subjects.items()]


def _findings(survey: Survey, embodiment: Embodiment | None, namespace: str) -> Iterator[Finding]:
    profile = survey.profile
    for topic, kind in input_topics(profile).items():
        if (found := survey.types.get(absolute_name(topic, namespace), kind)) != kind:
            yield Finding("fault", topic, f"its type is {found}; publish {kind}")
    for view, topic in profile.camera_topics.items():
        heard = [name for name in (topic, f"{topic}/compressed") if name in survey.cameras]
        for name in heard:
            yield from _or_ok(name, survey.cameras[name], _camera(survey, name, view, embodiment))
        if not heard:
            others = listing(name for name, kind in survey.types.items() if kind.endswith("Image"))
            text = (
                f"no picture came; start the driver, or name one of these in the profile: {others}"
            )
            yield Finding("fault", topic, text)
    parts: dict[str, Joint | Gripper] = {g.joint: g for g in profile.grippers}
    parts = {name: joint for arm in profile.arms for name, joint in arm.joints.items()} | parts
    for name, part in parts.items():
        if track := survey.joints.get(name):
            yield from _or_ok(name, track, _joint(survey, name, part))
        else:
            topics, others = (
                listing(profile.joint_state_topics),
                listing(sorted(survey.other_joints)),
            )
            text = f"not among the joints on {topics}; start the driver, or use its names: {others}"
            yield Finding("fault", name, text)


def _or_ok(subject: str, track: Track, findings: Iterator[Finding]) -> list[Finding]:
    size = "{}×{} at ".format(*track.size) if track.size else ""
    return list(findings) or [Finding("ok", subject, f"{size}{track.rate:.0f} Hz")]


def _camera(
    survey: Survey, topic: str, view: str, embodiment: Embodiment | None
) -> Iterator[Finding]:
    track, profile = survey.cameras[topic], survey.profile
    horizon = embodiment.horizon if embodiment else _USUAL_HORIZON
    needed = (FRAMES_PER_OBSERVATION - 1) * profile.control_rate / horizon
    yield from _stream(survey, topic, track, needed, profile.timeouts.sensing)
    if track.ailment:
        yield Finding("fault", topic, track.ailment)
    if topic in survey.best_effort and track.raw_bytes > _SMALL_SEGMENT:
        fix = "publish reliably, or use config/fastdds_large_images.xml (docs/install.md)"
        yield Finding("note", topic, f"it is best-effort, which loses large pictures; {fix}")
    if (
        embodiment
        and track.size
        and not same_aspect(track.size, size := embodiment.resolutions[view])
    ):
        text = "it will be cropped to the shape of training's {}×{}; give the camera that shape"
        yield Finding("note", topic, text.format(*size))


def _joint(survey: Survey, name: str, part: Joint | Gripper) -> Iterator[Finding]:
    track, profile = survey.joints[name], survey.profile
    timeout = profile.timeouts.joint_states if profile.driven_arms else profile.timeouts.sensing
    yield from _stream(survey, name, track, 1 / timeout, timeout)
    if track.lowest > track.highest:
        return
    extremes, seen = (
        (track.lowest, track.highest),
        f"it reads {track.lowest:.3g} to {track.highest:.3g}",
    )
    if isinstance(part, Gripper):
        if not all(-0.1 <= part.closure(position) <= 1.1 for position in extremes):
            text = (
                f"{seen}, outside the gripper's range; correct `open` and `closed` in the profile"
            )
            yield Finding("fault", name, text)
        return
    # Without a range, only a joint that the profile takes for radians can be judged.
    low, high = part.range or (
        (-2 * math.pi, 2 * math.pi) if part.scale == 1 else (-math.inf, math.inf)
    )
    low, high = low - part.tolerance, high + part.tolerance
    if not all(low <= position <= high for position in extremes):
        degrees = max(map(abs, extremes)) > 2 * math.pi
        if degrees and all(low <= math.radians(position) <= high for position in extremes):
            fix = "publish radians, or give the joint's scale and limits in degrees"
            yield Finding("fault", name, f"{seen}, which looks like degrees; {fix}")
        elif part.range:
            text = f"{seen}, outside its range; check its units and zero, or the profile's range"
            yield Finding("fault", name, text)


def _stream(
    survey: Survey, name: str, track: Track, rate: float, timeout: float
) -> Iterator[Finding]:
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
    if (delay := track.delay) is None:
        yield Finding("note", name, f"its stamps are zero; have the driver stamp them, {fix}")
    elif len(track.stamps) > 1 and len(set(track.stamps)) == 1:
        yield Finding("fault", name, f"its stamps stand still; restart the driver, {fix}")
    elif not -_EARLY <= delay <= min(timeout, _LATE):
        text = f"its clock is {abs(delay):.1f} s {'behind' if delay > 0 else 'ahead'}"
        yield Finding("fault", name, f"{text}; synchronize the clocks, check use_sim_time, {fix}")
