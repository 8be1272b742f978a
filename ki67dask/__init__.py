"""Ki67 proliferation index from whole-slide images, on Dask.

>>> import ki67dask
>>> ki67dask.score("slide.svs", "results")  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ki67dask.errors import Ki67Error as Ki67Error
from ki67dask.errors import PixelSizeError as PixelSizeError
from ki67dask.errors import SlideError as SlideError
from ki67dask.errors import UsageError as UsageError

if TYPE_CHECKING:
    from ki67dask.geometry import Box as Box
    from ki67dask.he.dataset import open_dataset as open_dataset
    from ki67dask.nuclei.shape import Shape as Shape
    from ki67dask.slides.opener import open_slide as open_slide
    from ki67dask.slides.pyramid import open_pyramid as open_pyramid
    from ki67dask.workflows.agree import agree as agree
    from ki67dask.workflows.cohort import score as score
    from ki67dask.workflows.convert import convert as convert
    from ki67dask.workflows.evaluate import evaluate as evaluate
    from ki67dask.workflows.export import export as export
    from ki67dask.workflows.he.dataset import he_dataset as he_dataset
    from ki67dask.workflows.he.predict import he_predict as he_predict
    from ki67dask.workflows.he.train import he_train as he_train
    from ki67dask.workflows.planning import plan as plan
    from ki67dask.workflows.regions.compare import compare_regions as compare_regions
    from ki67dask.workflows.registration.carry import carry as carry
    from ki67dask.workflows.registration.carry import open_transform as open_transform
    from ki67dask.workflows.registration.register import register as register
    from ki67dask.workflows.registration.warp import warp as warp
    from ki67dask.workflows.remote import Remote as Remote
    from ki67dask.workflows.running import Watcher as Watcher
    from ki67dask.workflows.settings import Settings as Settings
    from ki67dask.workflows.train import train as train
    from ki67dask.workflows.viewer.view import view as view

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

if not TYPE_CHECKING:  # A type checker goes by the imports above.
    __all__ = ["Ki67Error", "PixelSizeError", "SlideError", "UsageError", *_HOMES]

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ki67dask' has no attribute {name!r}")
        return getattr(import_module(f"ki67dask.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
