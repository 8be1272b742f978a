"""Where a fitted transform can be trusted, judged on detail that it was not fitted to."""

import numpy as np
from numpy.typing import NDArray

from ki67dask.registration.density import Plane
from ki67dask.registration.matching import NODE_PX, REACH_PX, node_means, pooled

_WINDOW_NODES = 3.0
_PIXELS_ALIKE = 10
_FITTED = 0.035  # the correlation that fitting coarser detail gives to unrelated tissue
_SUREST = 4.0  # in log odds: no one scale of detail decides alone
_PRIOR = 0.8  # Featureless tissue between well-matched parts is usually in place.


def likeness(fixed: Plane, moving: Plane) -> Plane:
    """For each node: the patterns' mean product, within a pixel, and their mean square."""
    inner = np.s_[REACH_PX:-REACH_PX, REACH_PX:-REACH_PX]
    near = pooled(moving, 0.7)[inner]
    power = (fixed**2 + near**2 * (fixed != 0)) / 2
    return np.stack([node_means(fixed * near), node_means(power)], -1)


def local_evidence(measured: Plane, inside: NDArray[np.bool_]) -> tuple[Plane, float]:
    """Each node's log odds of being in place, from `likeness`; and the usual correlation.

    A place is compared with the rest of its pair, since some sections were cut far apart.
    """
    product, power = np.moveaxis(pooled(measured, _WINDOW_NODES), -1, 0)
    usual = float(np.median((product / (power + 1e-3))[inside])) if inside.any() else 0.0
    samples = 4 * np.pi * (_WINDOW_NODES * NODE_PX) ** 2 / _PIXELS_ALIKE
    # In place, it would correlate nearly as well as is usual; out of place, only by the fit.
    least = max(0.8 * usual, _FITTED)
    weight = samples / (np.median(power[inside]) + 1e-3) if inside.any() else 0
    log_odds = weight * (least - _FITTED) * (product - (least + _FITTED) / 2 * power)
    return log_odds.clip(-_SUREST, _SUREST), usual


def confidence_of(log_odds: Plane) -> Plane:
    return np.asarray(0.5 + 0.5 * np.tanh((log_odds + _PRIOR) / 2), np.float32)
