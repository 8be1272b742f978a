"""The `ki67dask` process: what makes it quick to start and to end."""

import gc
import sys

from ki67dask.cluster.head_start import head_start

_READING = ("ki67dask.slides.conversion", "ki67dask.slides.readers.tiff")
_SCORING = (
    *_READING,
    "ki67dask.workflows.score",
    "ki67dask.inference.predictor",
    "ki67dask.nuclei.counting_network",
    "dask_ml.wrappers",
)
WORKERS_NEED = {"score": _SCORING, "demo": _SCORING, "evaluate": _SCORING, "convert": _READING}
_NO_LOCAL_WORKERS = {"--help", "--dry-run", "--scheduler", "--cluster"}


def needed_by_workers(words: list[str]) -> tuple[str, ...]:
    """Known before the command is parsed, so that `head_start` loses no time."""
    if not words or _NO_LOCAL_WORKERS & {word.partition("=")[0] for word in words}:
        return ()
    return WORKERS_NEED.get(words[0], ())


def run() -> None:
    # A killed worker leaves a semaphore, and Python's resource tracker would warn of it.
    sys.warnoptions.append("ignore:resource_tracker")
    gc.set_threshold(50_000)  # Importing makes many objects and no garbage.
    try:
        with head_start(needed_by_workers(sys.argv[1:])):
            from ki67dask.cli.main import main

            main()
    finally:
        gc.freeze()  # Skip the slow garbage collection of the libraries' objects at exit.
