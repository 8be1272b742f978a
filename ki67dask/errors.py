"""Errors that are the user's to put right. Each message names the cause and the remedy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_failures: ContextVar[list[str]] = ContextVar("failures")


class Ki67Error(Exception):
    """Base of every error that ki67dask raises on purpose."""


class UsageError(Ki67Error):
    """A setting, manifest, region, model or output folder is wrong, and nothing has started."""


class SlideError(Ki67Error):
    """One slide cannot be read. Other slides of the run go on."""


class PixelSizeError(SlideError):
    """A slide's pixel size is missing or false."""


class WorkerCrashError(SlideError):
    """Worker after worker died with a task of this slide, though another's may have killed it."""

    def __str__(self) -> str:
        return (
            "Workers crashed or ran out of memory on this slide, again and again; check the file, "
            "or give each worker more memory, as with fewer --workers."
        )


class Unscorable(Ki67Error):
    """A slide was read, but any figure from it would be wrong. It gets the status `no_score`.

    Attributes
    ----------
    code : The cause in a word, such as "glass", "h_and_e" or "over_exposed".
    message : The cause and the remedy, for people.
    section : What was found of the slide before that, if anything, to draw it from.
    """

    def __init__(self, code: str, message: str, section: Any = None) -> None:
        super().__init__(code, message)
        self.code, self.message, self.section = code, message, section

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        return Unscorable, (self.code, self.message)


class ClusterError(Ki67Error):
    """The cluster was lost. No slide is to blame, so the run stops."""

    def __str__(self) -> str:
        return (
            "The connection to the Dask scheduler was lost; run the same command again, which "
            "keeps what is finished."
        )


class StorageError(Ki67Error):
    """An object store refused or did not answer.

    It is no OSError, so that nothing takes it for a file that is absent.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        _failures.get([]).append(message)


@contextmanager
def no_hidden_failure() -> Iterator[None]:
    """Raise a `StorageError` that a parser caught, to go on as if the file lacked that part."""
    messages: list[str] = []
    token = _failures.set(messages)
    try:
        yield
    finally:
        _failures.reset(token)
        if messages:
            raise StorageError(messages[0]) from None


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
