"""The outline of a slide's tumour: the ground that its tumour nuclei stand on."""

import math

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.geometry import Box

SQUARE_UM = 12.0
FEWEST_IN_NEST = 5  # Lone nuclei are counted, but get no outline.
SMALLEST_HOLE_UM2 = 5000.0


class TumourArea:
    def __init__(self, bounds: Box, mpp: tuple[float, float]) -> None:
        self._bounds, self._square_px = bounds, SQUARE_UM / np.array(mpp)
        columns, rows = (math.ceil(n) for n in (bounds.width, bounds.height) / self._square_px)
        self._counts = np.zeros((rows + 4, columns + 4), np.uint8)  # with a margin of two

    def add(self, nuclei: NDArray[np.void]) -> None:
        columns, rows = (np.column_stack([nuclei["x"], nuclei["y"]]) // self._square_px + 2).T
        np.add.at(self._counts, (rows.astype(int), columns.astype(int)), 1)

    def outline(self) -> shapely.Geometry:
        """In the source's pixels. It passes half a square or more from each nucleus."""
        square = np.ones((3, 3), np.uint8)
        covered = cv2.dilate(np.minimum(self._counts, 1), square)
        _, numbered = cv2.connectedComponents(covered)
        nests, held = np.asarray(numbered, np.int32), self._counts > 0
        large = np.bincount(nests[held], self._counts[held], nests.max() + 1) >= FEWEST_IN_NEST
        rims, family = cv2.findContours(
            large[nests].view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
        )
        rings = [(rim[:, 0] - 1.5) * self._square_px for rim in rims]
        holes: dict[int, list[NDArray[np.float64]]] = {}
        for index, rim in enumerate(rims):
            if (parent := int(family[0, index, 3])) < 0:
                holes.setdefault(index, [])
            elif cv2.contourArea(rim) * SQUARE_UM**2 >= SMALLEST_HOLE_UM2:
                holes.setdefault(parent, []).append(rings[index])
        polygons = [shapely.Polygon(rings[index], own) for index, own in holes.items()]
        whole = shapely.make_valid(
            shapely.MultiPolygon(polygons), method="structure", keep_collapsed=False
        )
        return whole.intersection(shapely.box(0, 0, self._bounds.width, self._bounds.height))
