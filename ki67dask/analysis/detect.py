"""A section's nuclei: found block by block, then typed and checked with the whole slide in view."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, chain, groupby, pairwise
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ki67dask.analysis.prepare import shows_nuclei
from ki67dask.analysis.settings import Settings
from ki67dask.cell_types import Reason
from ki67dask.cluster.graphs import compressed, delay
from ki67dask.cluster.tasks import compute, report_step
from ki67dask.errors import Unscorable, UsageError
from ki67dask.geometry import Box
from ki67dask.inference.routing import DeviceChoice, choose_route
from ki67dask.nuclei.detectors import (
    DetectorFunction,
    FunctionDetector,
    NetworkDetector,
    TileDetector,
    UserModel,
)
from ki67dask.nuclei.lazy import (
    COARSEST_MPP,
    BlockPoints,
    SlidePoints,
    assign_types,
    find_in_blocks,
    join_blocks,
)
from ki67dask.nuclei.levels import Levels, Restaining, judge_levels
from ki67dask.nuclei.model_file import Model, open_model
from ki67dask.optics import Rgb
from ki67dask.quality.artefacts import with_deposits
from ki67dask.quality.nuclear import positive_area_um2
from ki67dask.scoring.nuclei_table import MEASURED, to_table
from ki67dask.slides.raster import Raster
from ki67dask.slides.resampling import ANALYSIS_MPP
from ki67dask.slides.section import Artefacts, Section
from ki67dask.stains.colours import Histogram, colour_of
from ki67dask.stains.lazy import colours_of
from ki67dask.storage.locations import AnyPath

if TYPE_CHECKING:
    import dask.dataframe
    from dask.delayed import Delayed

    from ki67dask.inference.device import Precision

AnyModel = Model | UserModel
_BLOCKS_A_PARTITION = 32


@dataclass(frozen=True, eq=False)
class Detection:
    nuclei: NDArray[np.void]  # `MEASURED` records
    artefacts: Artefacts  # with what the network saw
    devices: list[str]


def detect_nuclei(
    section: Section,
    *,
    model: AnyPath | None = None,
    detector: DetectorFunction | None = None,
    device: DeviceChoice = "auto",
    precision: Precision = "auto",
) -> dask.dataframe.DataFrame:
    """Every nucleus of a section, of any type, outside its pen, pigment and blur.

    A nucleus's type is judged against the whole slide, so any row needs all of the tissue's tiles.
    Use `persist` before you ask the table several questions.

    Parameters
    ----------
    model : A model file from `train`; the bundled one by default.
    detector : Your own function, in place of a model. It is given (n, 576, 576, 3) 8-bit RGB tiles
        at 0.5 µm a pixel, and returns for each an (m, 2) array of x and y in the tile's pixels. A
        third column says which are positive (1) and negative (0); with none, their DAB does. A
        DataFrame with `x`, `y` and perhaps `label` and `confidence` will also do. Tiles overlap,
        and a nucleus that two of them see is kept once. All count as tumour.
        Threads may call it together; on a GPU worker, they take turns.
    device, precision : As in `Settings`.

    Returns
    -------
    A lazy table with the columns of nuclei.parquet. `x` and `y` are in the slide's own pixels.

    Examples
    --------
    >>> nuclei = ki67dask.detect_nuclei(ki67dask.prepare("slide.svs"))
    >>> tumour = nuclei[nuclei.cell_type == "tumour"]
    >>> 0.2 < float((tumour.label == "positive").mean().compute()) < 0.4
    True
    """
    import dask.dataframe

    settings = Settings(model=model, device=device, precision=precision)
    blocks, _ = _block_tasks(section, choose_model(settings, detector), settings)
    [zones] = delay(_join_zones, [(blocks, section.artefacts.raster)])
    [whole] = delay(_type_nuclei, [(zones, compressed(section.artefacts), *_facts(section))])
    count = -(-len(blocks) // _BLOCKS_A_PARTITION)
    parts = delay(_partition, [(whole, number, count) for number in range(count)])
    meta = to_table(np.zeros(0, MEASURED)).to_pandas()
    frame: dask.dataframe.DataFrame = dask.dataframe.from_delayed(parts, meta, prefix="nuclei")
    return frame


def compute_nuclei(
    section: Section,
    model: AnyModel,
    settings: Settings,
    meanwhile: Callable[[], object] | None = None,
) -> Detection:
    """The tasks of `detect_nuclei`, computed now, with the nuclei in artefacts too."""
    blocks, resource = _block_tasks(section, model, settings)
    found = compute("Finding nuclei", blocks, resource=resource, meanwhile=meanwhile)
    zones = _join_zones(found, section.pixels)
    del found  # A large slide's take hundreds of megabytes.
    report_step("Typing nuclei")
    return _type_nuclei(zones, section.artefacts, *_facts(section))


def choose_model(settings: Settings, detector: DetectorFunction | None = None) -> AnyModel:
    if detector is None:
        return open_model(settings.model)
    if settings.model or settings.method == "pixels":
        raise UsageError("A detector takes the place of a model, and needs a method with nuclei.")
    return UserModel.of(detector)


def plain_input(histogram: Histogram, glass: Rgb) -> Levels:
    """How a plain network is given a slide whose tissue has these colours."""
    bins = np.flatnonzero(histogram)
    return judge_levels(colour_of(bins), histogram[bins], glass)


def _block_tasks(
    section: Section, model: AnyModel, settings: Settings
) -> tuple[list[Delayed], str]:
    """With the resource that they need, if any."""
    slide, stains = section.slide, section.stains
    if not shows_nuclei(slide):
        raise Unscorable(
            "too_coarse",
            f"Pixels of {slide.tabled_mpp:.3g} µm are too coarse to count nuclei (the limit is "
            f"{COARSEST_MPP} µm); give a finer scan.",
        )
    route = choose_route(settings.device, pytorch=isinstance(model, Model))
    detector: TileDetector
    if isinstance(model, UserModel):
        detector = FunctionDetector(model.function, stains, ANALYSIS_MPP)
    else:
        how = Restaining(stains) if model.typed else plain_input(colours_of(section), section.glass)
        detector = NetworkDetector(model, stains, how, settings.precision, route.gpu)
    return find_in_blocks(section, detector, route.resource), route.resource


def _facts(section: Section) -> tuple[Box, tuple[float, float], bool]:
    # Only Ki67 sections have their colours counted, and their artefacts left out.
    return section.slide.bounds, section.slide.require_mpp(), section.colours is not None


def _join_zones(blocks: list[list[BlockPoints]], raster: Raster) -> list[SlidePoints]:
    by_zone = sorted(chain.from_iterable(blocks), key=attrgetter("zone"))
    return [join_blocks(list(own), raster) for _, own in groupby(by_zone, attrgetter("zone"))]


def _type_nuclei(
    zones: list[SlidePoints],
    artefacts: Artefacts,
    bounds: Box,
    mpp: tuple[float, float],
    leave_out_pigment: bool,
) -> Detection:
    found = zones[0] if len(zones) == 1 else SlidePoints.of(zones)

    def off_tissue(points: NDArray[np.void]) -> NDArray[np.bool_]:
        at = artefacts.cells_at(points)
        return np.asarray(~artefacts.clean.mask[at] & (artefacts.kinds[at] == 0))

    alone = off_tissue(found.nuclei)
    if leave_out_pigment:
        deposits = found.deposits[~off_tissue(found.deposits)]
        artefacts = with_deposits(artefacts, deposits, positive_area_um2(found.nuclei))
    nuclei = np.zeros(len(found.nuclei), MEASURED)
    nuclei["reason"] = artefacts.kinds[artefacts.cells_at(found.nuclei)]
    nuclei["reason"][alone] = Reason.OFF_TISSUE
    for start, end in pairwise(accumulate((len(zone.nuclei) for zone in zones), initial=0)):
        assign_types(found.nuclei[start:end], nuclei["reason"][start:end] == 0, bounds, mpp)
    for name in {*(MEASURED.names or ())} - {"reason"}:
        nuclei[name] = found.nuclei[name]
    return Detection(nuclei, artefacts, found.devices)


def _partition(found: Detection, number: int, count: int) -> pd.DataFrame:
    rows = np.array_split(np.flatnonzero(found.nuclei["reason"] == 0), count)
    start = sum(map(len, rows[:number]))
    table: pd.DataFrame = to_table(found.nuclei[rows[number]]).to_pandas()
    return table.set_axis(pd.RangeIndex(start, start + len(table)))
