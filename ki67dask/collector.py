"""Spare Python's garbage collector the 400,000 objects that our libraries make as they load.

Collecting them at exit takes a second. Only our own processes skip that: in a user's, `gc.freeze`
would leave the user's open files unflushed.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

GC_THRESHOLD = 50_000  # Importing makes many objects and no garbage.


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """For work that is mostly importing."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], GC_THRESHOLD), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
