"""Faults to plant in real worker processes. A worker that restarts gets them again."""

import errno
import os
import signal
from pathlib import Path

from distributed import WorkerPlugin


class Faults(WorkerPlugin):
    """Reading a slide named in `FAULTS` has that fault. `once` kills a worker in mid-slide."""

    name = "faults"

    def __init__(self, once: Path):
        self.once = once

    def setup(self, worker):
        from ki67dask.nuclei import detectors
        from ki67dask.slides.opener import Slide

        reading, describe, once = Slide.reading, detectors.measure_peaks, self.once

        def faulty_reading(slide, **options):
            FAULTS.get(slide.path.stem, lambda: None)()
            return reading(slide, **options)

        Slide.reading, detectors.measure_peaks = faulty_reading, fatal_once(describe, once)


def fatal_once(function, once):
    """The first call after the file `once` is made kills its process."""

    def call(*arguments, **options):
        try:
            once.unlink()
        except FileNotFoundError:
            return function(*arguments, **options)
        crash()

    return call


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


FAULTS = {"crash": crash, "full": fill_disk, "bug": lambda: 1 / 0}
