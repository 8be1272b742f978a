"""What a result was made from: for the methods section, and to know when it can be reused."""

import hashlib
import json
import platform
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from typing import Any

from ki67dask.analysis.settings import Settings
from ki67dask.nuclei.model_file import Model
from ki67dask.report.page import Evidence
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region
from ki67dask.storage.files import encodable
from ki67dask.workflows.store import SlideScore

_LIBRARIES = ("ki67dask", "dask", "dask-ml", "scikit-learn", "torch", "zarr", "tiffslide", "numpy")


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}


def _stated(settings: Settings) -> dict[str, Any]:
    """The model is recorded by its hash, not by where it lay."""
    return {name: value for name, value in vars(settings).items() if name != "model"} | {
        "assign": dict(settings.assign)
    }


def hash_of(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def settings_id(settings: Settings, model: Model) -> str:
    """Slides' figures can be compared and pooled if they have the same one."""
    method = settings.method, settings.dab_cutoff, settings.k, settings.colour_space
    grading = settings.guideline, settings.hotspot_cells, settings.cells
    # The letter keeps a spreadsheet from reading it as a number.
    return "s" + hash_of(method, grading, model.sha256, versions()["ki67dask"])[:7]


def fingerprint(slide: Slide, region: Region | None, settings: Settings, model: Model) -> str:
    """Of all that can change a slide's results."""
    return hash_of(
        slide.fingerprint,
        slide.mpp,
        region and region.sha256,
        _stated(settings) | {"block_px": None, "keep_pyramids": None},
        model.sha256,
        versions()["ki67dask"],
    )


def make_record(
    score: SlideScore, found: Evidence, settings: Settings, model: Model
) -> dict[str, Any]:
    slide, region = found.slide, found.region
    return {
        "fingerprint": fingerprint(slide, region, settings, model),
        "score": asdict(score),
        "slide": {"file": encodable(slide.path.name)} | slide.describe(),
        "analysis_mpp": found.pyramid and found.pyramid.mean_mpp,
        "glass_rgb": found.tissue and found.tissue.white,
        "stains": found.stains and asdict(found.stains),
        "cell_types": found.tally and {name: asdict(n) for name, n in found.tally.by_type.items()},
        "region": region and {"sha256": region.sha256, "classes": region.classes},
        "flags": {flag.name: flag.message for flag in found.flags},
        "clusters": [asdict(cluster) for cluster in found.clusters],
        "settings": _stated(settings),
        "model": asdict(model) | {"file": model.path.name},
        "devices": found.devices,
        "versions": versions(),
    }
