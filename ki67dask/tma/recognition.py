"""Whether a slide is an array, when no map says so. Outlines are in µm."""

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.slides.pieces import CORE_RADIUS_UM
from ki67dask.tma.discs import Discs, find_discs, round_pieces
from ki67dask.tma.grid import MOST_CORES, fit_grid

_LARGEST_UM = 1600  # the radius of a core
_LEAST_SHARE = 0.4  # of the tissue


def recognise_cores(outlines: NDArray[np.object_], *, fewest: int) -> Discs | None:
    """None unless much of the tissue is discs of one size."""
    if not 0 < len(outlines) <= 2 * MOST_CORES:
        return None
    areas = shapely.area(outlines)
    radii = np.sqrt(areas / np.pi)
    cores = round_pieces(outlines) & (radii > CORE_RADIUS_UM[0]) & (radii < _LARGEST_UM)
    if cores.any():
        usual = np.quantile(radii[cores], 0.5, weights=radii[cores], method="inverted_cdf")
        cores &= np.abs(np.log(radii / usual)) < 0.25
    if cores.sum() >= fewest and areas[cores].sum() > _LEAST_SHARE * areas.sum():
        return find_discs(outlines)
    if _may_be_touching_cores(outlines, 2 * fewest):
        discs = find_discs(outlines)
        filled = discs.whole.sum() * np.pi * discs.radius**2 > 0.6 * areas.sum()
        return discs if filled and discs.whole.sum() > 2 * fewest and fit_grid(discs) else None
    return None


def _may_be_touching_cores(outlines: NDArray[np.object_], fewest: int) -> bool:
    """Two cores that touch have a waist, and four leave a hole of up to their radius squared."""
    areas = shapely.area(outlines)
    largest = outlines[areas.argmax()]
    radius = shapely.maximum_inscribed_circle(largest).length
    disc = np.pi * radius**2
    if not CORE_RADIUS_UM[0] < radius < _LARGEST_UM or areas.sum() < 0.7 * fewest * disc:
        return False
    sizes = shapely.area(shapely.polygons(shapely.get_rings(shapely.get_parts(largest))))
    holes = np.sum((sizes > 0.1 * radius**2) & (sizes < 1.5 * radius**2))
    if holes >= max(2, 0.12 * areas.max() / disc):
        return True
    middles = shapely.get_parts(shapely.buffer(shapely.simplify(outlines, 10), -0.65 * radius))
    # A needle biopsy has waists too, but what lies between them is long, or of many sizes.
    wide = shapely.area(middles) > 0.2**2 * disc
    short = shapely.minimum_bounding_radius(middles) < 0.5 * radius
    return bool(np.sum(wide & short) * disc > 0.8 * areas.sum())
