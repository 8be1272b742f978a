"""Whether an outline on a slide's H&E section lies on tissue that is registered."""

import math

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.errors import SlideError
from ki67dask.registration.pieces import repaired
from ki67dask.registration.request import Registration
from ki67dask.registration.transform import CONFIDENT
from ki67dask.slides.region import Region

LEAST_REGISTERED = 0.8  # of the tissue in the outline; with less, there is no figure
_UNRELATED = 0.1  # Below this local confidence, the slides look no more alike than any two.
_SAMPLES = 20_000


def outline_shares(region: Region, registration: Registration) -> tuple[float, float]:
    """The registered and the confident share of the H&E tissue in `region`.

    Raises `SlideError` if too little is registered for a figure to stand for the outline.
    """
    transform, pieces = registration.transform, registration.record["sections"]
    assert transform
    outlines = [shapely.Polygon(one["outline"]) for one in pieces if len(one["outline"]) > 2]
    tissue = shapely.union_all(repaired(outlines)).intersection(region.area)
    points = _points_in(tissue)
    if not len(points):
        raise SlideError(
            f"{region.path} holds no tissue of the H&E slide; give an outline that was drawn on "
            "that slide, in its full-resolution pixels."
        )
    confidence = transform.confidence_at(points) * transform.covers(points)
    registered = float(np.mean(confidence > 0))
    if registered < LEAST_REGISTERED:
        raise SlideError(
            f"{math.floor(100 * registered)}% of the tissue in {region.path} is registered, and a "
            f"figure needs {LEAST_REGISTERED:.0%}; outline only fragments that registered, or draw "
            "the region on the slide itself and give it as roi."
        )
    if np.median(confidence) < _UNRELATED:
        raise SlideError(
            f"The two slides do not match in most of {region.path}; draw the region on the slide "
            "itself, and give it as roi."
        )
    return round(registered, 3), round(float(np.mean(confidence >= CONFIDENT)), 3)


def _points_in(area: shapely.Geometry) -> NDArray[np.float64]:
    """On an even grid, which is laid only over each part, since they may lie far apart."""
    step, points = math.sqrt(area.area / _SAMPLES), [np.zeros((0, 2))]
    for part in shapely.get_parts(area):
        if part.area:
            x0, y0, x1, y1 = part.bounds
            x, y = np.mgrid[x0 + step / 2 : x1 : step, y0 + step / 2 : y1 : step].reshape(2, -1)
            points.append(np.column_stack([x, y])[shapely.contains_xy(part, x, y)])
    return np.concatenate(points)
