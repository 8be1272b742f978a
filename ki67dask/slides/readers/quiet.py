"""Silencing pydicom, whose warnings quote the values of tags."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# The filters belong to the process: threads that overlapped would restore each other's.
_filters = threading.RLock()


@contextmanager
def quietly() -> Iterator[None]:
    with _filters, warnings.catch_warnings(action="ignore"):
        yield
