"""Starting a Python with torch's CUDA build on the null GPU."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RUN = ROOT / "test" / "support" / "null_gpu" / "run"
PYTHON = Path(os.environ.get("GPU_PYTHON") or ROOT / ".venv-gpu" / "bin" / "python")
CARDS = {
    "h100": ("h100",),
    "a100": ("a100",),
    "pro6000": ("pro6000",),
    "rtx5090": ("rtx5090",),
    "rtx4090": ("--free", "22", "rtx4090"),  # As beside a desktop.
    "thor": ("thor",),
    "orin": ("orin",),
}


def command(card: Sequence[str], *arguments: object) -> list[str]:
    """`card` holds the options of `run`, and `arguments` are Python's."""
    return [str(RUN), *card, str(PYTHON), *map(str, arguments)]


def report(card: Sequence[str], *arguments: object, **environment: str) -> Any:
    """Runs a program whose last line is JSON. Its log is kept for when it fails."""
    run = subprocess.run(
        command(card, *arguments),
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        text=True,
    )
    if run.returncode:
        raise RuntimeError(f"{arguments} failed on {card}:\n{run.stderr[-4000:]}")
    return json.loads(run.stdout.splitlines()[-1])


def episode(card: Sequence[str], *options: object, **environment: str) -> dict[str, Any]:
    return report(card, "-m", "benchmarks.null_gpu.episode", *options, **environment)
