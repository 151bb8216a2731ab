"""Checking that the cameras and joints are what the profile says, and are good enough."""

from collections.abc import Iterator
from itertools import chain

from dreamzero_ros.bringup.findings import Finding, Level
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.data.stats import InputStats
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import Embodiment
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.topics import input_topics
from dreamzero_ros.utils.images import same_aspect
from dreamzero_ros.utils.validation import Place

_USUAL_HORIZON = 24
"""The rows in a chunk, for when no checkpoint is given."""
_MAX_STAMP_AGE = 0.5
"""Seconds by which stamps may precede their arrival before the clocks count as different."""
_MAX_STAMP_LEAD = 0.1
"""Seconds by which stamps may lie in the future."""
_SHARED_MEMORY_BYTES = 512 << 10
"""The default size of Fast DDS's shared memory segment."""
_LEVELS: dict[str, Level] = {
    "bad_image": "fault",
    "bad_position": "fault",
    "two_sources": "fault",
    "frozen_or_black": "fault",
    "clock_jump": "note",
}
"""For the problems that every reader of the inputs finds."""

_Problems = Iterator[tuple[Level, str]]


def check_types(survey: Survey, profile: Profile) -> Iterator[Finding]:
    places = {topic: ("cameras", view) for view, topic in profile.camera_topics.items()}
    for topic, kind in input_topics(profile, survey.kind).items():
        found = survey.kind(topic) or kind
        if found != kind:
            text = images.video_refusal(found) or f"its type is {found}; publish {kind}"
            yield Finding("fault", topic, text, places.get(topic.removesuffix("/compressed"), ()))


def check_cameras(
    survey: Survey, profile: Profile, embodiment: Embodiment | None
) -> Iterator[Finding]:
    horizon = embodiment.horizon if embodiment else _USUAL_HORIZON
    rate = (FRAMES_PER_OBSERVATION - 1) * profile.control_rate / horizon
    cameras = survey.inputs.cameras
    for view, topic in profile.camera_topics.items():
        heard = {name: cameras[name] for name in (topic, f"{topic}/compressed") if name in cameras}
        for name, stats in heard.items():
            problems = chain(
                _check_stream(stats, survey, profile, rate, profile.timeouts.sensing),
                _check_transport(stats) if name in survey.best_effort else (),
                _check_aspect(stats, profile, view, embodiment) if embodiment else (),
                _check_colour(name, heard),
            )
            yield from _or_ok(name, stats, problems, ("cameras", view))
        if not heard:
            others = listing(name for name, kind in survey.types.items() if kind.endswith("Image"))
            text = f"no image came; start the driver, or name one of these in the profile: {others}"
            yield Finding("fault", topic, text, ("cameras", view))


def check_joints(survey: Survey, profile: Profile) -> Iterator[Finding]:
    timeout = profile.timeouts.joint_states if profile.driven_arms else profile.timeouts.sensing
    for name in profile.joint_names:
        if stats := survey.inputs.joints.get(name):
            problems = _check_stream(stats, survey, profile, 1 / timeout, timeout)
            yield from _or_ok(name, stats, problems, ("joint_state_topics",))
        else:
            topics = listing(profile.joint_state_topics)
            others = listing(sorted(survey.joints.keys() - profile.joint_names))
            text = f"not among the joints on {topics}; start the driver, or use its names: {others}"
            yield Finding("fault", name, text, ("joint_state_topics",))


def _or_ok(subject: str, stats: InputStats, problems: _Problems, place: Place) -> list[Finding]:
    """Return the findings, or if there are none, an "ok" with the input's size and rate."""
    size = "{}×{} at ".format(*stats.size) if stats.size else ""
    findings = [Finding(level, subject, text, place) for level, text in problems]
    return findings or [Finding("ok", subject, f"{size}{stats.rate:.0f} Hz")]


def _check_transport(stats: InputStats) -> _Problems:
    if stats.raw_bytes > _SHARED_MEMORY_BYTES:
        fix = "publish reliably, or use config/fastdds_large_images.xml (docs/install.md)"
        yield "note", f"it is best-effort, which loses large images; {fix}"


def _check_aspect(stats: InputStats, profile: Profile, view: str, model: Embodiment) -> _Problems:
    size = model.resolutions.get(view)
    if size and stats.size:
        seen = profile.orientation(view).size_of(stats.size)
        if not same_aspect(seen, size):
            fix = "give the camera that shape"
            if same_aspect(seen[::-1], size):
                fix = "it would fit if turned by a quarter, with `rotate` in the profile"
            text = f"it will be cropped to the shape of training's {size[0]}×{size[1]}"
            yield "note", f"{text}; {fix}"


def _check_colour(topic: str, twins: dict[str, InputStats]) -> _Problems:
    """`twins` are a camera's raw and its compressed topic, as far as they were heard."""
    if grey := twins[topic].problems.get("grey"):
        coloured = [name for name, each in twins.items() if each.size and not each.colour.was_grey]
        if coloured:
            yield "note", f"its image is grey, so {coloured[0]} is used"
        else:
            yield "fault", grey.text


def _check_stream(
    stats: InputStats, survey: Survey, profile: Profile, rate: float, timeout: float
) -> _Problems:
    """Judge any input's messages and stamps, given the `rate` (Hz) and `timeout` (s) it needs."""
    for code, problem in stats.problems.items():
        if code in _LEVELS:
            yield _LEVELS[code], problem.text
    if stats.rate < 0.9 * rate:
        yield "fault", f"its rate is {stats.rate:.1f} Hz; raise it to {rate:.3g} Hz"
    elif (gap := stats.longest_gap(survey.inputs.end)) > timeout:
        fix = f"check its driver and link, since {timeout:g} s stop the arm"
        yield "fault", f"it was silent for {gap:.1f} s; {fix}"
    if profile.stamps == "arrival":
        return
    fix = "or set `stamps: arrival` in the profile"
    delay = stats.delay
    if delay is None:
        yield "note", f"its stamps are zero; have the driver stamp them, {fix}"
    elif len(stats.stamps) > 1 and len(set(stats.stamps)) == 1:
        yield "fault", f"its stamps stand still; restart the driver, {fix}"
    elif not -_MAX_STAMP_LEAD <= delay <= min(timeout, _MAX_STAMP_AGE):
        text = f"its clock is {abs(delay):.1f} s {'behind' if delay > 0 else 'ahead'}"
        yield "fault", f"{text}; synchronize the clocks, check use_sim_time, {fix}"
