"""The outline of a mask, along the edges of its cells."""

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.geometry import runs_of


def mask_outline(mask: NDArray[np.bool_]) -> shapely.Geometry:
    """With x in columns and y in rows. Joining its edges is far quicker than uniting its cells."""
    sides = []
    for cells, order in ((mask, (0, 1)), (mask.T, (1, 0))):
        padded = np.pad(cells, ((1, 1), (0, 0)))
        for edges in (padded[1:] > padded[:-1], padded[1:] < padded[:-1]):
            rows, starts, ends = runs_of(edges)
            sides.append(np.array([(starts, rows), (ends, rows)]).transpose(2, 0, 1)[..., order])
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(np.concatenate(sides))))
    x, y = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    areas = faces[mask[y, x]]
    return areas[0] if len(areas) == 1 else shapely.MultiPolygon(areas.tolist())
