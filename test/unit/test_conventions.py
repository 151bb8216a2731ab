"""Rules for the source that neither ruff nor the import contracts can state."""

import ast
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import dreamzero_ros
from dreamzero_ros import Sampling
from dreamzero_ros.engine.local import LocalEngine
from support.reference import PORTABLE, ROOT, Case, with_batching

LAYERS = ["engine", "policy", "runtime", "model", "utils", "schema"]


def nodes_of(folder, kind):
    """Each syntax node of this kind in a folder's Python files, with its file."""
    for file in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, kind):
                yield file.relative_to(ROOT), node


def imported_names(folder):
    for file, node in nodes_of(folder, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from ((str(file), prefix + alias.name) for alias in node.names)


def test_each_class_says_what_it_is_for():
    classes = nodes_of("dreamzero_ros", ast.ClassDef)
    assert [f"{file}: {node.name}" for file, node in classes if not ast.get_docstring(node)] == []


def test_no_module_imports_a_private_name_of_ours():
    """ruff's SLF001 checks attributes, and this checks imports."""
    private = [
        (file, name)
        for file, name in imported_names("dreamzero_ros")
        if name.startswith("dreamzero_ros") and "._" in name and not name.endswith("__")
    ]
    assert private == []


def test_no_imports_form_a_circle():
    """Those inside functions and under TYPE_CHECKING count too."""
    imports = {}
    for file, name in imported_names("dreamzero_ros"):
        module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        imports.setdefault(module, set()).add(name)
    graph = {
        module: {name if name in imports else name.rpartition(".")[0] for name in names} - {module}
        for module, names in imports.items()
    }
    assert "dreamzero_ros.policy.api" in graph["dreamzero_ros"]
    TopologicalSorter(graph).prepare()  # Its CycleError lists the circle.


def test_the_product_imports_no_mocks_and_the_tests_no_benchmarks():
    for folder, forbidden in (("dreamzero_ros", "unittest"), ("test", "benchmarks")):
        assert [pair for pair in imported_names(folder) if pair[1].startswith(forbidden)] == []


def calls_within_the_package(work):
    """For each call of our code during `work`, the caller's file, if it is ours, and its own."""
    package = Path(dreamzero_ros.__file__).parent
    calls = set()

    def ours(frame):
        path = Path(frame.f_code.co_filename)
        return path.relative_to(package) if path.is_relative_to(package) else None

    def note(frame, event, _):
        if event == "call" and (called := ours(frame)):
            caller = frame.f_back
            while caller and not ours(caller):
                caller = caller.f_back
            calls.add((caller and ours(caller), called))

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls


def test_a_frames_way_to_the_transformer_never_climbs(pipeline):
    """docs/architecture.md shows this way, for a chunk that does not restart."""
    case = Case("mask8", PORTABLE)
    engine = LocalEngine(with_batching(pipeline, True), Sampling("mask4"))
    engine.infer(case.observation(0), restart=True)
    calls = calls_within_the_package(lambda: engine.infer(case.observation(1), restart=False))
    files = {called for _, called in calls}
    assert Path("model/block.py") in files
    climbs = [
        (caller, called)
        for caller, called in calls
        if caller and LAYERS.index(called.parts[0]) < LAYERS.index(caller.parts[0])
    ]
    assert climbs == []
