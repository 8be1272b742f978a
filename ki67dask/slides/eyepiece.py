"""The round field of a photograph through an eyepiece. Its dim rim would read as stain."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.glass import estimate_glass
from ki67dask.slides.shading import LARGEST_PX
from ki67dask.slides.survey import Survey

_SMALLEST_RADIUS, _SHORTEST_RIM = 8, 24  # in cells
_RIM_FALL = 0.9  # Light that falls below this share within two cells is at the rim.


@dataclass(frozen=True)
class Eyepiece:
    """The well-lit circle, in pixels. It may reach past the picture's edges."""

    x: float
    y: float
    radius: float

    def outside(self, box: Box) -> NDArray[np.bool_]:
        y, x = np.ogrid[box.y0 : box.y1, box.x0 : box.x1]
        return np.asarray(np.hypot(x - self.x, y - self.y) > self.radius)


def find_eyepiece(survey: Survey) -> Eyepiece | None:
    """Fit a circle to the edge of the light, and draw it in to where the light starts to fall."""
    if max(survey.grid.box.shape) > LARGEST_PX:
        return None
    light = survey.brightest * (survey.whitened == 0)
    lit = light > 0.45 * np.mean(estimate_glass(survey))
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
    rings = np.hypot(columns - x, rows - y).astype(int)
    beyond, centred = lit[rings > radius + 1], 0 < x < lit.shape[1] and 0 < y < lit.shape[0]
    is_round = radius >= _SMALLEST_RADIUS and error < 0.5 + 0.015 * radius
    if not (centred and is_round and len(beyond) and beyond.mean() < 0.1):
        return None
    last = int(radius)
    gaps = [np.quantile(light[rings == ring], 0.75) for ring in range(last + 1)]
    while last > 0.7 * radius and gaps[last] < _RIM_FALL * gaps[last - 2]:
        last -= 1
    return Eyepiece(float(x) * CELL_PX, float(y) * CELL_PX, last * CELL_PX)
