"""A pyramid that ki67dask wrote, as lazy xarray levels or box by box."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.allocator import keep_freed_memory
from ki67dask.errors import SlideError
from ki67dask.geometry import Box
from ki67dask.slides.ome_zarr import check_stamp, open_group, open_level, read_box
from ki67dask.slides.raster import Raster, level_bounds
from ki67dask.slides.reader_choice import is_zarr
from ki67dask.storage.locations import AnyPath, Location, locate

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True, eq=False)
class Pyramid(Raster):
    path: Location

    @property
    def level_count(self) -> int:
        return len(level_bounds(self.bounds))

    def read(self, box: Box, level: int = 0) -> NDArray[Any]:
        """(y, x, channel) pixels; white outside the image, and where glass was left out."""
        keep_freed_memory()
        planes = read_box(open_level(self.path, level, "r"), box)
        return np.atleast_3d(cv2.merge(list(planes)))

    @property
    def levels(self) -> list[xarray.DataArray]:
        """Each level as a lazy (c, y, x) array.

        Coordinates are those of pixel centres from the slide's top left corner: in µm, or in
        pixels of level 0 if the pixel size is unknown.
        """
        import dask.array

        return [
            self.labelled(dask.array.from_zarr(open_level(self.path, n, "r")), f"level {n}", n)
            for n in range(self.level_count)
        ]


def open_pyramid(path: AnyPath) -> Pyramid:
    """Open a store from `convert`, or the working pyramid in a slide's result folder.

    Examples
    --------
    >>> _ = ki67dask.convert("slide.svs", "slide.ome.zarr")
    >>> ki67dask.open_pyramid("slide.ome.zarr").mpp
    (0.5, 0.5)
    """
    path = locate(path)
    stamp = check_stamp(path, dict(open_group(path, "r").attrs)) if is_zarr(path) else {}
    if not stamp:
        raise SlideError(f"{path} is not a pyramid that ki67dask wrote; convert it first.")
    bounds = Box.of_shape(open_level(path, 0, "r").shape[1:])
    return Pyramid(bounds, stamp["mpp"] and tuple(stamp["mpp"]), tuple(stamp["scale"]), path)
