"""The stains of each core of a microarray. They need no map, so a new map needs no new pixels."""

import numpy as np

from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.core_zones import CoreStains
from ki67dask.slides.pieces import TissuePiece
from ki67dask.slides.raster import Raster
from ki67dask.slides.survey import Survey
from ki67dask.slides.tissue import Tissue
from ki67dask.stains.estimate import estimate_stains, sample_contrasts
from ki67dask.tma.discs import outlines_in_um
from ki67dask.tma.grid import FEWEST_CORES
from ki67dask.tma.recognition import recognise_cores

_REACH = 1.4  # radii


def find_core_stains(
    survey: Survey, tissue: Tissue, pieces: list[TissuePiece], raster: Raster
) -> tuple[CoreStains, ...]:
    """Empty unless the tissue is mostly cores."""
    mpp, grid, cores = np.array(raster.mpp), tissue.grid, []
    outlines = outlines_in_um(pieces, mpp / raster.scale)
    if not (discs := recognise_cores(outlines, fewest=FEWEST_CORES)):
        return ()
    for centre, radius in zip(
        discs.centres / mpp, 1.1 * discs.radii / raster.mean_mpp, strict=True
    ):
        x, y = (
            (cells + 0.5) * CELL_PX - centre[a] for a, cells in enumerate((grid.columns, grid.rows))
        )
        at = np.ix_(np.abs(y) < radius, np.abs(x) < radius)
        own = np.zeros_like(tissue.mask)
        own[at] = tissue.mask[at] & (np.hypot(y[at[0]], x[at[1]]) < radius)
        stains = estimate_stains(sample_contrasts(survey, own, tissue.white), mpp=raster.mean_mpp)
        cores.append(CoreStains((centre[0], centre[1]), _REACH * radius, stains))
    return tuple(cores)
