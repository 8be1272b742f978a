"""The round field of a photograph through an eyepiece. Its dim rim would read as stain."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.glass import estimate_glass
from ki67dask.slides.shading import LARGEST_PX
from ki67dask.slides.survey import Survey
from ki67dask.slides.unscanned import FRINGE_PX

Chunks = Iterable[tuple[Box, NDArray[np.uint8]]]
_SMALLEST_RADIUS, _SHORTEST_RIM = 8, 24  # in cells
_RING_PX = 2
_RIM_FALL, _RIM_RINGS = 0.9, 12  # At the rim, light falls below this share within so many rings.


@dataclass(frozen=True)
class Eyepiece:
    """The well-lit circle, in pixels. It may reach past the picture's edges."""

    x: float
    y: float
    radius: float

    def distances(self, box: Box) -> NDArray[np.float64]:
        y, x = np.ogrid[box.y0 : box.y1, box.x0 : box.x1]
        return np.asarray(np.hypot(x - self.x, y - self.y))


def find_eyepiece(survey: Survey, chunks: Chunks) -> Eyepiece | None:
    """Fit a circle to the edge of the light. The picture's `chunks` are read only if it fits."""
    if max(survey.grid.box.shape) > LARGEST_PX:
        return None
    dark = 0.45 * float(np.mean(estimate_glass(survey)))
    lit = (survey.brightest > dark) & (survey.whitened == 0)
    outlines, _ = cv2.findContours(lit.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not outlines:
        return None
    rim = max(outlines, key=cv2.contourArea)[:, 0]
    rim = rim[((rim > 0) & (rim < np.array(lit.shape[::-1]) - 1)).all(axis=1)] + 0.5
    if len(rim) < _SHORTEST_RIM:
        return None
    near = np.ones(len(rim), bool)
    for _ in range(3):  # Dark tissue at the rim makes dents, which are left out of the fit.
        terms = np.column_stack([2 * rim, np.ones(len(rim))])
        x, y, _ = np.linalg.lstsq(terms[near], (rim[near] ** 2).sum(axis=1), rcond=None)[0]
        distances = np.hypot(*(rim - (x, y)).T)
        radius = float(np.median(distances))
        error = np.quantile(abs(distances - radius), 0.75)
        near = abs(distances - radius) <= error
    rows, columns = np.indices(lit.shape) + 0.5
    beyond = lit[np.hypot(columns - x, rows - y) > radius + 1.5]
    centred = 0 < x < lit.shape[1] and 0 < y < lit.shape[0]
    is_round = radius >= _SMALLEST_RADIUS and error < 0.5 + 0.015 * radius
    if not (centred and is_round and len(beyond) and beyond.mean() < 0.2):
        return None
    field = Eyepiece(float(x) * CELL_PX, float(y) * CELL_PX, (radius + 2) * CELL_PX)
    return _inside_the_rim(field, chunks, dark)


def _inside_the_rim(field: Eyepiece, chunks: Chunks, dark: float) -> Eyepiece:
    """Draw the circle in to where the gaps in the tissue are about as bright as further in."""
    count = int(field.radius / _RING_PX)
    greys = np.zeros(count * 256, np.int64)
    for box, rgb in chunks:
        rings = (field.distances(box) / _RING_PX).astype(int)
        cells = 256 * rings + cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        greys += np.bincount(cells[rings < count], minlength=len(greys))
    totals = greys.reshape(count, 256).cumsum(axis=1)
    gaps = (totals < 0.75 * totals[:, -1:]).sum(axis=1)
    last = count - 1
    while last > count / 2 and gaps[last] < max(dark, _RIM_FALL * gaps[last - _RIM_RINGS]):
        last -= 1
    return replace(field, radius=last * _RING_PX - FRINGE_PX)
