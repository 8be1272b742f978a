"""JPEG slides of any size at 0.25 µm/px, tiled from one field of Ki67."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask import Box, open_slide
from ki67dask.synthetic.morphology import Morphology
from ki67dask.synthetic.scanner import Scanner
from ki67dask.synthetic.section import plan_section
from ki67dask.synthetic.slide import TILE_PX, photograph, write_tiles

MPP = 0.25
DATA = Path(folder) if (folder := os.environ.get("KI67DASK_TEST_DATA")) else None
TEXTURE = "OS-2" if DATA else "rendered"


@cache
def _field() -> NDArray[np.uint8]:
    if not DATA:
        section = plan_section((1000, 1000), Morphology(), seed=0, margin=0)
        return photograph(section, Box(0, 0, 1000, 1000), Scanner(), zoom=2)
    slide = open_slide(DATA / "slides" / "OS-2-ndpi.ome.tif")
    zoom = slide.require_mpp()[0] / MPP
    return np.asarray(cv2.resize(slide.read(), None, None, zoom, zoom, cv2.INTER_AREA), np.uint8)


def tiled_slide(folder: Path, side: int, *, tissue: float = 1.0) -> Path:
    """A square slide, made once. A square in its middle has the share `tissue` of its area."""
    path = folder / f"{TEXTURE}-{side}-{tissue:.0%}.tif".replace("%", "")
    if not path.exists():
        write_tiles(path.with_suffix(".partial"), _tiles(side, tissue), (side, side), MPP)
        path.with_suffix(".partial").rename(path)
    return path


def _tiles(side: int, tissue: float) -> Iterator[NDArray[np.uint8]]:
    field, rng = _field(), np.random.default_rng(0)
    # Mirrored, so that the copies meet without a seam.
    field = np.pad(field, ((0, len(field)), (0, len(field)), (0, 0)), "symmetric")
    section = Box(0, 0, side, side).grown(-round(side * (1 - tissue**0.5) / 2))
    white = np.percentile(field[::8, ::8], 99.5, axis=(0, 1))
    glass = rng.normal(white, 1, (TILE_PX, TILE_PX, 3)).clip(0, 255).astype(np.uint8)
    for box in Box(0, 0, side, side).tiles(TILE_PX):
        tile, part = glass[: box.height, : box.width].copy(), box.clipped(section)
        if not part.empty:
            rows = field.take(range(part.y0, part.y1), axis=0, mode="wrap")
            tile[part.within(box)] = rows.take(range(part.x0, part.x1), axis=1, mode="wrap")
        yield tile
