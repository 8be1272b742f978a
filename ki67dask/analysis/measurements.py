"""All that a score needs of a slide's pixels, and its files. Nothing in them is pickled."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import BaseModel

from ki67dask.analysis.file_names import CLASSES, MEASUREMENTS
from ki67dask.geometry import Box
from ki67dask.optics import Rgb, Stains
from ki67dask.slides.cells import CellGrid
from ki67dask.slides.pieces import TissuePiece
from ki67dask.slides.points import PointIndex
from ki67dask.slides.pyramid import Pyramid, open_pyramid
from ki67dask.slides.raster import Raster
from ki67dask.slides.section import Artefacts
from ki67dask.slides.tissue import Tissue
from ki67dask.slides.working import Overview
from ki67dask.stains.palette import Cluster
from ki67dask.stains.patches import PatchGrid
from ki67dask.storage.files import make_folder, staged
from ki67dask.storage.locations import Location

_MAPS, _NUCLEI = "maps.npz", "nuclei.npz"


class Facts(BaseModel):
    """The measurements that are not arrays."""

    model_config = {"frozen": True}

    format_version: Literal[1] = 1
    glass: Rgb
    stains: Stains
    refusal: tuple[str, str] | None = None  # the code and message of an `Unscorable`
    typed: bool = False  # The nuclei were found by a network that tells their types.
    devices: list[str] = []
    clusters: tuple[Cluster, ...] = ()
    elbow: dict[str, list[float]] = {}


class _Header(BaseModel):
    facts: Facts
    bounds: Box
    mpp: tuple[float, float]
    scale: tuple[float, float]
    overview_level: int
    pieces: list[tuple[int, str, float]]  # with each outline as hexadecimal WKB
    patch_px: list[int]
    has_nuclei: bool


@dataclass(frozen=True, eq=False)
class Measurements:
    """They do not depend on the region, cut-off, cells, hot-spot size or guideline."""

    facts: Facts
    artefacts: Artefacts
    overview: Overview
    pieces: list[TissuePiece]
    nuclei: NDArray[np.void] | None = None  # `MEASURED` records
    patches: dict[int, PatchGrid] = field(default_factory=dict)  # of all the tissue, by side
    classes: Pyramid | None = None

    @property
    def raster(self) -> Raster:
        return self.artefacts.raster

    @cached_property
    def index(self) -> PointIndex:
        assert self.nuclei is not None
        return PointIndex(self.nuclei["x"], self.nuclei["y"])


def save_measurements(measured: Measurements, folder: Location) -> None:
    """Into a slide's folder, which has the class map already."""
    raster, found = measured.raster, measured.artefacts
    header = _Header(
        facts=measured.facts,
        bounds=raster.bounds,
        mpp=raster.mpp or (0, 0),
        scale=raster.scale,
        overview_level=measured.overview.level,
        pieces=[(one.number, one.outline.wkb_hex, one.area_mm2) for one in measured.pieces],
        patch_px=list(measured.patches),
        has_nuclei=measured.nuclei is not None,
    )
    maps: dict[str, Any] = {
        "header": np.frombuffer(header.model_dump_json().encode(), np.uint8),
        "overview": cv2.imencode(".jpg", cv2.cvtColor(measured.overview.rgb, cv2.COLOR_RGB2BGR))[1],
        "rows": found.clean.grid.rows,
        "columns": found.clean.grid.columns,
        "clean": found.clean.mask,
        **{name: getattr(found, name) for name in ("kinds", "soft", "pattern", "stray_um2")},
        **{f"patches_{side}": grid.counts for side, grid in measured.patches.items()},
    }
    make_folder(folder / MEASUREMENTS)
    _save_arrays(folder / MEASUREMENTS / _MAPS, maps, ZIP_DEFLATED)
    if measured.nuclei is not None:
        _save_arrays(folder / MEASUREMENTS / _NUCLEI, {"nuclei": measured.nuclei}, ZIP_STORED)


def _save_arrays(target: Location, arrays: dict[str, Any], compression: int) -> None:
    """As `np.savez_compressed`, which has no quick level."""
    with staged(target) as path, ZipFile(path, "w", compression, compresslevel=1) as archive:
        for name, array in arrays.items():
            if array is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array)


def load_measurements(folder: Location) -> Measurements:
    """It raises if they are damaged, or of another version."""

    def arrays(name: str) -> dict[str, NDArray[Any]]:
        return dict(np.load(io.BytesIO((folder / MEASUREMENTS / name).read_bytes())))

    maps = arrays(_MAPS)
    header = _Header.model_validate_json(maps["header"].tobytes())
    bounds, facts = header.bounds, header.facts
    clean = Tissue(maps["clean"], CellGrid(bounds, maps["rows"], maps["columns"]), facts.glass)
    others = maps["kinds"], maps["soft"], maps.get("pattern"), maps.get("stray_um2")
    overview = np.asarray(cv2.imdecode(maps["overview"], cv2.IMREAD_COLOR_RGB), np.uint8)
    return Measurements(
        facts,
        Artefacts(Raster(bounds, header.mpp, header.scale), clean, *others),
        Overview(overview, header.overview_level),
        [TissuePiece(number, shapely.from_wkb(wkb), mm2) for number, wkb, mm2 in header.pieces],
        arrays(_NUCLEI)["nuclei"] if header.has_nuclei else None,
        {side: PatchGrid(side, bounds, maps[f"patches_{side}"]) for side in header.patch_px},
        open_pyramid(folder / CLASSES) if header.patch_px else None,
    )
