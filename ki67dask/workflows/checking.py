"""The quality checks of one slide, in order: what to leave out, and what to flag."""

from dataclasses import replace
from functools import partial

import numpy as np
import shapely

from ki67dask.cluster.pool import Pool
from ki67dask.geometry import Box
from ki67dask.quality.areas import FIELD_PX, Mask
from ki67dask.quality.artefacts import Artefacts, find_artefacts
from ki67dask.quality.census import NUCLEUS_UM2, CountGrid
from ki67dask.quality.controls import FEWEST_CELLS, FEWEST_POSITIVES, Control, find_control
from ki67dask.quality.flags import (
    artefact_flags,
    control_flag,
    disagree,
    disagreement_flag,
    seen_dab_flags,
    size_flags,
    stray_dab_flags,
)
from ki67dask.quality.graph import take_readings
from ki67dask.quality.nuclear import NuclearSummary
from ki67dask.quality.pen import tissue_under
from ki67dask.report.page import Evidence
from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.slides.pieces import tissue_pieces
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.region import Region
from ki67dask.slides.survey import Survey
from ki67dask.stains.colours import Histogram, count_colours
from ki67dask.stains.patches import PatchGrid


def inspect(
    found: Evidence, survey: Survey, pen: Mask, pool: Pool, *, block_px: int, pattern: bool
) -> tuple[Artefacts, Histogram]:
    """Find the artefacts, and count the colours outside `pen`. There must be some."""
    assert found.pyramid
    assert found.tissue
    pyramid, tissue = found.pyramid, found.tissue
    unmarked = replace(tissue, mask=tissue.mask & ~pen)
    readings, histogram = take_readings(
        pyramid, unmarked, pool, block_px=block_px, count=count_colours, pattern=pattern
    )
    found.tissue = tissue_under(pen, tissue)
    return find_artefacts(pyramid, survey, tissue, pen, readings), histogram


def empty_census(pyramid: Pyramid) -> CountGrid:
    counts = np.zeros((2, *pyramid.bounds.coarser(FIELD_PX).shape), np.float32)
    return CountGrid(counts, (FIELD_PX * pyramid.scale[0], FIELD_PX * pyramid.scale[1]))


def census_of_pixels(grid: PatchGrid, pyramid: Pyramid) -> CountGrid:
    square = grid.patch_px * pyramid.scale[0], grid.patch_px * pyramid.scale[1]
    return CountGrid(grid.counts[1:3] * pyramid.mean_mpp**2 / NUCLEUS_UM2, square)


def look_for_control(found: Evidence, census: CountGrid, pool: Pool) -> None:
    """Fill in the pieces and the control of `found`, and the flag that goes with it."""
    assert found.pyramid
    assert found.tissue
    task = partial(tissue_pieces, pyramid=found.pyramid)
    (found.pieces,) = pool.run("Finding pieces", task, [found.tissue])
    mpp, region = float(np.sqrt(np.prod(found.slide.require_mpp()))), found.region
    found.control = control = find_control(found.pieces, census, mpp=mpp)
    if not control:
        return
    place = control.area.intersection(region.area) if region else control.area
    cells = 0.0
    if place.area:  # A narrow one may hold the middle of no square.
        cells = max(census.inside(place).sum(), control.cells * place.area / control.area.area)
    if region and region.classes:
        # The user has said what counts, and needs telling only of a mixture.
        if cells >= FEWEST_POSITIVES and census.inside(region.area).sum() - cells >= FEWEST_CELLS:
            found.flags.append(control_flag(control, place, in_roi=True))
    elif cells >= FEWEST_NUCLEI:
        found.flags.append(control_flag(control, place, in_roi=False))


def unsettled_control(found: Evidence) -> Control | None:
    """The suspected control, unless the user's region says which areas count."""
    return None if found.region and found.region.classes else found.control


def counted_region(found: Evidence) -> Region | None:
    """The user's region or the whole slide, less a control that is left out."""
    control, bounds = unsettled_control(found), found.slide.bounds
    if not (control and control.left_out):
        return found.region
    region = found.region or Region(shapely.box(0, 0, bounds.width, bounds.height), "", ())
    return replace(region, area=region.area.difference(control.area))


def everywhere(found: Evidence) -> shapely.Geometry:
    """The place of a flag that is about all that was counted."""
    tissue = shapely.union_all([piece.outline for piece in found.pieces])
    region, bounds = counted_region(found), found.slide.bounds
    place = tissue.intersection(region.area) if region else tissue
    return place if place.area else shapely.box(0, 0, bounds.width, bounds.height)


def raise_flags(
    found: Evidence, artefacts: Artefacts, nuclei: CountGrid | None, summary: NuclearSummary | None
) -> None:
    """Fill in the other flags of `found`, once both methods have run.

    There is a `summary` if a typed network counted the `nuclei`.
    """
    cells, region = Box.of_shape(artefacts.kinds.shape), counted_region(found)
    inside = np.ones(cells.shape, bool)
    if region:
        inside = region.in_pixels_of(artefacts.cell_px).pixels(cells)
    found.left_out_mm2 = np.count_nonzero(artefacts.kinds * inside) * artefacts.cell_mm2
    ratio = found.pixel_percent
    flags = artefact_flags(artefacts, inside)
    if summary and not any(flag.refuses for flag in flags):
        flags += size_flags(summary.diameter_um, found.slide.tabled_mpp or 0, everywhere(found))
    if not any(flag.refuses for flag in flags):
        flags += (
            seen_dab_flags(artefacts, inside, summary.positive_um2)
            if summary
            else stray_dab_flags(artefacts, inside, nuclei, ratio)
        )
    found.flags = flags + found.flags
    if nuclei and found.tally and ratio is not None and not found.refusal:
        count = found.tally.all_cells  # The pixel ratio takes in every cell too.
        if count.total >= FEWEST_NUCLEI and disagree(*count.interval, ratio):
            pixels = census_of_pixels(found.patches[0], artefacts.pyramid)
            found.flags.append(disagreement_flag(nuclei, pixels, count.percent or 0, ratio))
