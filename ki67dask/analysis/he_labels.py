"""Carry each H&E patch's outline to the Ki67 slide, and count the pixels and nuclei in it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from ki67dask.cluster.tasks import run_tasks
from ki67dask.geometry import Box, extremes
from ki67dask.registration.transform import CONFIDENT, Transform
from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.section import Section
from ki67dask.slides.tissue import Tissue
from ki67dask.stains.absorbance import StainClass
from ki67dask.stains.patches import FEWEST_STAINED_PX, PatchGrid, cell_radius_px, cellular

# In order: a patch is put down to the first rule that it fails.
RULES = {
    "other_section": "outside the registered section",
    "he_cover": "too little cell cover on H&E",
    "unconfident": "registration not confident",
    "off_slide": "partly off the Ki67 slide",
    "ki67_cover": "too little cell cover on Ki67",
    "unstained": "too few stained pixels for a ratio",
    "few_nuclei": "too few tumour nuclei for an index",
    "repeated": "already kept for another row",
}
_BLOCK_PX = 2048  # the most that a task takes, on either slide
_ALONG = np.linspace(0, 1, 16, endpoint=False)
_OUTLINE = np.column_stack(  # of the unit square
    [np.r_[_ALONG, [1] * 16, 1 - _ALONG, [0] * 16], np.r_[[0] * 16, _ALONG, [1] * 16, 1 - _ALONG]]
)
_INSIDE = (np.mgrid[:7, :7].reshape(2, -1).T + 0.5) / 7


@dataclass(frozen=True)
class _Block:
    patches: pd.DataFrame  # x, y, width and height, in the H&E slide's pixels
    transform: Transform
    tissue: Tissue
    he_scale: tuple[float, float]
    ki67: Pyramid


def measure_patches(
    grid: PatchGrid,
    section: Section,
    ki67: Pyramid,
    transform: Transform,
    nuclei: NDArray[np.void] | None,
) -> pd.DataFrame:
    """A row for each whole patch of the H&E `grid` that has tissue.

    `ki67` is the class map, and `nuclei` are those that count there, if any were looked for.
    """
    he, tissue = section.pixels, section.all_tissue
    side, (across, down) = grid.patch_px, he.scale
    whole = Box(0, 0, he.bounds.width // side, he.bounds.height // side)
    together = max(1, int(_BLOCK_PX / side / max(1, he.mean_mpp / ki67.mean_mpp)))
    covers, blocks = grid.cover, []
    for cells in whole.tiles(together):
        rows, columns = np.argwhere(grid.counts[0][cells.slices]).T + np.c_[[cells.y0, cells.x0]]
        if len(rows):
            patches = pd.DataFrame({"x": columns * side * across, "y": rows * side * down})
            patches = patches.assign(width=side * across, height=side * down)
            patches["he_cover"] = covers[rows, columns]
            box = cells.finer(side)
            corners = np.multiply((box.x0, box.y0, box.x1, box.y1), 2 * he.scale)
            part = transform.part(Box(*corners.astype(int).tolist()).grown(1))
            blocks.append(_Block(patches, part, tissue.part(box), he.scale, ki67))
    parts = run_tasks("Labelling patches", _measure_block, blocks)
    if not parts:
        return pd.DataFrame()
    patches = pd.concat(parts).sort_values(["y", "x"], ignore_index=True)
    outlines = patches.pop("outline").to_numpy()
    counts = np.nan if nuclei is None else _nuclei_inside(nuclei, outlines)
    patches[["negative", "positive"]] = counts
    return patches.astype({"negative": "Int64", "positive": "Int64"})


def ki67_percent(patches: pd.DataFrame) -> pd.Series:
    """The count of tumour nuclei, or where there is none, the pixel ratio."""
    ratio = 100 * patches.positive_px / (patches.positive_px + patches.negative_px)
    return (
        (100 * patches.positive / (patches.positive + patches.negative)).astype(float).fillna(ratio)
    )


def _nuclei_inside(nuclei: NDArray[np.void], outlines: NDArray[np.object_]) -> NDArray[np.int64]:
    """The negative and the positive nuclei in each polygon, which may be None."""
    order = np.argsort(nuclei["x"])
    x, y, positive = (nuclei[name][order] for name in ("x", "y", "positive"))
    counts = np.zeros((len(outlines), 2), np.int64)
    for number in np.flatnonzero(shapely.is_geometry(outlines)):
        x0, y0, x1, y1 = outlines[number].bounds
        start, end = np.searchsorted(x, (x0, x1))
        near = start + np.flatnonzero((y[start:end] >= y0) & (y[start:end] <= y1))
        inside = near[shapely.contains_xy(outlines[number], x[near], y[near])]
        counts[number] = np.bincount(positive[inside], minlength=2)
    return counts


def first_failed_rule(
    patches: pd.DataFrame, taken: set[tuple[float, float]], *, min_cover: float
) -> NDArray[np.str_]:
    """A key of `RULES` for each row from `measure_patches`, or "" for one that is kept.

    `taken` is the x and y of the patches that are already kept of this H&E image.
    """
    nuclei = (patches.negative + patches.positive).astype(float)
    stained_px = patches.negative_px + patches.positive_px
    fails = {
        "other_section": ~patches.in_section,
        "he_cover": patches.he_cover < min_cover,
        "unconfident": patches.confidence < CONFIDENT,
        "off_slide": ~patches.on_slide,
        "ki67_cover": patches.ki67_cover < min_cover,
        "unstained": nuclei.isna() & (stained_px < FEWEST_STAINED_PX),
        "few_nuclei": nuclei < FEWEST_NUCLEI,
        "repeated": pd.MultiIndex.from_frame(patches[["x", "y"]]).isin(taken),
    }
    return np.select([fails[rule] for rule in RULES], list(RULES), "")


def _measure_block(block: _Block) -> pd.DataFrame:
    patches, transform, ki67 = block.patches, block.transform, block.ki67
    corners, size = patches[["x", "y"]].to_numpy(), patches[["width", "height"]].to_numpy()[0]
    inside, centres = corners[:, None] + _INSIDE * size, corners + size / 2
    x, y = np.moveaxis(inside / block.he_scale, -1, 0)
    # Gaps have no confidence. Of the tissue, three quarters must have the figure that is kept.
    confidence = [
        np.quantile(values[on_tissue], 0.25) if on_tissue.any() else 0.0
        for values, on_tissue in zip(
            transform.confidence_at(inside), block.tissue.holds(x, y), strict=True
        )
    ]
    edges = corners[:, None] + _OUTLINE * size
    outlines = transform.to_moving(edges) / ki67.scale
    limits = ki67.bounds.width + 0.5, ki67.bounds.height + 0.5
    on_slide = ((outlines > -0.5) & (outlines < limits)).all(axis=(1, 2))
    in_section = transform.covers(centres) & transform.in_one_piece(np.hstack([edges, inside]))
    counts, counted = np.zeros((len(patches), 3)), on_slide & in_section
    # Neighbouring fragments may lie far apart on the Ki67 slide, so each is read alone.
    places = np.unique(outlines[:, 0] // _BLOCK_PX, axis=0, return_inverse=True)[1].ravel()
    for place in np.unique(places[counted]):
        near = counted & (places == place)
        counts[near] = _count_inside(ki67, outlines[near])
    ki67_x, ki67_y = transform.to_moving(centres).T
    return patches.assign(
        ki67_x=ki67_x,
        ki67_y=ki67_y,
        in_section=in_section,
        confidence=confidence,
        on_slide=on_slide,
        negative_px=counts[:, 0].astype(int),
        positive_px=counts[:, 1].astype(int),
        ki67_cover=counts[:, 2],
        outline=np.where(counted, shapely.polygons(outlines * ki67.scale), np.array(None)),
    )


def _count_inside(ki67: Pyramid, outlines: NDArray[np.float64]) -> list[tuple[int, int, float]]:
    """Negative pixels, positive pixels and cell cover, for (n, points, 2) outlines."""
    radius = cell_radius_px(ki67.mean_mpp)
    wide = box_round(outlines).grown(radius)
    classes = ki67.read(wide)[..., 0]
    cells, found = cellular(classes, radius_px=radius), []
    for outline in outlines:
        box = box_round(outline)
        at, inside = box.within(wide), _centres_inside(outline - (box.x0, box.y0), box.shape)
        counts = np.bincount(classes[at][inside], minlength=len(StainClass))
        cover = cells[at][inside].mean()
        found.append((counts[StainClass.NEGATIVE], counts[StainClass.POSITIVE], cover))
    return found


def _centres_inside(outline: NDArray[np.float64], shape: tuple[int, int]) -> NDArray[np.bool_]:
    """OpenCV's fill takes in the outline itself, which would count a neighbour's pixels too."""
    (x0, y0), (x1, y1) = outline.T, np.roll(outline, 1, axis=0).T
    y = np.arange(shape[0])[:, None] + 0.5
    rows, edges = np.nonzero((y0 <= y) != (y1 <= y))
    x = x0[edges] + (rows + 0.5 - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, np.ceil(x - 0.5).astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def box_round(points: NDArray[np.float64]) -> Box:
    """The pixels that (..., 2) points fall in."""
    low, high = np.floor(extremes(points)).astype(int)
    return Box(*low.tolist(), *(high + 1).tolist())
