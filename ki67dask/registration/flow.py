"""The deformation at middle scales, by dense optical flow, which also follows broad shading."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.registration.deform import Pairing
from ki67dask.registration.density import Plane, blurred, grid_points, interpolated
from ki67dask.registration.field import ShiftField

_ACROSS_PX = 500
_PATCH_PX = 14
_FEWEST_PX = 8 * _PATCH_PX  # for its three levels


def optical_flow(
    pairing: Pairing, start: ShiftField, nodes: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Where `nodes` lie on the moving slide, by DIS (Kroeger et al., 2016) from `start`."""
    own = pairing.fixed_piece
    px = max(pairing.size / _ACROSS_PX, own.diagonal / (4 * _ACROSS_PX), start.finest_px)
    origin, box = own.view(px)
    box = box.grown(max(0, _FEWEST_PX - min(box.shape)) // 2 + 1)
    points, inside = grid_points(origin, px, box), own.mask(origin, px, box) > 0
    there = pairing.moving.sample(start(points), px * start.scale)
    stains = np.stack([pairing.fixed.sample(points, px), there])
    if pairing.inner:  # Both get the same blank round the torn part, which would else be an edge.
        stains[:, np.isnan(stains).any(axis=0)] = np.nan
    fixed, moving = (_standardised(stain, inside) for stain in stains)
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    dis.setFinestScale(0)
    dis.setCoarsestScale(2)
    dis.setPatchSize(_PATCH_PX)
    dis.setPatchStride(_PATCH_PX // 4)
    still = np.zeros((*box.shape, 2), np.float32)
    flow = blurred(np.asarray(dis.calc(fixed, moving, still), np.float32), 3)
    where = (nodes - points[0, 0]) / px
    return start(nodes + px * interpolated(flow, where, borderMode=cv2.BORDER_REPLICATE))


def _standardised(stain: Plane, inside: NDArray[np.bool_]) -> NDArray[np.uint8]:
    values = stain[inside & np.isfinite(stain)]
    mean, spread = (values.mean(), values.std()) if values.size else (0, 1)
    scores = np.nan_to_num((stain - mean) / (spread + 1e-3))
    return np.asarray((128 + 40 * scores).clip(0, 255), np.uint8)
