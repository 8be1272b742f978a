"""The plan of a section: where its nests, stroma and gaps lie, and every cell in it."""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from scipy.spatial import cKDTree

from ki67dask.geometry import ceil_div
from ki67dask.synthetic.morphology import RENDER_MPP, Morphology

MAP_STEP_PX = 8


class Kind(IntEnum):
    TUMOUR = 0
    SPINDLE = 1
    LYMPHOCYTE = 2
    SPECK = 3
    RED_CELL = 4
    LUMP = 5


CELL = np.dtype(
    [(name, np.float64) for name in ("x", "y", "radius", "elongation", "angle")]
    + [("kind", np.uint8), ("positive", np.bool_), ("seed", np.uint32)]
)


@dataclass(frozen=True)
class SectionPlan:
    """Lengths are in pixels of `RENDER_MPP`. The maps have a sample every `MAP_STEP_PX`."""

    morphology: Morphology
    shape: tuple[int, int]
    nests: NDArray[np.float32]  # roughly the distance to a nest's edge: above 0 inside
    tissue: NDArray[np.float32]  # the same for the tissue's edge
    cells: NDArray[np.void]
    seed: int

    @property
    def tumour_nuclei(self) -> NDArray[np.void]:
        """The truth: the cells that a count should find."""
        return self.cells.compress(self.cells["kind"] == Kind.TUMOUR)


def plan_section(
    shape: tuple[int, int], morphology: Morphology, *, seed: int, margin: float = 0.0
) -> SectionPlan:
    """Lay out a section of (height, width) pixels.

    With a `margin` (a share of each side), the tissue is one rounded piece with glass round it.
    """
    rng = np.random.default_rng(seed)
    grid = (ceil_div(shape[0], MAP_STEP_PX) + 1, ceil_div(shape[1], MAP_STEP_PX) + 1)
    nest_px = morphology.nest_um / RENDER_MPP
    nests = _blobs(rng, grid, nest_px, morphology.tumour_cover)
    tissue = -_blobs(rng, grid, 0.6 * nest_px, morphology.gap_cover)
    if margin:
        y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in grid), indexing="ij", sparse=True)
        inside = (1 - 2 * margin - (np.abs(x) ** 3 + np.abs(y) ** 3) ** (1 / 3)) * min(shape) / 2
        inside += 0.3 * _blobs(rng, grid, min(shape) / 8, 0.5)
        tissue = np.minimum(tissue, inside.astype(np.float32))
    if wall_px := morphology.epithelium_um / RENDER_MPP:
        depth = MAP_STEP_PX * distance_transform_edt(np.pad(nests > 0, 1, mode="edge"))[1:-1, 1:-1]
        depth = cv2.GaussianBlur(depth.astype(np.float32), (0, 0), 0.8) - MAP_STEP_PX / 2
        nests = np.where(nests > MAP_STEP_PX, np.maximum(depth, MAP_STEP_PX), nests)
        tissue = np.minimum(tissue, wall_px - nests)
    cells = _place_cells(rng, shape, morphology, nests, tissue)
    return SectionPlan(morphology, shape, nests, tissue, cells, seed)


def _blobs(
    rng: np.random.Generator, grid: tuple[int, int], size_px: float, cover: float
) -> NDArray[np.float32]:
    """A smooth map that is above 0 on about `cover` of the grid."""
    if not 0 < cover < 1:
        return np.full(grid, 1e3 if cover else -1e3, np.float32)
    field = np.zeros(grid, np.float32)
    for size, weight in ((size_px, 1.0), (size_px / 3, 0.25)):
        coarse = [int(n * MAP_STEP_PX / size) + 3 for n in grid]
        octave = rng.standard_normal(coarse, np.float32)
        zoom = size / MAP_STEP_PX
        octave = np.asarray(cv2.resize(octave, None, None, zoom, zoom, cv2.INTER_CUBIC), np.float32)
        field += weight * octave[: grid[0], : grid[1]]
    return np.asarray((field - np.quantile(field, 1 - cover)) * size_px * 0.6, np.float32)


def _place_cells(
    rng: np.random.Generator,
    shape: tuple[int, int],
    look: Morphology,
    nests: NDArray[np.float32],
    tissue: NDArray[np.float32],
) -> NDArray[np.void]:
    area_px = shape[0] * shape[1]
    area_mm2 = area_px * (RENDER_MPP / 1000) ** 2
    slope_y, slope_x = np.gradient(nests)
    along_edge = np.arctan2(slope_y, slope_x + 1e-3) + np.pi / 2
    radius_px = look.diameter_um / RENDER_MPP / 2

    def scatter(kind: Kind, count: float, radius: float, spread: float) -> NDArray[np.void]:
        cells = np.zeros(rng.poisson(count), CELL)
        n = len(cells)
        cells["kind"], cells["seed"] = kind, rng.integers(2**31, size=n)
        cells["x"], cells["y"] = rng.uniform(0, shape[1], n), rng.uniform(0, shape[0], n)
        cells["radius"] = radius * np.exp(spread * np.clip(rng.normal(size=n), -1.8, 2.2))
        cells["elongation"], cells["angle"] = rng.uniform(1, 1.25, n), rng.uniform(0, np.pi, n)
        return cells.compress(_at(tissue, cells) > 0.6 * cells["radius"])

    def in_stroma(cells: NDArray[np.void]) -> NDArray[np.void]:
        return cells[(_at(nests, cells) < 0) | (rng.random(len(cells)) < look.infiltration)]

    gap_px = 2 * radius_px * look.spacing
    tumour = scatter(Kind.TUMOUR, 3.5 * area_px / gap_px**2, radius_px, look.size_spread)
    invading = rng.random(len(tumour)) < look.invasion / 5  # Packing drops most in nests.
    tumour = tumour[invading | (_at(nests, tumour) > 0.3 * tumour["radius"])]
    if look.epithelium_um:
        tumour = tumour[_at(nests, tumour) < (1 - look.apical) * look.epithelium_um / RENDER_MPP]
    n = len(tumour)
    tumour["elongation"] = 1 + (look.elongation - 1) * np.minimum(rng.gamma(3, 1 / 3, n), 2.2)
    tumour["angle"] = _at(along_edge, tumour) + rng.normal(0, 2.2 - 2 * look.alignment, n)
    tumour = tumour[_keep_apart(tumour, np.full(n, look.spacing))]
    if look.vacancy:
        patchy = _at(_blobs(rng, nests.shape, 4 * gap_px, 0.5), tumour) / gap_px
        tumour = tumour[rng.random(len(tumour)) + 0.1 * patchy > look.vacancy]
    # Drawn after packing, so that the share is not biased by the positives' larger size.
    tumour["positive"] = rng.random(len(tumour)) < look.positive_share
    tumour["radius"] *= np.where(tumour["positive"], look.positive_size, 1)

    slim_px = look.spindle_size * min(4.6, 0.75 * radius_px)
    spindles = in_stroma(scatter(Kind.SPINDLE, look.spindle_cells_mm2 * area_mm2, slim_px, 0.22))
    spindles["elongation"] = look.spindle_elongation * rng.uniform(1, 7 / 2.6, len(spindles))
    spindles["angle"] = _at(along_edge, spindles) + rng.normal(0, 0.25, len(spindles))
    small_px = min(rng.uniform(3.9, 5.4), 0.7 * radius_px)
    if look.lymphocyte_um:
        small_px = look.lymphocyte_um / RENDER_MPP / 2
    small = partial(scatter, Kind.LYMPHOCYTE, radius=small_px, spread=look.lymphocyte_spread)
    lymphocytes = in_stroma(small(look.lymphocytes_mm2 * area_mm2))
    if look.lymphoid_cover:
        sheets = _blobs(rng, nests.shape, 2 * look.nest_um / RENDER_MPP, look.lymphoid_cover)
        packed = small(area_px / (small_px * look.lymphoid_spacing) ** 2)
        within = _at(sheets, packed) > rng.normal(0, 8, len(packed))
        packed = packed[within & (_at(nests, packed) < -small_px)]
        packed["elongation"] += rng.exponential(look.lymphocyte_spread, len(packed))
        lymphocytes = np.concatenate([lymphocytes, packed])
    share = 0.12 * look.positive_share if look.other_share is None else look.other_share
    for cells in (spindles, lymphocytes):
        cells["positive"] = rng.random(len(cells)) < share
    if look.lymphoid_cover:  # A lymphocyte grows before it divides.
        lymphocytes["radius"] *= 1 + lymphocytes["positive"] * rng.uniform(0, 0.8, len(lymphocytes))
    red_cells = scatter(Kind.RED_CELL, look.red_cells_mm2 * area_mm2, 4.8, 0.1)
    red_cells = in_stroma(red_cells)
    specks = scatter(Kind.SPECK, look.specks_mm2 * area_mm2, min(1.9, 0.3 * radius_px), 0.3)

    cells = np.concatenate([tumour, spindles, lymphocytes, red_cells, specks])
    spacing = np.where(cells["kind"] == Kind.LYMPHOCYTE, 0.95 * look.lymphoid_spacing, 0.95)
    cells = cells[_keep_apart(cells, np.where(cells["kind"] == Kind.TUMOUR, 0.0, spacing))]
    lumps = scatter(Kind.LUMP, look.lumps * 0.6 * area_px / gap_px**2, 0.85 * radius_px, 0.25)
    return np.concatenate([cells, lumps])


def _at(plan: NDArray[np.floating], cells: NDArray[np.void]) -> NDArray[np.floating]:
    rows, columns = (np.rint(cells[axis] / MAP_STEP_PX).astype(int) for axis in "yx")
    return np.asarray(plan[rows, columns])


def _keep_apart(cells: NDArray[np.void], spacing: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Keep cells in order, dropping each that is within its `spacing` of one already kept."""
    keep = np.ones(len(cells), bool)
    if len(cells) < 2:
        return keep
    centres, radius = np.column_stack([cells["x"], cells["y"]]), cells["radius"]
    reach = 2 * radius.max() * spacing.max()
    first, second = cKDTree(centres).query_pairs(reach, output_type="ndarray").T
    distance = np.linalg.norm(centres[first] - centres[second], axis=1)
    close = distance < (radius[first] + radius[second]) * spacing[second]
    first, second = first[close], second[close]
    order = np.argsort(first, kind="stable")
    starts, second = np.searchsorted(first[order], np.arange(len(cells) + 1)), second[order]
    for cell in np.unique(first):
        if keep[cell]:
            keep[second[starts[cell] : starts[cell + 1]]] = False
    return keep
