"""The separate pieces of tissue on a slide: sections, biopsies and the cores of a microarray."""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from ki67dask.geometry import Box
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.outlines import mask_outline
from ki67dask.slides.raster import Raster
from ki67dask.slides.tissue import Tissue

GAP_UM = 50  # Tissue that is closer than this is one piece, unless it is circular cores.
SMALLEST_MM2 = 0.01  # about 50 cells
IN_FAT_MM2 = 0.1  # Anything smaller that lies in fat is one of its vessels or septa.
_AROUND_UM, _LEAST_FAT = 300, 0.015
CORE_RADIUS_UM = (100, 2600)

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class TissuePiece:
    number: int  # from 1, in reading order
    outline: shapely.Geometry  # in the source's pixels
    area_mm2: float  # of its tissue, without the gaps in it


def tissue_pieces(tissue: Tissue, raster: Raster) -> list[TissuePiece]:
    """Fat, and fragments under `SMALLEST_MM2`, are in no piece, unless there is nothing else."""
    cell_um = CELL_PX * raster.mean_mpp
    cell_mm2, reach = (cell_um / 1000) ** 2, round(GAP_UM / 2 / cell_um)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2)
    fat = np.zeros_like(tissue.mask) if tissue.fat is None else tissue.fat
    solid, fat = tissue.mask & ~fat, np.pad(fat, reach + 1)
    padded = np.pad(solid if solid.any() else tissue.mask, reach + 1)
    closed = cv2.morphologyEx(padded.view(np.uint8), cv2.MORPH_CLOSE, disc)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(closed)
    largest = stats[1:, cv2.CC_STAT_AREA].max(initial=0)
    least = min(SMALLEST_MM2 / cell_mm2, largest)
    frame = shapely.box(*astuple(tissue.grid.box))
    found = []
    for label in np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= least) + 1:
        x, y, width, height = stats[label, :4]
        at = slice(y - 1, y + height + 1), slice(x - 1, x + width + 1)
        whole = labels[at] == label
        size = stats[label, cv2.CC_STAT_AREA]
        if size < min(IN_FAT_MM2 / cell_mm2, largest):
            own = Box(x, y, x + width, y + height)
            around = own.grown(round(_AROUND_UM / cell_um)).clipped(Box.of_shape(padded.shape))
            if np.count_nonzero(fat[around.slices]) > _LEAST_FAT * around.width * around.height:
                continue
        for corner, part in _cores(whole, whole & padded[at], cell_um):
            rows, columns = part.shape
            x0, y0 = x - 1 + corner[0], y - 1 + corner[1]
            cells = np.count_nonzero(part & padded[y0 : y0 + rows, x0 : x0 + columns])
            outline = _outline(part, np.array([x0, y0]) - (reach + 1), least)
            outline = tissue.grid.placed(outline, (CELL_PX, CELL_PX)).intersection(frame)
            found.append((shapely.transform(outline, lambda xy: xy * raster.scale), cells))
    order = _reading_order([outline for outline, _ in found])
    return [
        TissuePiece(number, found[index][0], float(found[index][1] * cell_mm2))
        for number, index in enumerate(order, 1)
    ]


def _cores(whole: Mask, tissue: Mask, cell_um: float) -> Iterator[tuple[tuple[int, int], Mask]]:
    """`whole` cut into its cores if it is mostly discs, else as it is; each with its corner."""
    # A hole may be a lumen in a core, or the gap between cores, which on small ones is as round.
    for solid in (_without_lumens(tissue), tissue):
        if (seeds := _core_middles(solid, cell_um)) is not None:
            break
    else:
        yield (0, 0), whole
        return
    nearest = ndimage.distance_transform_edt(
        seeds == 0, return_distances=False, return_indices=True
    )
    cores = seeds[tuple(nearest)] * whole
    for label, at in enumerate(ndimage.find_objects(cores), 1):
        if at:
            yield (at[1].start, at[0].start), cores[at] == label


def _core_middles(solid: Mask, cell_um: float) -> NDArray[np.int32] | None:
    """A seed label in each core, if discs of similar size fit both the area and the outer edge."""
    depth = cv2.distanceTransform(solid.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    radius = float(depth.max())
    if not CORE_RADIUS_UM[0] <= radius * cell_um <= CORE_RADIUS_UM[1]:
        return None
    middles, count = ndimage.label(depth > 0.6 * radius)
    if count < 2:
        return None
    discs, seeds = np.zeros(solid.shape, np.uint8), np.zeros(solid.shape, np.int32)
    peaks = ndimage.maximum_position(depth, middles, range(1, count + 1))
    count = 0
    for row, column in sorted(peaks, key=lambda peak: -depth[peak]):
        if not discs[row, column]:
            count, size = count + 1, float(depth[row, column])
            cv2.circle(discs, (int(column), int(row)), math.ceil(1.15 * size), 1, cv2.FILLED)
            cv2.circle(seeds, (int(column), int(row)), int(0.8 * size), count, cv2.FILLED)
    edges, _ = cv2.findContours(solid.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    x, y = np.concatenate(edges)[:, 0].T
    if count < 2 or min(discs[solid].mean(), discs[y, x].mean()) < 0.78:
        return None
    # A torn core has no deep middle, and must not be divided among its neighbours.
    rest, _ = ndimage.label(solid & (discs == 0))
    for label in np.flatnonzero(np.bincount(rest.ravel())[1:] > 0.5 * radius**2) + 1:
        count += 1
        seeds[rest == label] = count
    return seeds


def _without_lumens(tissue: Mask) -> Mask:
    """Fill holes, except the star-shaped ones between touching discs."""
    solid = tissue.astype(np.uint8)
    edges, family = cv2.findContours(solid, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    holes = [edge for index, edge in enumerate(edges) if family[0, index, 3] >= 0]
    for hole in holes:
        area = cv2.contourArea(hole)
        if area < 12 or area > 0.85 * cv2.contourArea(cv2.convexHull(hole)):
            cv2.fillPoly(solid, [hole], 1)
    return solid.astype(bool)


def _outline(mask: Mask, corner: NDArray[np.floating], least: float) -> shapely.Geometry:
    """The outline along the cells' edges, in cells. Holes smaller than `least` are filled."""
    parts = [
        shapely.Polygon(
            part.exterior, [hole for hole in part.interiors if shapely.Polygon(hole).area >= least]
        )
        for part in shapely.get_parts(mask_outline(mask))
    ]
    return shapely.transform(shapely.union_all(parts), lambda xy: xy + corner)


def _reading_order(outlines: list[shapely.Geometry]) -> list[int]:
    """Row by row. A row holds the pieces whose centres are above the bottom of its first piece."""
    boxes = [outline.bounds for outline in outlines]
    keys, foot = {}, -math.inf
    for index in sorted(range(len(boxes)), key=lambda i: boxes[i][1] + boxes[i][3]):
        x0, y0, _, y1 = boxes[index]
        if (y0 + y1) / 2 > foot:
            foot = y1
        keys[index] = foot, x0
    return sorted(keys, key=keys.__getitem__)
