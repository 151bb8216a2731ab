"""Showing what the package logs, such as its plan for a GPU and the warm-up's progress."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Pass the package's log, from INFO up, to `handler` within this context."""
    log = logging.getLogger("dreamzero_ros")
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
