"""No command replaces a file that the user did not name, loses its work, or leaves litter."""

import errno
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dreamzero_ros.cli import main
from dreamzero_ros.data.export.folder import drafting
from dreamzero_ros.evaluation.batch import Batch
from dreamzero_ros.evaluation.review import pages
from support.recordings import generated, write
from support.reference import RANDOM_CHECKPOINT, ROOT
from support.servers import eventually

RECORDING = ROOT / "test" / "formats" / "recording-2.mcap"
MODEL = ["--checkpoint", RANDOM_CHECKPOINT, "--steps", "mask4", "--guidance", 1]


def run(*arguments):
    return main([str(each) for each in arguments])


@pytest.fixture
def bag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "bag", generated(0.5))


@pytest.mark.parametrize(
    ("command", "mine", "options"),
    [
        ("evaluate", "report.json", MODEL),
        ("evaluate", "report.html", MODEL),
        ("evaluate", "r.json", [*MODEL, "--out", "r.html"]),
        ("review", "review.html", []),
    ],
)
def test_a_file_that_was_not_named_is_kept(command, mine, options, bag, capsys):
    Path(mine).write_text('{"a week of measurements": true}')
    assert run(command, RECORDING if command == "review" else bag, *options) == 1
    assert mine in capsys.readouterr().err
    assert Path(mine).read_text() == '{"a week of measurements": true}'


@pytest.mark.heavy
def test_a_named_report_is_replaced_with_its_summary(bag):
    summaries = set()
    for seed in (1, 2):
        assert run("evaluate", bag, *MODEL, "--seed", seed, "--out", "r.html") == 0
        summaries.add(Path("r.json").read_text())
    assert len(summaries) == 2


@pytest.mark.heavy
def test_a_reviews_further_pages_replace_only_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 1)
    (tmp_path / "r-2.html").write_text("mine")
    for _ in range(2):
        assert run("review", RECORDING, "--out", tmp_path / "r.html") == 0
        assert {path.name for path in tmp_path.iterdir()} == {"r.html", "r-2.html", "r-3.html"}
    assert (tmp_path / "r-2.html").read_text() == "mine"
    assert 'href="r-3.html' in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("command", ["evaluate", "replay", "review", "export"])
def test_a_full_disk_is_named_before_the_work(command, bag, monkeypatch, capsys):
    usage = shutil.disk_usage(bag)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.delattr(Batch, "run")
    out = {"replay": "out.npz", "export": "out"}.get(command, "out.html")
    source = [bag, *MODEL] if command in ("evaluate", "replay") else [RECORDING]
    assert run(command, *source, "--out", out) == 1
    assert f"{out} (its disk is full" in capsys.readouterr().err


@pytest.mark.heavy
def test_results_are_kept_elsewhere_if_the_disk_fills_meanwhile(bag, monkeypatch, capsys):
    def write_bytes(path, content, usual=Path.write_bytes):
        if path.suffix == ".part":
            raise OSError(errno.ENOSPC, "No space left on device")
        return usual(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    monkeypatch.setattr("tempfile.tempdir", str(bag))
    assert run("evaluate", bag, *MODEL) == 1
    said = capsys.readouterr()
    (folder,) = re.findall(r"the disk of report.json is full.* kept in (.*)", said.err)
    assert {path.name for path in Path(folder).iterdir()} == {"report.json", "report.html"}
    assert "the error of holding still" in said.out


def test_an_export_is_drafted_within_a_folder_that_may_be_a_mount_point(tmp_path):
    (tmp_path / "lost+found").mkdir()
    (tmp_path / ".dreamzero-export-of-a-power-cut").mkdir()
    with drafting(tmp_path) as draft:
        assert draft.parent == tmp_path
        (draft / "meta").mkdir()
    assert {path.name for path in tmp_path.iterdir()} == {"lost+found", "meta"}


def test_two_exports_side_by_side_leave_each_others_drafts_alone(tmp_path):
    with drafting(tmp_path / "one") as draft:
        (draft / "meta").mkdir()
        with drafting(tmp_path / "two"):
            pass
    assert (tmp_path / "one/meta").exists()


@pytest.mark.heavy
def test_a_killed_export_leaves_no_litter(tmp_path):
    code = (
        "import pathlib, sys, dreamzero_ros.data.export.folder as export\n"
        "with export.drafting(pathlib.Path(sys.argv[1])) as draft:\n"
        "    (draft / 'data').touch(); input()"
    )
    command = [sys.executable, "-c", code, tmp_path / "set"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        eventually(lambda: any(tmp_path.glob(".*/data")))
        process.kill()
    eventually(lambda: not any(tmp_path.iterdir()))
