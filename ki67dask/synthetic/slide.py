"""Write a rendered section as a scanner would: a tiled JPEG TIFF, with its truth beside it."""

from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile
from numpy.typing import NDArray

from ki67dask.geometry import Box, ceil_div
from ki67dask.synthetic.morphology import RENDER_MPP, Morphology
from ki67dask.synthetic.paint import paint_background, paint_cells
from ki67dask.synthetic.scanner import Scanner, scan
from ki67dask.synthetic.section import SectionPlan, plan_section

TILE_PX = 512
HALO_PX = 8  # for the scanner's blur
Painter = Callable[[SectionPlan, Box, NDArray[np.float32]], None]  # adds to the stains


def photograph(
    section: SectionPlan, box: Box, scanner: Scanner, *, zoom: int = 1, add: Painter | None = None
) -> NDArray[np.uint8]:
    """A box of a section as RGB, at `zoom` times the resolution that it is planned at."""
    wide = box.grown(HALO_PX)
    rng = np.random.default_rng([section.seed, box.x0, box.y0])
    stains = paint_background(section, wide)
    paint_cells(section, wide, stains)
    if add:
        add(section, wide, stains)
    rgb = scan(np.maximum(stains, 0), scanner, rng)
    rgb = np.asarray(cv2.resize(rgb, None, None, zoom, zoom, cv2.INTER_CUBIC), np.uint8)
    return rgb[box.finer(zoom).within(wide.finer(zoom))]


def render_slide(
    path: Path,
    shape: tuple[int, int],
    *,
    morphology: Morphology | None = None,
    zoom: int = 1,
    margin: float = 0.05,
    seed: int = 0,
) -> pd.DataFrame:
    """Write a slide of (height, width) pixels of 0.5 / `zoom` µm; `zoom` is 1, 2 or 4.

    Returns its tumour nuclei as `x, y, label`. `margin` is the share of each side left as glass.
    """
    planned = (ceil_div(shape[0], zoom), ceil_div(shape[1], zoom))
    section = plan_section(planned, morphology or Morphology(), seed=seed, margin=margin)

    def tiles() -> Iterator[NDArray[np.uint8]]:
        for box in Box.of_shape(planned).tiles(TILE_PX // zoom):
            yield photograph(section, box, Scanner(), zoom=zoom)

    write_tiles(path, tiles(), shape, RENDER_MPP / zoom)
    nuclei = section.tumour_nuclei
    labels = np.where(nuclei["positive"], "positive", "negative")
    return pd.DataFrame({"x": nuclei["x"] * zoom, "y": nuclei["y"] * zoom, "label": labels})


def write_tiles(
    path: Path, tiles: Iterator[NDArray[np.uint8]], shape: tuple[int, int], mpp: float
) -> None:
    """`tiles` are `TILE_PX` square, and come row by row."""
    tifffile.imwrite(
        path,
        tiles,
        shape=(*shape, 3),
        dtype=np.uint8,
        tile=(TILE_PX, TILE_PX),
        compression="jpeg",
        compressionargs={"level": 90},
        resolution=(1e4 / mpp,) * 2,
        resolutionunit="centimeter",
        metadata=None,
    )
