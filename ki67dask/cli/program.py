"""The `ki67dask` process: what makes it quick to start and to end."""

import gc
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from ki67dask.cluster.head_start import head_start
from ki67dask.collector import GC_THRESHOLD
from ki67dask.slides.formats import SLIDE_SUFFIXES

_READING = ("ki67dask.slides.conversion", "ki67dask.slides.readers.tiff")
_COUNTING = (*_READING, "ki67dask.inference.predictor", "ki67dask.nuclei.counting_network")
_SCORING = (*_COUNTING, "ki67dask.workflows.score")
WORKERS_NEED = {
    "score": _SCORING,
    "demo": _SCORING,
    "evaluate": _SCORING,
    "convert": _READING,
    "register": (*_READING, "ki67dask.registration.request"),
    "regions": (*_COUNTING, "ki67dask.workflows.regions"),
    "he dataset": (*_SCORING, "ki67dask.workflows.he_dataset"),
    "he predict": (
        *_READING,
        "ki67dask.workflows.he_predict",
        "ki67dask.inference.predictor",
        "ki67dask.he.calling_network",
    ),
}
# On a small image, these are done in the program's own process before a worker could start.
_QUICK_ALONE, _SMALL_BYTES = ("regions", "he predict"), 4 * 10**6
_NO_LOCAL_WORKERS = {"--help", "--dry-run", "--scheduler", "--cluster"}


def needed_by_workers(words: list[str]) -> tuple[str, ...]:
    """Known before the command is parsed, so that `head_start` loses no time."""
    if not words or _NO_LOCAL_WORKERS & {word.partition("=")[0] for word in words}:
        return ()
    length = 2 if words[0] == "he" else 1
    if (command := " ".join(words[:length])) in _QUICK_ALONE and _is_one_small_image(
        words[length:]
    ):
        return ()
    return WORKERS_NEED.get(command, ())


def _is_one_small_image(words: list[str]) -> bool:
    inputs = list(takewhile(lambda word: not word.startswith("-"), words))
    if len(inputs) != 1 or (path := Path(inputs[0])).suffix.lower() not in SLIDE_SUFFIXES:
        return False
    with suppress(OSError):  # The command will tell what is wrong.
        return path.is_file() and path.stat().st_size < _SMALL_BYTES
    return False


def run() -> None:
    # A killed worker leaves a semaphore, and Python's resource tracker would warn of it.
    sys.warnoptions.append("ignore:resource_tracker")
    gc.set_threshold(GC_THRESHOLD)
    try:
        with head_start(needed_by_workers(sys.argv[1:])):
            from ki67dask.cli.main import main

            main()
    finally:
        gc.freeze()  # Skip the slow garbage collection of the libraries' objects at exit.
