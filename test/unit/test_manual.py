"""The manual's profiles load, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from dreamzero_ros.robot.profile.loading import load_profile

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    """The relative links of a page whose file or heading does not exist."""
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" in link:
            continue
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def load_shown_profile(page_name, heading, folder):
    """Load the first code block under a heading, as a user who saved it to a file would."""
    section = (ROOT / "docs" / page_name).read_text("utf-8").split(f"\n## {heading}\n")[1]
    language, text = CODE_BLOCK.search(section).groups()
    assert language == "yaml"
    path = folder / "my_robot.yaml"
    path.write_text(text, "utf-8")
    return load_profile(path)


def test_the_whole_profile_drives_the_robot_of_the_released_checkpoint(tmp_path):
    shown = load_shown_profile("profiles.md", "A whole profile", tmp_path)
    droid = load_profile("droid")
    assert shown.embodiment == droid.embodiment
    assert shown.control_rate == droid.control_rate
    assert shown.cameras.keys() == droid.cameras.keys()
    assert shown.keys == droid.keys
    assert shown.driven_joints == droid.driven_joints
    assert shown.driven_grippers == droid.driven_grippers


@pytest.mark.parametrize(
    ("page_name", "heading", "controller"),
    [
        (
            "profiles.md",
            "Adapting a shipped profile",
            "left_arm/scaled_joint_trajectory_controller",
        ),
        ("franka.md", "Your profile", "fr3_dry_run_controller"),
    ],
)
def test_the_profiles_that_extend_a_shipped_one_load(page_name, heading, controller, tmp_path):
    (arm,) = load_shown_profile(page_name, heading, tmp_path).arms
    assert arm.controller_name == controller
    assert arm.workspace.floor == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_counts_as_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `title`, too\n"
        "```bash\n# comment\n```\n"
        "[a](#a-title-too) [b](page.md#a-title-too) [c](#comment) [d](other.md)\n"
    )
    assert broken_links(page) == ["#comment", "other.md"]


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
