"""Benchmarks of the whole system. Run one with `python -m benchmarks.NAME`."""

import sys
from pathlib import Path

# They measure on the simulated robots of test/support. That cannot be imported as `test.support`,
# which is the name of a package in the standard library.
sys.path.append(str(Path(__file__).parents[1] / "test"))
