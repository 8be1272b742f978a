"""From the windows' counts to the two regions and their marker."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.regions.expression import Comparison, compare, inner_windows, region_stains, shading
from ki67dask.regions.segmentation import Mask
from ki67dask.regions.split import tumour_threshold
from ki67dask.regions.windows import Grid, Layer, nuclear_density


@dataclass(frozen=True)
class Regions:
    """(rows, columns) arrays. With no two regions, no window is tumour or normal."""

    grid: Grid
    inside: Mask  # the user's region of interest
    density: NDArray[np.float64]  # NaN on glass, and outside
    whole: Mask  # nearly filled with tissue
    tumour: Mask
    normal: Mask
    marker: NDArray[np.float64]
    brown: NDArray[np.float64]  # the brown mask's share of what is stained and is not nuclei
    compared: Mask
    comparison: Comparison | None


def find_regions(counts: NDArray[np.int64], grid: Grid, inside: Mask) -> Regions:
    density = np.where(inside, nuclear_density(counts), np.nan).round(4)
    tissue = np.isfinite(density)
    cover = counts[Layer.TISSUE] / np.maximum(counts[Layer.ALL], 1)
    whole = tissue & (cover >= 0.8) & (grid.fullness >= 0.5)
    distinct = counts[Layer.DISTINCT] / np.maximum(counts[Layer.TISSUE], 1)
    cut = tumour_threshold(np.where(whole, density, np.nan), distinct)
    tumour, normal = (density > cut, density <= cut) if cut else np.zeros((2, *grid.shape), bool)
    stains = np.where(tissue, region_stains(counts, [tumour, normal]), np.nan)
    usable = whole & np.isfinite(stains[0])
    inner = inner_windows(tumour, normal, usable), inner_windows(normal, tumour, usable)
    marker = stains[0] - shading(stains, *inner)
    brown = counts[Layer.BROWN] / np.maximum(counts[Layer.STAINED] - counts[Layer.NUCLEI], 1)
    return Regions(
        *(grid, inside, density, whole, tumour, normal, marker, brown),
        compared=inner[0] | inner[1],
        comparison=compare(marker, *inner),
    )


def outline(windows: Mask, grid: Grid) -> shapely.Geometry:
    """The area of `windows`, in the source's pixels."""
    x, y = grid.edges
    rows, columns = np.nonzero(np.diff(windows, axis=1, prepend=False, append=False))
    runs = shapely.box(x[columns[::2]], y[rows[::2]], x[columns[1::2]], y[rows[::2] + 1])
    return shapely.simplify(shapely.union_all(runs), 0).normalize()
