"""A slide's colours, chunk by chunk: one model of them all, each pixel's class, and patches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.cluster.graphs import chunk_boxes, delay, filled_blocks, sparse_array
from ki67dask.cluster.tasks import compute, map_tasks, report_step
from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.slides.core_zones import CoreStains, Zones, split_by_zone, zones_near
from ki67dask.slides.raster import Raster
from ki67dask.slides.region import Region
from ki67dask.slides.section import Section
from ki67dask.slides.tissue import Tissue
from ki67dask.slides.working import PixelSource
from ki67dask.stains.absorbance import StainClass, classes_by_absorbance
from ki67dask.stains.colours import (
    BINS,
    ColourSpace,
    Histogram,
    bin_of,
    classes_of,
    colour_of,
    count_colours,
)
from ki67dask.stains.palette import CLASSES, Palette, palette_of
from ki67dask.stains.patches import (
    PatchGrid,
    cell_radius_px,
    cellular,
    count_patches,
    patch_figures,
)

if TYPE_CHECKING:
    import xarray
    from dask.array import Array
    from dask.delayed import Delayed

Counts = dict[int, NDArray[np.int64]]  # from `count_patches`, by the patches' side


def colour_histogram(pixels: PixelSource, parts: Sequence[Tissue]) -> Histogram:
    """How many pixels of these parts of the tissue have each colour."""
    histogram = np.zeros(BINS, np.int64)
    for bins, counts in map_tasks("Counting colours", partial(_count_colours, pixels), parts):
        histogram[bins] += counts
    return histogram


def _count_colours(pixels: PixelSource, tissue: Tissue) -> tuple[NDArray[np.intp], Histogram]:
    histogram = count_colours(pixels.read(tissue.grid.box), tissue.pixels(tissue.grid.box))
    bins = np.flatnonzero(histogram)
    return bins, histogram[bins]


def colours_of(section: Section) -> Histogram:
    if section.colours is not None:
        return section.colours
    return colour_histogram(section.pixels, list(section.tissue_blocks().values()))


def fit_palette(
    section: Section,
    *,
    k: int = 6,
    colour_space: ColourSpace = "hsv",
    assign: Mapping[int, str] | None = None,
) -> Palette:
    """Cluster the colours of all of a section's tissue, and give each colour a class.

    This reads no pixel, since `prepare` has counted the colours. After Petríková et al. (2023).

    Parameters
    ----------
    k, colour_space : Of the k-means model: "hsv", "rgb" or "lab".
    assign : Classes for clusters, by their number: ``{2: "positive"}``.

    Returns
    -------
    The `clusters`, darkest first, and the fitted dask-ml estimator as `model`.

    Examples
    --------
    >>> palette = ki67dask.fit_palette(ki67dask.prepare("slide.svs"), k=4)
    >>> palette.model.cluster_centers_.shape
    (4, 3)
    """
    names, assign = {one.name.lower(): one for one in CLASSES}, assign or {}
    if k not in range(2, 33) or colour_space not in ("hsv", "rgb", "lab"):
        raise UsageError("k must be from 2 to 32, and colour_space one of hsv, rgb, lab.")
    if not all(number in range(1, k + 1) and name in names for number, name in assign.items()):
        raise UsageError(f"assign must give clusters from 1 to {k} one of {', '.join(names)}.")
    assigned, colours = {n: names[name] for n, name in assign.items()}, colours_of(section)
    report_step("Clustering colours")
    return palette_of(colours, section.stains, k=k, space=colour_space, assigned=assigned)


def classify_pixels(section: Section, palette: Palette) -> xarray.DataArray:
    """Each pixel's class: 0 glass or artefact, 1 background, 2 negative, 3 positive.

    Returns
    -------
    A lazy (y, x) array on the grid of `section.image`. Only chunks with tissue read any pixel.

    Examples
    --------
    >>> section = ki67dask.prepare("slide.svs")
    >>> classes = ki67dask.classify_pixels(section, ki67dask.fit_palette(section))
    >>> red, green, blue = section.image.where(classes == 3).mean(["y", "x"]).values
    >>> bool(red > green > blue)
    True
    """
    parts, (table,) = section.tissue_blocks(), delay(np.asarray, [(palette.classes,)])
    cores = own_cores(section, palette)
    calls = [
        (section.pixels, box, own, table, zones_near(cores, box)) for box, own in parts.items()
    ]
    tasks = delay(_classify_pixels, calls)
    blocks, chunks = dict(zip(parts, tasks, strict=True)), section.pixels.chunks(section.block_px)
    classes = sparse_array("classes", blocks, chunks, fill=StainClass.GLASS, dtype=np.uint8)
    return section.pixels.labelled(classes, "stain_class")


def own_cores(section: Section, palette: Palette) -> tuple[CoreStains, ...]:
    """The cores of an array are classed by their own stains, unless the user gave classes."""
    return () if any(one.decided_by == "user" for one in palette.clusters) else section.cores


def _classify_pixels(
    pixels: PixelSource, box: Box, tissue: Tissue, table: NDArray[np.uint8], zones: Zones
) -> NDArray[np.uint8]:
    return classify_block(pixels.read(box), box, tissue, table, zones)


def classify_block(
    rgb: NDArray[np.uint8], box: Box, tissue: Tissue, table: NDArray[np.uint8], zones: Zones
) -> NDArray[np.uint8]:
    classes = classes_of(rgb, table) * tissue.pixels(box)
    for zone, own in split_by_zone(tissue, zones, box):
        if zone:
            part = own.extent(box)
            bins = bin_of(rgb[part.within(box)])[inside := own.pixels(part)]
            present, own_table = np.flatnonzero(np.bincount(bins)), np.zeros_like(table)
            own_table[present] = classes_by_absorbance(colour_of(present), zones[zone].stains)
            classes[part.within(box)][inside] = own_table[bins]
    return classes


def count_in_blocks(
    classes: Array, sides: Sequence[int], *, radius_px: int, region: Region | None = None
) -> dict[Box, Delayed]:
    """The `Counts` of each chunk of a class map that has tissue, inside a region in its pixels."""
    from dask.array.overlap import ensure_minimum_chunksize, overlap

    depths = [radius_px if size >= radius_px else 0 for size in classes.shape]
    classes = classes.rechunk(tuple(map(ensure_minimum_chunksize, depths, classes.chunks)))
    filled, wide = filled_blocks(classes), overlap(classes, tuple(depths), "none").to_delayed(False)
    area = shared_area(region)
    calls = {
        box: (wide[index], box, radius_px, sides, area)
        for index, box in chunk_boxes(classes.chunks).items()
        if box in filled and (not region or region.touches(box))
    }
    return dict(zip(calls, delay(count_block, list(calls.values())), strict=True))


def shared_area(region: Region | None) -> Delayed | None:
    """Threads cannot share a prepared geometry, so each task makes its own from these bytes."""
    return delay(bytes, [(region.area.wkb,)])[0] if region else None


def count_block(
    wide: NDArray[np.uint8], box: Box, radius_px: int, sides: Sequence[int], area: bytes | None
) -> Counts:
    top, left = (min(radius_px, start) for start in (box.y0, box.x0))
    own = np.s_[top : top + box.height, left : left + box.width]
    classes, cells = np.ascontiguousarray(wide[own]), cellular(wide, radius_px=radius_px)[own]
    if area:
        inside = Region(shapely.from_wkb(area), "", ()).pixels(box)
        classes, cells = classes * inside, cells & inside
    return count_patches(classes, cells, box, sides)


def compute_patches(
    classes: Array,
    raster: Raster,
    sides: Sequence[int],
    region: Region | None = None,
) -> dict[int, PatchGrid]:
    """Count now, inside a region in the source's pixels."""
    region = region and region.in_pixels_of(raster.scale)
    blocks = count_in_blocks(
        classes, sides, radius_px=cell_radius_px(raster.mean_mpp), region=region
    )
    grids = {side: PatchGrid.empty(raster.bounds, side) for side in sides}
    for box, counts in zip(blocks, compute("Classing pixels", list(blocks.values())), strict=True):
        for side, grid in grids.items():
            grid.add(box, counts[side])
    return grids


def patch_ratios(classes: xarray.DataArray, *, patch_px: int = 224) -> xarray.Dataset:
    """Count the stained pixels in square patches, from the top left corner of `classes`.

    Parameters
    ----------
    classes : From `classify_pixels`. It may be sliced, or masked with `where`.
    patch_px : A patch's side. Those at the far edges may be smaller.

    Returns
    -------
    Lazy (y, x) arrays, with the patches' centres in µm as coordinates: `pixel_percent`, which is
    brown / (brown + blue) and NaN with neither; `tissue_px`, `negative_px` and `positive_px`; and
    `cell_cover` and `enough_cover`.

    Examples
    --------
    >>> section = ki67dask.prepare("slide.svs")
    >>> classes = ki67dask.classify_pixels(section, ki67dask.fit_palette(section))
    >>> ki67dask.patch_ratios(classes, patch_px=128).pixel_percent.compute().shape
    (2, 3)
    """
    import dask.array
    import xarray

    if patch_px not in range(32, 10_001):
        raise UsageError("patch_px must be from 32 to 10000.")
    stored = getattr(classes, "sizes", {}).get("c") == 1  # a level from `open_pyramid`
    plane = classes.isel(c=0) if stored else classes
    if getattr(plane, "dims", ()) != ("y", "x") or min(plane.shape) < 2 or "x" not in plane.coords:
        raise UsageError(
            "classes must be a (y, x) array from classify_pixels, with its coordinates."
        )
    data = dask.array.asarray(
        (plane if plane.dtype == np.uint8 else plane.fillna(0).astype(np.uint8)).data
    )
    steps = {axis: float(plane[axis][1] - plane[axis][0]) for axis in "yx"}
    radius = cell_radius_px(abs(steps["x"] * steps["y"]) ** 0.5)
    shape, side = (
        Box.of_shape(data.shape).coarser(patch_px).shape,
        -(-data.chunksize[0] // patch_px),
    )
    shares = defaultdict[Box, dict[Box, "Delayed"]](dict)  # of each chunk of the result
    for box, task in count_in_blocks(data, [patch_px], radius_px=radius).items():
        for cell in box.coarser(patch_px * side).tiles(1):
            shares[cell.finer(side).clipped(Box.of_shape(shape))][box] = task
    calls = [(chunk, patch_px, list(own), list(own.values())) for chunk, own in shares.items()]
    blocks = dict(zip(shares, delay(_sum_patches, calls), strict=True))
    chunks = dask.array.core.normalize_chunks((-1, side, side), (4, *shape))
    counts = sparse_array("patches", blocks, chunks, fill=0, dtype=np.int64)
    coords = {
        axis: (axis, float(plane[axis][0]) + ((np.arange(n) + 0.5) * patch_px - 0.5) * step)
        for (axis, step), n in zip(steps.items(), shape, strict=True)
    }
    # No figure is made from another: Dask loses such an array if it computes two Datasets at once.
    figures = {
        name: (("y", "x"), counts.map_blocks(_figure, name, patch_px, drop_axis=0, meta=empty))
        for name, empty in patch_figures(np.zeros((4, 0, 0), np.int64), patch_px).items()
    }
    return xarray.Dataset(figures, coords, {"patch_px": patch_px})


def _figure(counts: NDArray[np.int64], name: str, patch_px: int) -> NDArray[Any]:
    return patch_figures(counts, patch_px)[name]


def _sum_patches(
    chunk: Box, patch_px: int, boxes: list[Box], counts: list[Counts]
) -> NDArray[np.int64]:
    total = np.zeros((4, *chunk.shape), np.int64)
    for box, own in zip(boxes, counts, strict=True):
        patches = box.coarser(patch_px)
        both = patches.clipped(chunk)
        total[:, *both.within(chunk)] += own[patch_px][:, *both.within(patches)]
    return total
