"""One step of refinement: of the affine part, or of the deformation, block by block."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.tasks import map_tasks
from ki67dask.geometry import Box
from ki67dask.registration.density import (
    BOLD,
    PATTERN_REACH_PX,
    Band,
    Density,
    Plane,
    blurred,
    grid_points,
    pattern,
)
from ki67dask.registration.field import ShiftField
from ki67dask.registration.matching import NODE_PX, REACH_PX, agreement, best_shifts
from ki67dask.registration.pieces import Piece

BLOCK_NODES = 160
_HALO_NODES = (PATTERN_REACH_PX + REACH_PX) // NODE_PX + 1


@dataclass(frozen=True)
class Pairing:
    """A piece of the fixed slide, and the tissue that it is taken to be on the moving one."""

    fixed: Density
    fixed_piece: Piece
    moving: Density
    moving_piece: Piece
    tissue_size: float = 0  # of all the fixed slide's fragments together

    @property
    def inner(self) -> bool:
        """Whether one piece is taken for a part of the other, so that its outline says nothing."""
        return bool(self.fixed.only or self.moving.only)

    @property
    def size(self) -> float:
        """What sets the scales of fitting: a fragment is about as stiff as its section."""
        return float(np.clip(self.tissue_size, self.fixed_piece.size, 2 * self.fixed_piece.size))


def measure_nodes(
    kernel: Callable[[Plane, Plane], Plane], band: Band, pairing: Pairing, field: ShiftField
) -> Plane:
    """`kernel(fixed, moving)` of the patterns at each node. `moving` has a `REACH_PX` halo."""
    inside = field.mask(pairing.fixed_piece, rim=2)
    tiles = list(field.box.tiles(BLOCK_NODES))
    blocks = [_trimmed(box, inside) for box in tiles if inside[box.slices].any()] or tiles[:1]
    tasks = [(box, field.origin, field.part(box.grown(_HALO_NODES + 1))) for box in blocks]
    match = partial(_match_block, kernel, band, pairing)
    parts = map_tasks("Matching blocks", match, tasks) if len(tasks) > 1 else map(match, tasks)
    whole = np.zeros(0, np.float32)
    for box, part in zip(blocks, parts, strict=True):
        if not whole.size:
            whole = np.zeros(field.box.shape + part.shape[2:], np.float32)
        whole[box.slices] = part
    return whole


def _trimmed(box: Box, inside: Plane) -> Box:
    x, y, width, height = cv2.boundingRect(inside[box.slices].astype(np.uint8))
    return Box(box.x0 + x, box.y0 + y, box.x0 + x + width, box.y0 + y + height)


def _match_block(
    kernel: Callable[[Plane, Plane], Plane],
    band: Band,
    pairing: Pairing,
    block: tuple[Box, NDArray[np.float64], ShiftField],
) -> Plane:
    nodes, origin, field = block
    box, wide = nodes.finer(NODE_PX), nodes.grown(_HALO_NODES).finer(NODE_PX)
    points = grid_points(origin, field.px, wide)
    fixed = pattern(pairing.fixed.sample(points, field.px), band)[box.within(wide)]
    moving = pattern(pairing.moving.sample(field(points), field.px * field.scale), band)
    fixed *= pairing.fixed_piece.mask(origin, field.px, box, rim=2)
    return kernel(fixed, moving[box.grown(REACH_PX).within(wide)])


def fit_affine(pairing: Pairing, start: ShiftField, px: float) -> ShiftField:
    """The affine map near `start`, itself affine, at which the patterns agree best."""
    field = start.on(pairing.fixed_piece, px)
    nodes, weights = field.nodes.reshape(-1, 2), field.mask(pairing.fixed_piece).ravel() + 1e-3
    centre = np.average(nodes, 0, weights)
    basis = np.column_stack([nodes - centre, np.ones(len(nodes))])
    # A needle core says little about stretch across it.
    ridge = np.diag([1, 1, 0]) * weights.sum() * (0.03 * pairing.fixed_piece.diagonal) ** 2
    solve = np.linalg.solve(basis.T * weights @ basis + ridge, basis.T * weights)
    total = np.zeros((3, 2))

    def as_affine(_: Plane, pulls: Plane) -> Plane:
        total[:] += 1.5 * solve @ pulls.reshape(-1, 2)
        return np.asarray(basis @ total, np.float32).reshape(pulls.shape)

    best_shifts(measure_nodes(agreement, BOLD, pairing, field), as_affine)
    linear = px * total[:2].T
    change = np.column_stack([np.eye(2) + linear, px * total[2] - linear @ centre])
    return ShiftField.plain(start.affine @ np.vstack([change, (0, 0, 1)]))


def deform(pairing: Pairing, start: ShiftField, px: float, *, stiffness: float) -> ShiftField:
    """`start`, moved smoothly by up to `REACH_PX` pixels of `px` to where the patterns agree."""
    field = start.on(pairing.fixed_piece, px)
    inside = field.mask(pairing.fixed_piece)[..., None]
    spread = 0.7 * stiffness  # how far a node's pull reaches, in nodes
    share = blurred(inside, spread)[..., None] + 0.05

    def smoothly(shifts: Plane, pulls: Plane) -> Plane:
        return blurred(shifts + 1.2 * blurred(pulls * inside, spread) / share, 0.5 * stiffness**0.7)

    change = px * best_shifts(measure_nodes(agreement, BOLD, pairing, field), smoothly)
    return replace(field, shifts=change + field.at(field.shifts, field.nodes + change)).unfolded()
