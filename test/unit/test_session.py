"""Sessions are independent, can be abandoned, and refuse what they must not act on."""

from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros import DreamZeroError, Sampling
from dreamzero_ros.policy.history import History
from support.reference import CAMERAS, PORTABLE, ROOT, Case, assert_close

CASE = Case("mask8", PORTABLE)
FIRST, SECOND = CASE.observation(0), CASE.observation(1)


def abandon(session, observation):
    steps = session.steps(observation)
    assert next(steps) is None
    assert next(steps) is None
    return steps


def test_the_public_names_are_those_of_the_manual(policy):
    def names(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    session = policy.session()
    assert names(policy) == {
        "from_pretrained",
        "embodiment",
        "session",
        "import_session",
        "step_many",
    }
    assert names(session) == {
        "step",
        "steps",
        "instruct",
        "decode_video",
        "export",
        "reset",
        "close",
    }
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    assert [name for name in names(policy) | names(session) if f".{name}" not in manual] == []


def test_an_abandoned_chunk_leaves_no_trace(policy):
    session = policy.session()
    session.step(FIRST)
    abandon(session, CASE.observation(2))
    assert_close(session.step(SECOND).absolute, CASE.golden["actions"][1], 1e-4)


def test_an_abandoned_restart_needs_a_restart(policy):
    session = policy.session()
    session.step(FIRST)
    abandon(session, replace(SECOND, instruction="do something else"))
    assert session.step(SECOND).restarted


def test_an_abandoned_chunk_cannot_be_resumed_after_a_reset(policy):
    session = policy.session()
    steps = abandon(session, FIRST)
    session.reset()
    with pytest.raises(DreamZeroError, match="abandoned"):
        next(steps)


def test_sessions_share_nothing_but_weights(policy):
    one, other = policy.session(), policy.session(Sampling(guidance=1, seed=7))
    one.step(FIRST)
    other.step(replace(SECOND, instruction="do something else"))
    assert_close(one.step(SECOND).absolute, CASE.golden["actions"][1], 1e-4)


def test_relative_actions_are_offsets_from_the_observed_state(policy):
    chunk = policy.session().step(FIRST)
    assert_close(
        chunk.anchor, np.concatenate([FIRST.state[k] for k in policy.embodiment.state_keys]), 0
    )
    assert_close(chunk.relative + chunk.anchor, chunk.absolute, 1e-12)


def test_a_state_outside_the_training_range_is_reported(policy):
    state = FIRST.state | {"gripper_position": [40.0]}
    assert (
        "gripper_position[0]" in policy.session().step(replace(FIRST, state=state)).outside_training
    )


@pytest.mark.heavy
def test_video_is_decoded_for_one_chunk_or_the_whole_rollout(policy):
    session = policy.session()
    with pytest.raises(DreamZeroError, match="no video yet"):
        session.decode_video()
    session.step(FIRST)
    session.step(SECOND)
    last, whole = session.decode_video(), session.decode_video(whole_rollout=True)
    assert (last.shape, whole.shape) == ((8, 64, 128, 3), (17, 64, 128, 3))
    assert_close(last, whole[-8:], 0)


def with_view(image):
    return replace(FIRST, images=FIRST.images | {CAMERAS[1]: image})


@pytest.mark.parametrize(
    ("observation", "words"),
    [
        (
            replace(FIRST, images={CAMERAS[0]: FIRST.images[CAMERAS[0]]}),
            "lacks the view wrist_image_left",
        ),
        (with_view(np.zeros((18, 32, 3))), "give uint8 RGB"),
        (with_view(np.zeros((18, 32), np.uint8)), "give uint8 RGB"),
        (with_view(np.zeros((2, 18, 32, 3), np.uint8)), "same number of frames"),
        (
            replace(FIRST, state={"joint_position": np.zeros(7)}),
            "lacks the state key gripper_position",
        ),
        (
            replace(FIRST, state=FIRST.state | {"joint_position": np.zeros(6)}),
            "has 6 values; give 7",
        ),
        (replace(FIRST, state=FIRST.state | {"gripper_position": np.nan}), "finite"),
        (replace(FIRST, instruction="a" * 5000), "at most 4096"),
    ],
)
def test_a_bad_observation_is_refused_and_nothing_is_lost(policy, observation, words):
    session = policy.session()
    window = object()
    session._session.history = History(window=window)
    with pytest.raises(DreamZeroError, match=words):
        session.step(observation)
    assert session._session.history.window is window


@pytest.mark.parametrize(
    "settings",
    [
        {"steps": "mask3"},
        {"guidance": -1},
        {"guidance": np.nan},
        {"video_final_noise": 1},
        {"seed": 0.5},
    ],
)
def test_bad_sampling_is_refused(settings):
    with pytest.raises(DreamZeroError, match=next(iter(settings))):
        Sampling(**settings)
