"""Many small reads at once, in this process. On a bucket or a network disk, each is mostly wait."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from itertools import count
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

AT_ONCE = 16


def side_by_side(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """As `list(map(task, items))`, with the same error. After an error or Ctrl-C, none begins."""
    if len(items) < AT_ONCE:
        return list(map(task, items))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    numbers, stop = count(), Event()

    def work() -> None:
        while not stop.is_set() and (number := next(numbers)) < len(items):
            try:
                results[number] = task(items[number])
            except BaseException as error:
                errors[number] = error
                stop.set()

    with ThreadPoolExecutor(AT_ONCE, "ki67dask-read") as threads:
        try:
            working = [threads.submit(copy_context().run, work) for _ in range(AT_ONCE)]
            while wait(working, 0.25).not_done:  # On Windows, Ctrl-C does not end a wait.
                pass
        finally:
            stop.set()
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(items))]
