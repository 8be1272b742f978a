"""A pyramid that ki67dask wrote, as lazy xarray levels or box by box."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.errors import SlideError
from ki67dask.geometry import Box
from ki67dask.slides.ome_zarr import check_stamp, level_bounds, open_group, open_level, read_box
from ki67dask.slides.opener import is_zarr
from ki67dask.storage.locations import AnyPath, Location, locate

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True)
class Pyramid:
    path: Location
    bounds: Box
    mpp: tuple[float, float] | None  # a pixel's width and height at level 0
    scale: tuple[float, float] = (1.0, 1.0)  # the same, in pixels of the source slide

    @property
    def mean_mpp(self) -> float:
        assert self.mpp, "only a slide with a pixel size is scored"
        return float(np.sqrt(self.mpp[0] * self.mpp[1]))

    @property
    def level_count(self) -> int:
        return len(level_bounds(self.bounds))

    def level_within(self, side_px: float) -> tuple[int, Box]:
        """The finest level with no side over `side_px` (a chunk's or more), and its extent."""
        levels = enumerate(level_bounds(self.bounds))
        return next((level, box) for level, box in levels if max(box.shape) <= side_px)

    def read(self, box: Box, level: int = 0) -> NDArray[Any]:
        """(y, x, channel) pixels; white outside the image, and where glass was left out."""
        planes = read_box(open_level(self.path, level, "r"), box)
        return np.atleast_3d(cv2.merge(list(planes)))

    @property
    def levels(self) -> list[xarray.DataArray]:
        """Each level as a lazy (c, y, x) array.

        Coordinates are those of pixel centres from the slide's top left corner: in µm, or in
        pixels of level 0 if the pixel size is unknown.
        """
        import dask.array
        import xarray

        unit = {"units": "µm" if self.mpp else "px"}
        levels = []
        for level in range(self.level_count):
            data = dask.array.from_zarr(open_level(self.path, level, "r"))
            coords = {
                axis: (axis, (np.arange(size) + 0.5) * step * 2**level, unit)
                for axis, size, step in zip(
                    "xy", data.shape[:0:-1], self.mpp or (1, 1), strict=True
                )
            }
            levels.append(xarray.DataArray(data, coords, ("c", "y", "x"), f"level {level}"))
        return levels


def open_pyramid(path: AnyPath) -> Pyramid:
    """Open a store from `convert`, or the working pyramid in a slide's result folder."""
    path = locate(path)
    ours = check_stamp(path, dict(open_group(path, "r").attrs)) if is_zarr(path) else {}
    if not ours:
        raise SlideError(f"{path} is not a pyramid that ki67dask wrote; convert it first.")
    bounds = Box.of_shape(open_level(path, 0, "r").shape[1:])
    return Pyramid(path, bounds, ours["mpp"] and tuple(ours["mpp"]), tuple(ours["scale"]))
