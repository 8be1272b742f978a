"""The deformation from coarse to fine, for as long as the sections share the detail."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ki67dask.cluster.pool import Pool
from ki67dask.registration.confidence import likeness, local_evidence
from ki67dask.registration.deform import Pairing, deform, measure
from ki67dask.registration.density import EVEN, Plane
from ki67dask.registration.field import Field
from ki67dask.registration.identity import shared_part
from ki67dask.registration.matching import NODE_PX

MOST_NODES = 640**2
_FIRST_PX = 140  # across the section, where the deformation starts
_BOTH_WAYS_PX = 900  # up to where it is fitted from each slide to the other
_SHARED_FROM = 0.12  # of the best octave's correlation; below this, detail is of different cells


@dataclass
class _Descent:
    """Each octave of detail first tests the fit so far, which has not seen it, and then adds."""

    pairing: Pairing
    fit: Field
    pool: Pool
    tests: list[tuple[Field, Plane]] = field(default_factory=list)
    best: float = 0.0

    def octave(self, pixels: list[float]) -> bool:
        """Fit at each of these pixel sizes; False if the finest has nothing to go by."""
        tested = self.fit.on(self.pairing.own, pixels[-1])
        measured = measure(likeness, EVEN, self.pairing, tested, self.pool)
        log_odds, usual = local_evidence(measured, tested.mask(self.pairing.own) > 0)
        self.best = max(self.best, usual)
        if self.tests and usual <= _SHARED_FROM * self.best:
            return False
        self.tests.append((tested, log_odds))
        # After coarse detail that agreed closely, poor detail is averaged over a wider area.
        stiffness = float(np.clip(self.best**2 / max(usual, 1e-3), 1, 4))
        for px in pixels:
            self.fit = deform(self.pairing, self.fit, px, self.pool, stiffness=stiffness)
        return True

    def run(self, octaves: list[list[float]]) -> bool:
        return all(map(self.octave, octaves))


def pixel_range(pairing: Pairing, start: Field) -> tuple[float, float]:
    """The coarsest and the finest pixels to fit in."""
    extent = float(np.ptp(pairing.own.corners, axis=0).prod())
    finest = max(pairing.finest_px(start), math.sqrt(extent / MOST_NODES) / NODE_PX)
    return max(pairing.own.size / _FIRST_PX, finest), finest


def refine(pairing: Pairing, start: Field, pool: Pool, *, rough: bool) -> tuple[Field, Plane]:
    """The fit, and each node's log odds of being in place. A `rough` one is only to look at."""
    coarsest, finest = pixel_range(pairing, start)
    count = 0 if rough else math.ceil(math.log2(coarsest / finest) - 0.2)
    steps = np.geomspace(coarsest, finest, 3 * count + 1).tolist()
    octaves = [steps[:1], *(steps[at : at + 3] for at in range(1, len(steps), 3))]
    coarse = [o for o in octaves if o is octaves[0] or pairing.own.size / o[-1] <= _BOTH_WAYS_PX]
    forward = _Descent(pairing, start, pool)
    goes_on = forward.run(coarse)
    if not rough:
        # Where sections differ, each direction errs in its own way, and their mean errs less.
        back = Pairing(pairing.moving, pairing.other, pairing.fixed, pairing.own)
        back = replace(back, own=shared_part(back, Field.plain(start.inverse_affine)))
        blank = Field.plain(start.inverse_affine).on(back.own, coarsest * start.scale)
        backward = _Descent(back, blank.through(start.inverse(blank.nodes)), pool)
        backward.run([[px * start.scale for px in octave] for octave in coarse])
        nodes = forward.fit.nodes
        forward.fit = forward.fit.through((forward.fit(nodes) + backward.fit.inverse(nodes)) / 2)
    if goes_on:
        forward.run([octave[-1:] for octave in octaves[len(coarse) :]])
    nodes = forward.fit.nodes
    return forward.fit, np.sum([tested.at(odds, nodes) for tested, odds in forward.tests], 0)
