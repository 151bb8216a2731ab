"""A pytest plugin that hides every library which a workspace, built by the manual, would lack."""

import re
import sys
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_ROOT = Path(__file__).parents[2]
_distribution = metadata.distribution


def _installed_in_a_workspace():
    """Return the distributions from pip and rosdep, with all that those need."""
    lists = (_ROOT / "requirements" / f"{name}.txt" for name in ("workspace", "runtime"))
    wanted = [name for each in lists for name in re.findall(r"(?m)^\w[\w.-]*", each.read_text())]
    keys = (each.text for each in ElementTree.parse(_ROOT / "package.xml").iterfind("*"))
    wanted += [key.removeprefix("python3-") for key in keys if key]
    wanted += [each.name for each in metadata.distributions() if each.name.startswith("ros")]
    wanted += ["dreamzero_ros", "torchao"]
    found = set()
    while wanted:
        name = canonicalize_name(wanted.pop())
        if name not in found and (matches := list(metadata.distributions(name=name))):
            found.add(name)
            needs = map(Requirement, matches[0].requires or [])
            wanted += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return found


_INSTALLED = _installed_in_a_workspace()


def _if_installed(name):
    if canonicalize_name(name) not in _INSTALLED:
        raise metadata.PackageNotFoundError(name)
    return _distribution(name)


for module, owners in metadata.packages_distributions().items():
    if _INSTALLED.isdisjoint(map(canonicalize_name, owners)):
        sys.modules.setdefault(module, None)  # Importing it now fails.
metadata.distribution = _if_installed
