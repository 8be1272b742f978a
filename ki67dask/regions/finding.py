"""From the windows' counts to the two regions and their marker."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from ki67dask.regions.expression import (
    MarkerDifference,
    compare_marker,
    inner_windows,
    region_stains,
    shading,
)
from ki67dask.regions.segmentation import Mask, dilated
from ki67dask.regions.split import find_tumour
from ki67dask.regions.typed import TypedWindows
from ki67dask.regions.windows import Grid, Layer, blank_windows, nuclear_density, thin_brown
from ki67dask.slides.outlines import mask_outline

LYMPHOID_FROM, LEAST_LYMPHOID_DENSITY = 0.6, 0.15


@dataclass(frozen=True)
class Regions:
    """(rows, columns) arrays. With no two regions, no window is tumour or normal."""

    grid: Grid
    inside: Mask  # the user's region of interest
    density: NDArray[np.float64]  # NaN on glass, on lymphoid tissue, and outside
    whole: Mask  # nearly filled with tissue
    tumour: Mask
    normal: Mask
    lymphoid: Mask  # neither tumour nor normal
    marker: NDArray[np.float64]
    brown: NDArray[np.float64]  # the brown mask's share of what is stained and is not nuclei
    compared: Mask
    comparison: MarkerDifference | None


def find_regions(
    counts: NDArray[np.int64], grid: Grid, inside: Mask, typed: TypedWindows | None = None
) -> Regions:
    """With `typed`, the density leaves immune cells out, or is that of its tumour nuclei."""
    blank, immune = blank_windows(counts, grid), typed.immune if typed else np.zeros(grid.shape)
    density = np.where(inside, nuclear_density(counts, grid), np.nan)
    lymphoid = (immune > LYMPHOID_FROM) & (density > LEAST_LYMPHOID_DENSITY)
    kept = density * (1 - immune)
    distinct = (1 - immune) * counts[Layer.DISTINCT] / np.maximum(counts[Layer.TISSUE], 1)
    if typed and typed.tumour is not None:
        kept = distinct = typed.tumour
    density = np.where(lymphoid | np.isnan(density), np.nan, kept).round(4)
    tissue = np.isfinite(density)
    cover = counts[Layer.TISSUE] / np.maximum(counts[Layer.ALL], 1)
    whole = tissue & (cover >= 0.8) & (grid.fullness >= 0.5)
    # Dim glass is mistaken for tissue in the windows that it shares with tissue.
    whole &= ~dilated(blank & (cover >= 0.8), 1)
    dense = find_tumour(density, whole, distinct)
    tumour, normal = np.zeros((2, *grid.shape), bool) if dense is None else (dense, tissue & ~dense)
    stains = np.where(tissue, region_stains(counts, [tumour, normal]), np.nan)
    usable = whole & np.isfinite(stains[0])
    inner = inner_windows(tumour, normal, usable), inner_windows(normal, tumour, usable)
    brown = counts[Layer.BROWN] / np.maximum(counts[Layer.STAINED] - counts[Layer.NUCLEI], 1)
    marker = stains[0] - shading(stains, *inner)
    comparison = compare_marker(marker, *inner)
    if comparison and (other := compare_marker(np.fmax(marker, thin_brown(counts)), *inner)):
        low, high = min(comparison.low, other.low), max(comparison.high, other.high)
        comparison = replace(comparison, low=low, high=high)
    compared = inner[0] | inner[1]
    return Regions(
        grid, inside, density, whole, tumour, normal, lymphoid, marker, brown, compared, comparison
    )


def outline(windows: Mask, grid: Grid) -> shapely.Geometry:
    """The area of `windows`, in the source's pixels."""
    far = grid.bounds.shape[::-1]
    corners = shapely.transform(
        mask_outline(windows), lambda xy: np.minimum(xy * grid.window_px, far)
    )
    return corners.normalize()


def window_table(found: Regions, marked: Mask | None) -> str:
    grid, tissue = found.grid, np.isfinite(found.density)
    y, x = np.indices(grid.shape) * grid.window_px
    names = np.array(["", "tumour", "normal", "lymphoid", "glass"], object)
    columns = {
        "x": x,
        "y": y,
        "size_px": np.full(grid.shape, grid.window_px),
        "density": np.nan_to_num(found.density),
        "region": names[
            np.select([found.tumour, found.normal, found.lymphoid, ~tissue], [1, 2, 3, 4])
        ],
        "marker_od": found.marker.round(4) + 0.0,
        "compared": found.compared.astype(int),
    }
    if marked is not None:
        columns["marked"] = marked.astype(int)
    table = pd.DataFrame({name: values[found.inside] for name, values in columns.items()})
    return str(table.to_csv(index=False))
