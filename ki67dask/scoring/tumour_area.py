"""The outline of a slide's tumour: the area that its tumour nuclei cover."""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.geometry import Box

SQUARE_UM = 12.0
FEWEST_IN_NEST = 5  # Lone nuclei are counted, but get no outline.
SMALLEST_HOLE_UM2 = 5000.0


def tumour_area(
    x: NDArray[np.floating], y: NDArray[np.floating], bounds: Box, mpp: tuple[float, float]
) -> shapely.Geometry:
    """In the source's pixels, as the nuclei are. It clears each by half a square or more."""
    square_px = SQUARE_UM / np.array(mpp)
    places = (np.column_stack([x, y]) // square_px).astype(int)
    if not len(places):
        return shapely.Polygon()
    first = places.min(axis=0) - 2
    counts = np.zeros((places.max(axis=0) + 3 - first)[::-1], np.uint8)
    np.add.at(counts, tuple((places - first).T[::-1]), 1)
    square = np.ones((3, 3), np.uint8)
    covered = cv2.dilate(np.minimum(counts, 1), square)
    _, numbered = cv2.connectedComponents(covered)
    nests, held = np.asarray(numbered, np.int32), counts > 0
    large = np.bincount(nests[held], counts[held], nests.max() + 1) >= FEWEST_IN_NEST
    contours, hierarchy = cv2.findContours(
        large[nests].view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    rings = [(contour[:, 0] + first + 0.5) * square_px for contour in contours]
    holes: dict[int, list[NDArray[np.float64]]] = {}
    for index, contour in enumerate(contours):
        if (parent := int(hierarchy[0, index, 3])) < 0:
            holes.setdefault(index, [])
        elif cv2.contourArea(contour) * SQUARE_UM**2 >= SMALLEST_HOLE_UM2:
            holes.setdefault(parent, []).append(rings[index])
    polygons = [shapely.Polygon(rings[index], own) for index, own in holes.items()]
    whole = shapely.make_valid(
        shapely.MultiPolygon(polygons), method="structure", keep_collapsed=False
    )
    return whole.intersection(shapely.box(0, 0, bounds.width, bounds.height))
