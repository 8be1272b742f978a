"""The part of a slide that was marked, from the outlines in the marks' own file."""

from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.errors import UsageError
from ki67dask.slides.annotation_files import Annotations
from ki67dask.slides.features import CLASS_PREFIX, is_ignored, is_result, kind_of
from ki67dask.slides.region import Outline, Region, join_outlines, outlines_in
from ki67dask.storage.locations import Location

# An outline round marked fields is itself marked if over this share of its marks lie beyond them.
_OWN_MARKS = 0.2


def marked_region(source: Annotations, xy: NDArray[np.float64], path: Location) -> Region | None:
    """The outlines that hold the marks at `xy`, whatever their class. None if there are none."""
    every = outlines_in(source, path)
    outlines = [one for one in every if not is_result(one.feature)]
    ignored = [one for one in outlines if is_ignored(one.feature)]
    kept = [one for one in outlines if not is_ignored(one.feature)]
    # Our own export has nuclei only in the area that was counted.
    counted = [
        Outline({}, one.area) for one in every if one.label == f"{CLASS_PREFIX} area counted"
    ]
    drawn = [one for one in kept if kind_of(one.feature) == "annotation"] or kept or counted
    if not drawn and not ignored:
        return None
    tree, taken, fields = shapely.STRtree(shapely.points(xy)), np.zeros(len(xy), bool), []
    for outline in sorted(drawn, key=lambda one: one.area.area):
        inside = tree.query(outline.area, predicate="intersects")
        if np.count_nonzero(~taken[inside]) > _OWN_MARKS * len(inside):
            taken[inside] = True
            fields.append(outline)
    if drawn and not fields:
        raise UsageError(
            f"{path} has outlines, but no mark inside them; outline the fields that you marked, or "
            "export the points alone."
        )
    return replace(join_outlines(fields + ignored, source, path).with_apart(), named=())
