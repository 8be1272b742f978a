"""Many small reads at once. On a bucket or a network disk, each is mostly waiting."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

THREADS = 16


def map_in_threads(
    function: Callable[[T], U], items: Sequence[T], *, fewest: int = THREADS
) -> list[U]:
    """As `list(map(function, items))`. After an error or Ctrl-C, no more calls begin.

    Under `fewest` items are done in turn.
    """
    if len(items) < fewest:
        return list(map(function, items))
    context = copy_context()
    with ThreadPoolExecutor(THREADS, "ki67dask-read") as threads:
        return list(threads.map(lambda item: context.copy().run(function, item), items))
