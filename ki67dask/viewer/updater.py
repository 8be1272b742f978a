"""Keeps the reports and tables in step with the edits, in the background."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

from ki67dask.errors import Ki67Error
from ki67dask.slides.opener import Slide
from ki67dask.storage.locations import Location
from ki67dask.workflows.update import Row, update_slides

_QUIET_S = 0.7  # after the last of a run of clicks
_RETRY_S = 3.0


class Updater:
    def __init__(self, out: Location, find: Callable[[Row], Slide]) -> None:
        self._out, self._find = out, find
        self._changed = threading.Condition()
        self._waiting: dict[str, None] = {}  # slides' names, in order
        self._taken: list[str] = []  # by the update that is running
        self._faults: dict[str, str] = {}  # by slide; "" for the folder's
        self._closing = False
        self._thread: threading.Thread | None = None

    def add(self, name: str) -> None:
        with self._changed:
            self._waiting[name] = None
            self._changed.notify()
            if not self._thread:
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()

    def describe(self) -> dict[str, Any]:
        with self._changed:
            waiting = len(self._waiting) + bool(self._taken)
            return {"waiting": waiting, "update_fault": self._fault()}

    def close(self) -> None:
        """Finish what is waiting."""
        with self._changed:
            self._closing, thread = True, self._thread
            self._changed.notify()
        if thread:
            thread.join()
        if fault := self._fault():
            raise Ki67Error(f"{fault} Run `ki67dask view` or `score` on the folder again.")

    def _fault(self) -> str:
        for name, fault in self._faults.items():
            tables = f"the row of {name} does" if name else "the tables do"
            return f"The edits are saved, but {tables} not show them yet. {fault}"
        return ""

    def _run(self) -> None:
        while True:
            with self._changed:
                pause = _RETRY_S if "" in self._faults else _QUIET_S
                while not self._closing and self._changed.wait(pause):
                    pass
                last = self._closing
            try:
                faults = update_slides(self._out, self._take(), self._find)
            except (Ki67Error, OSError) as error:  # Another run has the folder, or Excel a table.
                faults = {"": str(error)}
            with self._changed:
                if "" in faults:
                    self._waiting |= dict.fromkeys(self._taken)
                settled, self._taken = {"", *self._taken}, []
                self._faults = {k: v for k, v in self._faults.items() if k not in settled} | faults
                if last or not self._waiting:
                    self._thread = None
                    return

    def _take(self) -> Iterator[str]:
        """Each once, so that a slide that is still being edited does not hold up the tables."""
        with self._changed:
            self._taken = list(self._waiting)
        for name in self._taken:
            with self._changed:
                del self._waiting[name]
            yield name
