"""The pictures of a pair that its report starts from."""

import cv2
import numpy as np
from scipy.ndimage import find_objects

from ki67dask.geometry import Box
from ki67dask.registration.density import Density, grid_points
from ki67dask.registration.transform import Transform
from ki67dask.report.registration_page import Views
from ki67dask.report.registration_pictures import Picture

_SLIDE_PX, _SECTION_PX, _DETAIL_PX = 900, 1200, 360
_DETAILS = 3
_KNOT_PX = 3


def views_of(fixed: Density, moving: Density, transform: Transform | None) -> Views:
    (own, own_scale), (other, other_scale) = _overview(fixed), _overview(moving)
    if not transform or not any(fragment.section.any() for fragment in transform.fragments):
        return Views(own, other, own_scale, other_scale)
    here, there = np.array(fixed.pyramid.scale), np.array(moving.pyramid.scale)
    zoom = np.sqrt(abs(np.linalg.det(transform.affine[:, :2])) * here.prod() / there.prod())

    def both(box: Box, side_px: int) -> tuple[Picture, Picture]:
        px = max(box.shape) / side_px
        size = Box(0, 0, max(1, round(box.width / px)), max(1, round(box.height / px)))
        origin, apart = np.array([box.x0, box.y0]), px / here.max()
        # The transform is smooth, so it is worked out on a coarser grid.
        knots = grid_points(origin, _KNOT_PX * px, size.coarser(_KNOT_PX).grown(1))
        owners = transform.fragment_at(knots)
        warped = np.full((*np.multiply(owners.shape, _KNOT_PX), 3), 255, np.uint8)
        for index, at in enumerate(find_objects(owners + 1)):
            if at:
                cells = Box(at[1].start, at[0].start, at[1].stop, at[0].stop)
                cells = cells.grown(1).clipped(Box.of_shape(owners.shape))
                places = transform.fragments[index].to_moving(knots[cells.slices]) / there
                places = cv2.resize(places, None, None, _KNOT_PX, _KNOT_PX).astype(float)
                own = (owners[cells.slices] == index).repeat(_KNOT_PX, 0).repeat(_KNOT_PX, 1)
                picture = moving.picture(places, apart * zoom)
                np.copyto(warped[cells.finer(_KNOT_PX).slices], picture, where=own[..., None])
        points = cv2.transform(grid_points(origin, px, size), np.diag(1 / here)).astype(float)
        return fixed.picture(points, apart), warped[_KNOT_PX:, _KNOT_PX:][size.slices].copy()

    def nodes(name: str) -> np.ndarray:
        places = [
            one.origin + one.step_px * np.argwhere(getattr(one, name))[:, ::-1]
            for one in transform.fragments
        ]
        return np.concatenate(places).astype(int)

    slide = Box(0, 0, transform.fixed.width, transform.fixed.height)
    inside = nodes("section")
    section = Box(*inside.min(0).tolist(), *(inside.max(0) + 1).tolist()).clipped(slide)
    half = int(min(max(section.shape) / 10, _DETAIL_PX * here.max() / 2)) + 1
    # Chosen at random, and not by confidence, so that the close-ups are a fair sample.
    tissue = nodes("confidence")
    places = tissue[np.random.default_rng(0).permutation(len(tissue))[:200]].tolist()
    boxes: list[Box] = []
    for box in (Box(x, y, x, y).grown(half) for x, y in places):
        clear = all(box.grown(half).clipped(kept).empty for kept in boxes)
        if clear and len(boxes) < _DETAILS and box.clipped(section) == box:
            boxes.append(box)
    details = [(box, *both(box, _DETAIL_PX)) for box in sorted(boxes)]
    return Views(
        own, other, own_scale, other_scale, *both(section, _SECTION_PX), section, details, transform
    )


def _overview(density: Density) -> tuple[Picture, tuple[float, float]]:
    bounds, (x, y) = density.pyramid.bounds, density.pyramid.scale
    px = max(bounds.shape) / _SLIDE_PX
    size = Box(0, 0, max(1, int(bounds.width / px)), max(1, int(bounds.height / px)))
    return density.picture(grid_points(np.zeros(2), px, size), px), (px * x, px * y)
