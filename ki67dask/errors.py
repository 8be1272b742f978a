"""Errors that are the user's to put right. Each message names the cause and the remedy."""

import errno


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


class ClusterError(Ki67Error):
    """The cluster was lost. No slide is to blame, so the run stops."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
