"""Robot profiles: what loads, what is refused, and the translation of units."""

import re
from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile.loading import SHIPPED, load_profile, parse_profile
from dreamzero_ros.schema import ProfileError
from support.reference import CHECKPOINTS, assert_close, needs_shared
from support.robots import ARM, DROID, HOME, KNUCKLE, profile, profile_text

TEXT = (SHIPPED / "droid.yaml").read_text()


def line_of(words):
    return next(number for number, line in enumerate(TEXT.splitlines(), 1) if words in line)


@pytest.mark.parametrize("name", ["droid", "fr3"])
def test_the_franka_profiles_fit_a_droid_checkpoint(name, policy):
    assert len(Binding(load_profile(name), policy.embodiment).columns) == 8


@needs_shared
def test_the_yam_profile_fits_its_checkpoint():
    from dreamzero_ros.policy.loading import read_transforms

    embodiment = read_transforms(CHECKPOINTS / "yam-tiny", None).embodiment
    columns = Binding(load_profile("yam"), embodiment).columns
    assert (len(columns), columns[6], columns[7]) == (14, "left_gripper", "right_joint1")


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("0.7929", '"0.7929"').replace("rate: 15", "rate: '15'").encode(),
        TEXT.replace("version: 1", 'version: "1"').encode(),
        TEXT.replace("jerk: 125", "jerk: 1.25e2").encode(),
    ],
    ids=["BOM", "UTF-16", "CRLF", "quotes", "quoted version", "exponent"],
)
def test_a_profile_loads_the_same_however_it_was_saved(saved):
    assert parse_profile(saved, "saved") == load_profile("droid")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "control_rate",
            "control_rat",
            "unknown key 'control_rat'; valid: version, embodiment, prompt",
        ),
        ("    closed:", "    close:", "unknown key 'close'; valid: key, joint, open, closed"),
        ("  wrist_image_left", "\twrist_image_left", "use spaces, not tabs"),
        ("version: 1", "```yaml\nversion: 1", "remove the lines with ```"),
        ("panda_joint3", "panda_joint2", "panda_joint2 is repeated"),
        ("controller: stiff", "controller: hard", "'soft' or 'stiff'"),
        ("0.7929", "0,7929", "valid number"),
        ("0.7929", ".nan", "finite"),
        ("0.7929", "yes", "give a number"),
        ("[-1.7628, 1.7628]", "[1.7628, -1.7628]", "[lowest, highest]"),
        ("camera/wrist/image_raw", "camera//wrist", "no ROS name"),
        ("version: 1", "version: 2", "update dreamzero_ros"),
        ("[joint_states]", "joint_states", "`joint_state_topics: [joint_states]`"),
        ("[-1.7628, 1.7628]", "1.7628", "square brackets; for example `range: [-3.1, 3.1]`"),
        (
            "{range: [-1.7628, 1.7628], velocity: 1.5, acceleration: 5, jerk: 125, home: -0.628}",
            "3",
            "elbow_joint:",
        ),
        ("camera/wrist/image_raw", "{topic: wrist, rotate: 45}", "give 90, 180 or 270"),
        ("camera/wrist/image_raw", "{rotate: 90}", "wrist_image_left.topic: it is missing"),
        ("camera/wrist/image_raw", "[a, b]", "`wrist: camera/wrist/image_raw`"),
        ("velocity: 1.8", "velocity: TODO", "replace TODO"),
        ("control_rate: 15", "control_rate: 0", "give 1 or more"),
    ],
)
def test_a_mistake_is_refused_with_its_line(old, new, words):
    with pytest.raises(ProfileError) as caught:
        parse_profile(TEXT.replace(old, new, 1), "mine.yaml")
    assert f"mine.yaml, line {line_of(old)}: " in str(caught.value)
    assert words in str(caught.value)
    assert not re.search("Input should|instance of|Field required", str(caught.value))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"arm": {"output": "positions"}}, "Franka"),
        ({"arm": {"joints": {"a": {}}}}, "a needs range, velocity"),
        ({"arm": {"workspace": {"floor": 0}, "tip_link": None}}, "needs a tip_link"),
        ({"gripper": {"joint": ARM[0]}}, "named only once"),
        ({"controller": None}, "say `controller: soft`"),
        ({"arm": {"limits": {"velocity": 1}}}, "each has its own velocity"),
        ({"arm": {"joints": ["a", "b", "a"]}}, "a is repeated"),
        ({"order": {"state": ARM}}, "the keys are joint_position, gripper_position"),
        ({"order": {"joint_position": ARM[1:]}}, "each joint of joint_position once"),
    ],
)
def test_a_contradiction_is_refused(changes, words):
    with pytest.raises(ProfileError, match=words):
        profile(**changes)


def test_a_profile_is_data():
    with pytest.raises(ProfileError, match="line 1") as caught:
        parse_profile("version: !!python/object/apply:os.getcwd []", "mine.yaml")
    # A loader that ran the tag would refuse its result on line 1 too.
    assert "could not determine a constructor" in str(caught.value)


def test_an_unknown_name_lists_the_shipped_profiles():
    with pytest.raises(ProfileError, match=r"droid, fr3, .*yam"):
        load_profile("panda")


def test_a_profile_for_another_checkpoint_lists_what_is_needed():
    with pytest.raises(ProfileError) as caught:
        Binding(load_profile("yam"), DROID)
    assert "must be exterior_image_1_left" in str(caught.value)
    assert "must be joint_position with 7 joints, gripper_position with 1" in str(caught.value)


@pytest.mark.parametrize(
    ("rates", "words"),
    [
        ({"control_rate": 30}, "at 2 × the speed .* add `training_rate: 15`"),
        ({"control_rate": 14}, "set `control_rate: 15`"),
        ({"control_rate": 30, "training_rate": 30}, "must be the checkpoint's, 15"),
        ({"control_rate": 15, "training_rate": 30}, "must be the checkpoint's, 15"),
    ],
)
def test_a_rate_unlike_trainings_is_refused(rates, words):
    with pytest.raises(ProfileError, match=words):
        Binding(profile(**rates), DROID)


@pytest.mark.parametrize(
    "rates", [{"control_rate": 14.985}, {"control_rate": 10, "training_rate": 15}]
)
def test_a_rate_that_is_alike_or_meant_is_kept(rates):
    assert Binding(profile(**rates), DROID).profile.control_rate == rates["control_rate"]


def test_the_franka_hand_runs_the_other_way():
    binding = Binding(load_profile("fr3"), DROID)
    positions = dict(zip(binding.columns, [*HOME, 0.0], strict=True))
    assert_close(binding.state(positions)["gripper_position"], [1], 1e-12)
    assert_close(binding.to_robot(np.zeros(8))[7], 0.04, 1e-12)


def test_scale_and_offset_apply_on_the_way_in_and_are_undone_on_the_way_out():
    scaled = profile_text().replace(
        "velocity: 1.5", "velocity: 1.5\n      scale: -2\n      offset: 1", 1
    )
    binding = Binding(parse_profile(scaled, "scaled"), DROID)
    state = binding.state(dict(zip([*ARM, KNUCKLE], [0.25, *HOME[1:], 0.7929], strict=True)))
    values = np.concatenate(list(state.values()))
    assert_close(values[[0, 7]], [0.5, 1], 1e-12)
    assert_close(binding.to_robot(values)[[0, 7]], [0.25, 0.7929], 1e-12)


def test_a_column_that_is_no_position_is_named_after_its_key():
    mobile = replace(DROID, action_keys=DROID.action_keys | {"robot_velocity": 2})
    assert Binding(profile(), mobile).columns[-2:] == ("robot_velocity[0]", "robot_velocity[1]")


def test_a_profile_that_drives_nothing_can_be_stored_and_read_again():
    watching = profile(arm={"output": "none", "controller_name": None})
    assert type(watching).model_validate_json(watching.model_dump_json()).arms == watching.arms
    with pytest.raises(ProfileError, match="collisions has no effect"):
        profile(arm={"output": "none", "controller_name": None}, collisions={"check": "required"})


@pytest.mark.parametrize("joints", [ARM, dict.fromkeys(ARM), [{name: {}} for name in ARM]])
def test_joints_may_be_bare_names_that_share_their_limits(joints):
    limits = {"range": [-3, 3], "velocity": 1, "acceleration": 4, "jerk": 100}
    shared = profile(arm={"joints": joints, "limits": limits})
    assert shared.driven_joints == profile(arm={"joints": dict.fromkeys(ARM, limits)}).driven_joints
    assert list(shared.driven_joints) == ARM


def test_a_joints_own_limit_goes_before_the_arms():
    joints = {"a": {"range": [0, 1], "velocity": 0.5}, "b": {"range": [0, 2]}}
    limits = {"velocity": 2, "acceleration": 4, "jerk": 100}
    mine = profile(arm={"joints": joints, "limits": limits})
    assert [joint.velocity for joint in mine.driven_joints.values()] == [0.5, 2]
    assert type(mine).model_validate_json(mine.model_dump_json()).keys == mine.keys


def test_aliases_that_would_take_gigabytes_are_refused_in_one_line():
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(9)]
    with pytest.raises(ProfileError, match=r"^mine.yaml, line \d+: with its aliases.* values$"):
        parse_profile("\n".join(["a0: &a0 [x]", *lines, "version: *a9"]), "mine.yaml")


def test_a_no_break_space_is_named_with_its_own_line():
    pasted = TEXT.replace("version: 1", "version:\N{NO-BREAK SPACE}1")
    with pytest.raises(ProfileError, match=f"line {line_of('version: 1')} has a no-break space"):
        parse_profile(pasted, "mine.yaml")


@pytest.mark.parametrize("name", ["droid", "fr3", "ur5e"])
def test_a_profile_that_removes_the_shipped_max_effort_loads(name):
    text = f"version: 1\nextends: {name}\ngrippers: [{{output: topic, max_effort: null}}]"
    assert parse_profile(text, "").grippers[0].max_effort == 0


@pytest.mark.parametrize("change", ["tip_link: null", "output: null, controller_name: null"])
def test_the_dry_runs_floor_asks_nothing_of_a_profile_that_extends_it(change):
    text = f"version: 1\nextends: fr3_dry_run\narms: [{{{change}}}]"
    assert not parse_profile(text, "").arms[0].is_bounded
