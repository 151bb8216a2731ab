"""The files and names that docs/architecture.md leads a reader to exist."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "dreamzero_ros"
PAGE = (ROOT / "docs" / "architecture.md").read_text("utf-8")


def defined_names():
    """Each class of the package, and each of its methods as `Class.method`."""
    for file in PACKAGE.rglob("*.py"):
        for node in ast.parse(file.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef):
                yield node.name
                yield from (f"{node.name}.{m.name}" for m in node.body if hasattr(m, "name"))


def test_each_path_exists():
    paths = re.findall(r"`((?!dreamzero/)\w+/[\w./]+)`", PAGE)
    assert "motion/arming.py" in paths
    assert [p for p in paths if not ((PACKAGE / p).exists() or (ROOT / p).exists())] == []


def test_each_class_and_method_exists():
    names = set(re.findall(r"`([A-Z]\w+(?:\.\w+)?)`", PAGE))
    messages = {file.stem for file in (ROOT / "msg").iterdir()}
    assert "Supervisor.fault" in names
    assert names - set(defined_names()) - messages == set()
