"""Where a fitted transform can be trusted."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ki67dask.registration.deform import Pairing, measure
from ki67dask.registration.density import EVEN, PIXELS_ALIKE, Plane, blurred
from ki67dask.registration.field import Field
from ki67dask.registration.matching import NODE_PX, REACH_PX, node_means, pooled

_WINDOW_NODES = 2.2
_FITTED = 0.05  # the correlation that fitting gives unrelated tissue; twice that in its last pixels
# In log odds. Windows of coarse detail are wide, and must not vouch for a fault within them.
_MOST_AGAINST, _MOST_FOR = -4.0, 2.0
_PRIOR = -0.4  # With no evidence either way, a place is not confident.


@dataclass(frozen=True, eq=False)
class Similarity:
    """Of the two patterns at one scale, in a window round each node of `field`."""

    field: Field
    product: Plane
    power: Plane
    usual: float  # the section's median correlation
    usual_power: float
    fitted: float

    @property
    def log_odds(self) -> Plane:
        """That a node is in place, and correlates nearly as well as is usual for this pair."""
        least = max(0.8 * self.usual, self.fitted)
        samples = 4 * math.pi * (_WINDOW_NODES * NODE_PX) ** 2 / PIXELS_ALIKE / self.usual_power
        excess = self.product - (least + self.fitted) / 2 * self.power
        odds = samples * (least - self.fitted) * excess
        return np.asarray(odds.clip(_MOST_AGAINST, _MOST_FOR), np.float32)


def compare(pairing: Pairing, fitted: Field, px: float) -> Similarity:
    """Any two patterns can be bent to look alike, so the finest bends are taken out first."""
    field = fitted.on(pairing.own, px)
    field = replace(field, shifts=blurred(field.shifts, 2))
    measured = pooled(measure(_moments, EVEN, pairing, field), _WINDOW_NODES)
    product, power = measured[..., 0], measured[..., 1] + 1e-3
    inside = field.mask(pairing.own) > 0
    usual = float(np.median((product / power)[inside]))
    return Similarity(
        field,
        product,
        power,
        usual,
        float(np.median(power[inside])),
        _FITTED * (1 + min(fitted.px / px, 1)),
    )


def _moments(fixed: Plane, moving: Plane) -> Plane:
    near = blurred(moving, 0.7)[REACH_PX:-REACH_PX, REACH_PX:-REACH_PX]
    power = (fixed**2 + near**2 * (fixed != 0)) / 2
    return np.stack([node_means(fixed * near), node_means(power)], -1)


def confidence_map(pairing: Pairing, field: Field, coarsest_px: float) -> Plane:
    """For each node of `field`, from 0 to 1: by the evidence of every octave of detail."""
    octaves = max(1, round(math.log2(coarsest_px / field.px)))
    log_odds, nodes = np.full(field.box.shape, _PRIOR, np.float32), field.nodes
    for px in np.geomspace(coarsest_px, field.px, octaves + 1).tolist():
        similarity = compare(pairing, field, px)
        log_odds += similarity.field.at(similarity.log_odds, nodes)
    return np.asarray(0.5 + 0.5 * np.tanh(log_odds / 2), np.float32)
