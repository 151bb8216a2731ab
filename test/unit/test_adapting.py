"""Profiles that extend a shipped one, and take a prefix or a namespace."""

import pytest
import yaml

from dreamzero_ros.robot.controllers import PARAMETERS, parameter_problem
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.loading import load_profile, parse_profile, shipped_names
from dreamzero_ros.schema import ProfileError
from support.reference import ROOT
from support.robots import KNUCKLE, profile

CONTROLLERS = ROOT / "config/fr3_controllers.yaml"


def extended(name, text=""):
    return parse_profile(f"version: 1\nextends: {name}\n{text}", "mine.yaml")


@pytest.mark.parametrize("name", shipped_names())
def test_extending_alone_changes_nothing(name):
    assert extended(name) == load_profile(name)
    assert extended(name).timeouts.chunk_follows == load_profile(name).timeouts.chunk_follows


def test_mappings_merge_by_key_and_arms_by_position():
    mine = extended(
        "yam", "arms: [{}, {joints: {right_joint1: {velocity: 0.1}}}]\njoint_state_topics: [mine]"
    )
    shipped = load_profile("yam")
    assert mine.arms[0] == shipped.arms[0]
    assert list(mine.arms[1].joints) == list(shipped.arms[1].joints)
    slowed = shipped.arms[1].joints["right_joint1"].model_copy(update={"velocity": 0.1})
    assert mine.arms[1].joints["right_joint1"] == slowed
    assert mine.joint_state_topics == ("mine",)


def test_null_takes_a_key_away_and_an_empty_list_all_entries():
    mine = extended("ur5e", "cameras: {exterior: null, top: overhead}\ngrippers: []")
    assert (list(mine.cameras), mine.grippers) == (["wrist", "top"], ())


def test_a_prefix_goes_before_each_joint_and_the_tip():
    mine = extended("ur5e", "joint_prefix: left_")
    assert mine.joint_names == [f"left_{name}" for name in load_profile("ur5e").joint_names]
    assert mine.arms[0].tip_link == "left_tool0"


def test_a_prefix_may_replace_another():
    mine = extended("droid", "joint_prefix: {panda_: fer_}")
    assert mine.joint_names == [*(f"fer_joint{number}" for number in range(1, 8)), KNUCKLE]
    assert mine.arms[0].tip_link == "fer_link8"


def test_a_namespace_moves_the_drivers_relative_names_and_no_camera():
    mine = extended("fr3", "namespace: NS_1\ngrippers: [{name: /hand/action}]")
    assert mine.joint_state_topics[0] == "NS_1/franka/joint_states"
    assert mine.arms[0].controller_name == "NS_1/fr3_arm_controller"
    assert mine.description_topic == "NS_1/robot_description"
    assert mine.grippers[0].name == "/hand/action"
    assert mine.cameras == load_profile("fr3").cameras


def test_a_recorded_profile_is_not_renamed_twice():
    mine = profile(namespace="/lab", joint_prefix="left_")
    assert parse_profile(mine.model_dump_json(), "recorded") == mine
    assert Profile.model_validate_json(mine.model_dump_json()) == mine


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("panda", "", "line 2: cannot extend 'panda'; give one of demo, droid"),
        ("[fr3]", "", "line 2: cannot extend"),
        ("fr3", "joint_prefix: {panda_: fer_}", "line 3: joint_prefix: no name begins with panda_"),
        ("yam", "joint_prefix: {left_: right_}", "line 3: joint_prefix: it gives two joints"),
        ("fr3", "namespace: NS 1", "line 3: namespace: 'NS 1' is no ROS name"),
        ("fr3", "\narms: [{workspac: {floor: 0}}]", "line 4: arms.0: unknown key 'workspac'"),
        ("fr3", "arms: [{joints: {fr3_jont1: {velocity: 1}}}]", "fr3_jont1 needs range"),
        ("fr3", "arms:\n  workspace: {floor: 0}", "line 3: arms: "),
        ("fr3", "timeouts:", "line 3: timeouts: "),
        ("fr3", "lag: 0\ncameras:", "cameras: it is missing"),
    ],
)
def test_a_mistake_is_refused_with_its_line(name, text, words):
    with pytest.raises(ProfileError, match=words):
        extended(name, text)


def test_an_extension_says_its_own_version():
    with pytest.raises(ProfileError, match="version"):
        parse_profile("extends: fr3", "mine.yaml")


@pytest.mark.parametrize("distribution", ["humble", "jazzy", "kilted", "lyrical", ""])
@pytest.mark.parametrize("name", ["fr3", "fr3_dry_run"])
def test_the_shipped_controllers_suit_their_profiles(name, distribution):
    (arm,) = load_profile(name).arms
    given = yaml.safe_load(CONTROLLERS.read_text())[f"/**/{arm.controller_name}"]["ros__parameters"]
    defaults = dict.fromkeys(PARAMETERS) | {"allow_trajectory_replacement": True}
    assert parameter_problem(arm, defaults | given, distribution) == ""


@pytest.mark.parametrize(
    ("distribution", "ignored", "needed"),
    [
        ("humble", "interpolate_from_desired_state", "open_loop_control"),
        ("kilted", "open_loop_control", "interpolate_from_desired_state"),
    ],
)
def test_a_switch_that_a_release_reports_but_ignores_does_not_count(distribution, ignored, needed):
    (arm,) = load_profile("fr3").arms
    given = dict.fromkeys(PARAMETERS) | {"joints": list(arm.joints), ignored: True}
    assert f"set `{needed}: true`" in parameter_problem(arm, given, distribution)
    assert parameter_problem(arm, given, "jazzy") == ""
