"""How well two patterns agree at each small shift, node by node, and the shifts that follow."""

from collections.abc import Callable
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.registration.density import Plane

NODE_PX = 6  # a node stands for a square of this side
REACH_PX = 4
_SHARPNESS = 11.0  # the log odds of a shift, for each unit of agreement
_OFFSETS = np.arange(-REACH_PX, REACH_PX + 1, dtype=np.float32)


def node_means(plane: Plane) -> Plane:
    nodes = (plane.shape[1] // NODE_PX, plane.shape[0] // NODE_PX)
    return np.asarray(cv2.resize(plane, nodes, interpolation=cv2.INTER_AREA), np.float32)


def agreement(fixed: Plane, moving: Plane) -> Plane:
    """The mean product in each node's square, as (rows, columns, y shift, x shift).

    `moving` is `REACH_PX` larger than `fixed` on every side.
    """
    (height, width), side = fixed.shape, range(len(_OFFSETS))
    rows, means = height // NODE_PX, np.full(NODE_PX, 1 / NODE_PX**2, np.float32)
    bands, volume = fixed.reshape(rows, NODE_PX, width), []
    for y, x in product(side, side):
        shifted = moving[y : y + height, x : x + width].reshape(bands.shape)
        volume.append(np.einsum("rnw,rnw->rw", bands, shifted).reshape(-1, NODE_PX) @ means)
    return np.ascontiguousarray(np.transpose(volume)).reshape(rows, -1, len(side), len(side))


def smooth_nodes(values: Plane, sigma: float) -> Plane:
    """Averaged over neighbouring nodes."""
    flat = values.reshape(*values.shape[:2], -1)
    smooth = cv2.GaussianBlur(flat, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
    return np.asarray(smooth, np.float32).reshape(values.shape)


def best_shifts(volume: Plane, smooth: Callable[[Plane, Plane], Plane]) -> Plane:
    """(rows, columns, 2) shifts at which `agreement` is high, as regularised by `smooth`.

    Each node pulls towards its best shifts near the current one, by as much as they stand out,
    and "near" narrows round by round. `smooth` is given the shifts and the pulls.
    """
    odds = smooth_nodes(volume, 0.5)
    odds += 0.55 * smooth_nodes(volume, 2.5)
    odds = np.ascontiguousarray(odds.transpose(2, 3, 0, 1))  # NumPy is slow along short axes.
    odds -= odds.max(axis=(0, 1))
    np.exp(np.multiply(odds, _SHARPNESS, out=odds), out=odds)
    shifts, offsets = np.zeros((*volume.shape[:2], 2), np.float32), _OFFSETS[:, None, None]
    for near in np.geomspace(3, 1, 10).tolist():
        x, y = (np.exp(-0.5 / near**2 * (offsets - along) ** 2) for along in cv2.split(shifts))
        pull_x = _mean_offset(np.einsum("yxrc,yrc->xrc", odds, y) * x) - _mean_offset(x)
        pull_y = _mean_offset(np.einsum("yxrc,xrc->yrc", odds, x) * y) - _mean_offset(y)
        shifts = smooth(shifts, np.stack([pull_x, pull_y], -1)).clip(-REACH_PX, REACH_PX)
    return shifts


def _mean_offset(weights: NDArray[np.floating]) -> Plane:
    total = np.einsum("s,src->rc", _OFFSETS, weights)
    return np.asarray(total / (weights.sum(axis=0) + 1e-30), np.float32)
