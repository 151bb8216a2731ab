"""Keeping Python's garbage collector from pausing a process that has deadlines."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Within this context, garbage collections skip all objects that existed before it.

    With torch and transformers imported, a full one stops every thread for half a second, which
    is as long as the motion node waits for the policy node.
    """
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
