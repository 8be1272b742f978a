"""Ki67 proliferation index from whole-slide images, on Dask.

>>> import ki67dask
>>> ki67dask.score("slide.svs", "results")  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ki67dask.errors import Ki67Error, PixelSizeError, SlideError, UsageError

if TYPE_CHECKING:
    from ki67dask.geometry import Box
    from ki67dask.he.dataset import open_dataset
    from ki67dask.nuclei.shape import Shape
    from ki67dask.slides.opener import open_slide
    from ki67dask.slides.pyramid import open_pyramid
    from ki67dask.workflows.agree import agree
    from ki67dask.workflows.cohort import score
    from ki67dask.workflows.convert import convert
    from ki67dask.workflows.evaluate import evaluate
    from ki67dask.workflows.export import export
    from ki67dask.workflows.he.dataset import he_dataset
    from ki67dask.workflows.he.predict import he_predict
    from ki67dask.workflows.he.train import he_train
    from ki67dask.workflows.planning import plan
    from ki67dask.workflows.regions.compare import compare_regions
    from ki67dask.workflows.registration.carry import carry, open_transform
    from ki67dask.workflows.registration.register import register
    from ki67dask.workflows.registration.warp import warp
    from ki67dask.workflows.remote import Remote
    from ki67dask.workflows.running import Watcher
    from ki67dask.workflows.settings import Settings
    from ki67dask.workflows.train import train
    from ki67dask.workflows.viewer.view import view

__all__ = [
    "Box",
    "Ki67Error",
    "PixelSizeError",
    "Remote",
    "Settings",
    "Shape",
    "SlideError",
    "UsageError",
    "Watcher",
    "agree",
    "carry",
    "compare_regions",
    "convert",
    "evaluate",
    "export",
    "he_dataset",
    "he_predict",
    "he_train",
    "open_dataset",
    "open_pyramid",
    "open_slide",
    "open_transform",
    "plan",
    "register",
    "score",
    "train",
    "view",
    "warp",
]

# Imported on first use, so that `ki67dask --help` does not wait for Dask and PyTorch.
_HOMES = {
    "Box": "geometry",
    "Remote": "workflows.remote",
    "Settings": "workflows.settings",
    "Shape": "nuclei.shape",
    "Watcher": "workflows.running",
    "agree": "workflows.agree",
    "carry": "workflows.registration.carry",
    "compare_regions": "workflows.regions.compare",
    "convert": "workflows.convert",
    "evaluate": "workflows.evaluate",
    "export": "workflows.export",
    "he_dataset": "workflows.he.dataset",
    "he_predict": "workflows.he.predict",
    "he_train": "workflows.he.train",
    "open_dataset": "he.dataset",
    "open_pyramid": "slides.pyramid",
    "open_slide": "slides.opener",
    "open_transform": "workflows.registration.carry",
    "plan": "workflows.planning",
    "register": "workflows.registration.register",
    "score": "workflows.cohort",
    "train": "workflows.train",
    "view": "workflows.viewer.view",
    "warp": "workflows.registration.warp",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ki67dask' has no attribute {name!r}")
    return getattr(import_module(f"ki67dask.{_HOMES[name]}"), name)
