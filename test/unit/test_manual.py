"""The manual's profiles load, its links lead somewhere, and its reference is complete."""

import re
from pathlib import Path
from typing import get_args

import pytest

from dreamzero_ros.cli import main
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.events import Code, Kind

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "benchmarks/README.md", ROOT / "test/README.md", *DOCS]
SOURCE_FOLDERS = (
    ".github",
    "action",
    "benchmarks",
    "config",
    "dreamzero_ros",
    "launch",
    "msg",
    "requirements",
    "training",
)
FLAG = re.compile(r"--[a-z][a-z-]*")
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def exists(link, page):
    """Whether the file and the heading that a page links to are there."""
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def broken_links(page):
    """The relative links of a page whose file or heading does not exist."""
    links = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [link for link in links if "://" not in link and not exists(link, page)]


def section(page_name, heading):
    text = (ROOT / "docs" / page_name).read_text("utf-8")
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def table_rows(text):
    """The cells of each row of the tables in a text, without their headers."""
    bodies = re.findall(r"^\|---.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [row.split("|")[1:-1] for body in bodies for row in body.splitlines()]


def help_of(capsys, *command):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    return capsys.readouterr().out


def load_shown_profile(page_name, heading, folder):
    """Load the first code block under a heading, as a user who saved it to a file would."""
    language, text = CODE_BLOCK.search(section(page_name, heading)).groups()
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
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
    assert [page.name for page in DOCS if f"(docs/{page.name})" not in readme] == []


def test_every_page_that_the_sources_point_at_exists():
    files = [*ROOT.iterdir(), *(f for name in SOURCE_FOLDERS for f in (ROOT / name).rglob("*"))]
    mentions = {
        (str(file.relative_to(ROOT)), link)
        for file in files
        if file.is_file() and file.suffix not in (".pyc", ".safetensors")
        for link in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text("latin-1"))
    }
    assert ("msg/Event.msg", "docs/interfaces.md") in mentions
    assert [(file, link) for file, link in mentions if not exists(link, ROOT / "README.md")] == []


def test_the_reference_explains_each_kind_and_code_of_an_event_once():
    rows = table_rows(section("interfaces.md", "Events"))
    explained = [name for names, _ in rows for name in re.findall(r"`(\w+)`", names)]
    assert sorted(explained) == sorted([*get_args(Kind), *get_args(Code)])


def test_the_reference_lists_exactly_the_flags_of_each_command(capsys):
    text = (ROOT / "docs" / "commands.md").read_text("utf-8").split("\n## ")[0]
    groups = dict(re.findall(r"^- \*(\w+)\* is (.*(?:\n  .*)*)", text, re.MULTILINE))
    listed = {
        command: set(FLAG.findall(re.sub(r"\*(\w+)\*", lambda group: groups[group[1]], flags)))
        for names, flags, _ in table_rows(text)
        for command in re.findall(r"`([a-z-]+)", names)
    }
    commands = re.findall(r"^    ([a-z-]+)", help_of(capsys), re.MULTILINE)
    usages = {command: help_of(capsys, command).split("\n\n")[0] for command in commands}
    taken = {name: set(FLAG.findall(usage)) - {"--ros-args"} for name, usage in usages.items()}
    assert listed == taken
