"""Where a fitted transform can be trusted."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ki67dask.registration.deform import Pairing, measure_nodes
from ki67dask.registration.density import EVEN, PIXELS_ALIKE, Plane, blurred
from ki67dask.registration.field import ShiftField
from ki67dask.registration.matching import NODE_PX, REACH_PX, node_means, smooth_nodes
from ki67dask.registration.pieces import disc

_BROAD_WEIGHT = 0.5
_WINDOW_NODES = 2.2
_CHANCE_CORRELATION = 0.05  # of unrelated tissue after fitting; twice this at the finest scale
# Windows of coarse detail are wide, so their evidence is capped: it must not hide a local error.
_MIN_LOG_ODDS, _MAX_LOG_ODDS = -4.0, 2.0
_PRIOR_LOG_ODDS = -0.4  # With no evidence either way, a place is not confident.


@dataclass(frozen=True, eq=False)
class Similarity:
    """Of the two patterns at one scale, in a window round each node of `field`."""

    field: ShiftField
    product: Plane
    power: Plane
    usual: float  # the section's median correlation
    usual_power: float
    fitted: float

    @property
    def log_odds(self) -> Plane:
        """The log odds that each node is aligned: that it correlates nearly as well as most."""
        least = max(0.8 * self.usual, self.fitted)
        samples = 4 * math.pi * (_WINDOW_NODES * NODE_PX) ** 2 / PIXELS_ALIKE / self.usual_power
        excess = self.product - (least + self.fitted) / 2 * self.power
        odds = samples * (least - self.fitted) * excess
        return np.asarray(odds.clip(_MIN_LOG_ODDS, _MAX_LOG_ODDS), np.float32)


def measure_similarity(pairing: Pairing, fitted: ShiftField, px: float) -> Similarity:
    """Any two patterns can be deformed to look alike, so the field is smoothed first."""
    field = fitted.on(pairing.fixed_piece, px)
    field = replace(field, shifts=blurred(field.shifts, 2))
    measured = smooth_nodes(measure_nodes(_moments, EVEN, pairing, field), _WINDOW_NODES)
    product, power = measured[..., 0], measured[..., 1] + 1e-3
    inside = field.mask(pairing.fixed_piece) > 0
    usual = float(np.median((product / power)[inside]))
    return Similarity(
        field,
        product,
        power,
        usual,
        float(np.median(power[inside])),
        _CHANCE_CORRELATION * (1 + min(fitted.px / px, 1)),
    )


def _moments(fixed: Plane, moving: Plane) -> Plane:
    near = blurred(moving, 0.7)[REACH_PX:-REACH_PX, REACH_PX:-REACH_PX]
    power = (fixed**2 + near**2 * (fixed != 0)) / 2
    return np.stack([node_means(fixed * near), node_means(power)], -1)


def confidence_map(pairing: Pairing, field: ShiftField, coarsest_px: float) -> Plane:
    """Each node's confidence, from 0 to 1, from the evidence at every octave of detail."""
    octaves = max(1, round(math.log2(coarsest_px / field.px)))
    log_odds, nodes = np.full(field.box.shape, _PRIOR_LOG_ODDS, np.float32), field.nodes
    for px in np.geomspace(coarsest_px, field.px, octaves + 1).tolist():
        similarity = measure_similarity(pairing, field, px)
        log_odds += similarity.field.at(similarity.log_odds, nodes)
    # Distant sections share only broad shapes. Their wide windows would reach across a tear, so
    # each place takes the worst evidence near it.
    broad = measure_similarity(pairing, field, 2 * coarsest_px)
    odds = np.where(
        broad.field.mask(pairing.fixed_piece), broad.log_odds, np.float32(_MAX_LOG_ODDS)
    )
    log_odds += _BROAD_WEIGHT * broad.field.at(
        np.asarray(cv2.erode(odds, disc(2)), np.float32), nodes
    )
    return np.asarray(0.5 + 0.5 * np.tanh(log_odds / 2), np.float32)
