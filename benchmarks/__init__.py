"""Benchmarks of the whole system. Run one with `python -m benchmarks.NAME`."""
