"""The other section of a registration, warped on to the slide that is shown."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.registration.fragment_map import Coordinates, Side
from ki67dask.registration.transform import Transform
from ki67dask.viewer.deep_zoom import DeepZoom, Tile, encoded, top_zoom

_LATTICE_PX = 4  # of a tile, between the places that the transform is asked for
_UNREGISTERED_GREY = 222


@dataclass(frozen=True)
class Link:
    """From the slide that is shown to the other one."""

    transform: Transform
    side: Side  # of the slide that is shown

    def places(self, tile: Tile, bounds: Box) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
        """For each pixel of a tile, its (x, y) on the other slide, and its fragment or -1."""
        (width, height), transform = tile.size(bounds), self.transform
        rows, columns = (np.arange(-1, side // _LATTICE_PX + 2) for side in (height, width))
        nodes = (np.dstack(np.meshgrid(columns, rows)) + 0.5) * _LATTICE_PX * tile.step
        nodes += tile.area.x0, tile.area.y0
        owners = transform.fragment_at(nodes, self.side).astype(np.int16)
        there: Coordinates = np.zeros_like(nodes)
        carry = transform.to_moving if self.side == "fixed" else transform.to_fixed
        there[owners >= 0] = carry(nodes[owners >= 0])
        # Between two fragments, or at the edge of one, no place can be interpolated.
        square = np.ones((3, 3), np.uint8)
        owners[cv2.dilate(owners, square) != cv2.erode(owners, square)] = -1
        own = slice(_LATTICE_PX, _LATTICE_PX + height), slice(_LATTICE_PX, _LATTICE_PX + width)
        places = cv2.resize(there.astype(np.float32), None, fx=_LATTICE_PX, fy=_LATTICE_PX)
        owned = owners.repeat(_LATTICE_PX, axis=0).repeat(_LATTICE_PX, axis=1)
        return np.asarray(places[own], np.float32), owned[own].astype(np.intp)

    @property
    def scale(self) -> float:
        """The other slide's pixels to one of the shown slide's."""
        scale = math.sqrt(abs(np.linalg.det(self.transform.affine[:, :2])))
        return scale if self.side == "fixed" else 1 / scale


def section_tile(other: DeepZoom, link: Link, tile: Tile, bounds: Box) -> bytes:
    """A JPEG, which is grey where nothing is registered."""
    places, owners = link.places(tile, bounds)
    zoom = min(max(round(math.log2(link.scale * tile.step)), 0), top_zoom(other.slide.bounds))
    rgb = np.full((*owners.shape, 3), _UNREGISTERED_GREY, np.uint8)
    places = places / 2**zoom
    for fragment in np.unique(owners[owners >= 0]).tolist():
        own = owners == fragment
        box = (
            Box.around_points(*places[own].T).grown(1).clipped(other.slide.bounds.coarser(2**zoom))
        )
        if not box.empty:
            x, y = places[..., 0] - box.x0 - 0.5, places[..., 1] - box.y0 - 0.5
            grey = (_UNREGISTERED_GREY,) * 3
            rgb[own] = cv2.remap(other.rgb(box, zoom), x, y, cv2.INTER_LINEAR, borderValue=grey)[
                own
            ]
    return encoded(rgb)
