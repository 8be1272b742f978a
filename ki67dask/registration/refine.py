"""The deformation from coarse to fine, for as long as the sections share the detail."""

import math

import numpy as np

from ki67dask.registration.confidence import measure_similarity
from ki67dask.registration.deform import Pairing, deform
from ki67dask.registration.field import ShiftField
from ki67dask.registration.flow import optical_flow
from ki67dask.registration.matching import NODE_PX
from ki67dask.registration.splitting import is_long

MOST_NODES = 640**2
_COARSE_PX, _FINE_PX = 140, 680  # across the section
_SHARED_FROM = 0.12  # of coarse detail's correlation; below this, detail is of different cells
_FITTED_NOISE = 0.06  # the correlation that the steps before give to unrelated detail


def pixel_range(pairing: Pairing, start: ShiftField) -> tuple[float, float]:
    """The coarsest and the finest pixels to fit in."""
    extent = float(np.ptp(pairing.fixed_piece.corners, axis=0).prod())
    finest = max(start.finest_px, math.sqrt(extent / MOST_NODES) / NODE_PX)
    return max(pairing.size / _COARSE_PX, finest), finest


def bend(pairing: Pairing, field: ShiftField) -> ShiftField:
    """A stiff fit. Coarse shapes grow and shrink through a block, and mislead a flexible one."""
    coarsest, _ = pixel_range(pairing, field)
    if is_long(pairing.fixed_piece):  # A core may lie a whole width from where any pose puts it.
        for px in (4 * coarsest, 4 * coarsest, 2.5 * coarsest, 2.5 * coarsest):
            field = deform(pairing, field, px, stiffness=1.6)
    for px in (1.4 * coarsest, 1.4 * coarsest, coarsest):
        field = deform(pairing, field, px, stiffness=3)
    return field


def refine(pairing: Pairing, bent: ShiftField) -> ShiftField:
    coarsest, finest = pixel_range(pairing, bent)
    first = max(pairing.size / _FINE_PX, 1.2 * finest)
    octaves = math.ceil(math.log2(first / 1.2 / finest) - 0.3)
    coarse = max(measure_similarity(pairing, bent, px).usual for px in (coarsest, coarsest / 2))
    if is_long(pairing.fixed_piece):  # Where stains differ at its edges, flow would narrow a core.
        field = deform(pairing, bent, math.sqrt(coarsest * first), stiffness=2)
    else:
        field = bent.on(pairing.fixed_piece, first)
        field = field.through(optical_flow(pairing, bent, field.nodes))
    for step, px in enumerate([first, *np.geomspace(first / 1.2, finest, octaves + 1).tolist()]):
        usual = measure_similarity(pairing, field, px).usual
        if step > 1 and usual <= max(_SHARED_FROM * coarse, _FITTED_NOISE):
            break
        # After coarse detail that agreed closely, poor detail is averaged over a wider area.
        stiffness = float(np.clip(coarse**2 / max(usual, 1e-3), 1, 4))
        field = deform(pairing, field, px, stiffness=stiffness)
    return field
