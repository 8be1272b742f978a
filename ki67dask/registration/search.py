"""Where one piece lies on another: every angle, both mirrorings and a given scale, by FFT."""

import math
from functools import partial, reduce
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.registration.deform import Pairing
from ki67dask.registration.density import BROAD, EVEN, Band, Density, Plane, grid_points, pattern
from ki67dask.registration.field import ShiftField
from ki67dask.registration.pieces import Piece

SIZE_PX = 72  # of the smaller piece. Finer detail would need finer steps of angle and scale.
_INNER_PX = 48
LONGEST_PX = 240
WIDEST_PX = 900
SCALE_STEP = 1.08
NEAR_DEGREES = 30
_SHADE = 0.2  # the weight of a torn part's dark and pale areas, beside that of its pattern
_POSES = 4  # kept for each scale


class Pose(NamedTuple):
    field: ShiftField
    score: float  # comparable across scales


def around(scale: float, steps: int) -> list[float]:
    return [scale * SCALE_STEP**step for step in range(-steps, steps + 1)]


def search(
    pairing: Pairing,
    scale: float,
    near: ShiftField | None = None,
    *,
    confine: float = 0,
    broad: bool = False,
) -> list[Pose]:
    """The best few poses at `scale` moving pixels to a fixed one, and turned about as `near`.

    `confine` is the correlation that a torn part loses by lying wholly off the other piece.
    `broad` goes by dark and pale areas, as is always done for such a part.
    """
    fixed, own = pairing.fixed, pairing.fixed_piece
    moving, other = pairing.moving, pairing.moving_piece
    broad = broad or pairing.inner
    if other.size >= scale * own.size:
        return _place(fixed, own, moving, other, scale, near, confine, broad)
    back = near and ShiftField.plain(near.inverse_affine)
    return [
        Pose(ShiftField.plain(pose.field.inverse_affine), pose.score)
        for pose in _place(moving, other, fixed, own, 1 / scale, back, confine, broad)
    ]


def _place(
    fixed: Density,
    own: Piece,
    moving: Density,
    other: Piece,
    scale: float,
    near: ShiftField | None,
    confine: float,
    broad: bool,
) -> list[Pose]:
    """Turn the smaller piece, `own`, and slide it over the other."""
    across, band = (_INNER_PX, BROAD) if broad else (SIZE_PX, EVEN)
    px = max(own.size / across, own.diagonal / LONGEST_PX, other.diagonal / scale / WIDEST_PX)
    small, small_mask, into_small = _view(fixed, own, px, band)
    large, large_mask, into_large = _view(moving, other, px * scale, band)
    layers = [(small, large)]
    if broad:
        weight = np.sum(small**2) / small_mask.sum()
        # These add up to minus the squared difference of shade, and the share that is inside.
        here, there = fixed.shade(own, px), moving.shade(other, px * scale)
        inside = confine * large_mask - _SHADE * there**2 / 2
        layers += [(_SHADE * weight * here, there), (weight * small_mask, inside)]
    reach = np.hypot(*(np.concatenate(own.outlines) - own.corners.mean(0)).T).max() / px + 2
    rows, columns = (cv2.getOptimalDFTSize(int(max(n + reach / 2, 2 * reach))) for n in large.shape)
    left, top = (columns - large.shape[1]) // 2, (rows - large.shape[0]) // 2
    canvas = np.zeros((rows, columns), np.float32)
    spectra = []
    for _, layer in layers:
        canvas[top : top + large.shape[0], left : left + large.shape[1]] = layer
        spectra.append(cv2.dft(canvas))
    noise = math.sqrt(np.sum(small**2) * np.sum(large**2) / (np.count_nonzero(large) + 1)) + 1e-6

    half_turn = math.ceil(math.pi * reach / 4.5)
    side, centre = int(2 * reach) | 1, (np.array(small.shape[::-1]) - 1) / 2
    side = min(side, (min(rows, columns) - 1) | 1)
    scores = np.zeros((2, 2 * half_turn))
    affines = np.zeros((2, 2 * half_turn, 2, 3))
    canvas[:] = 0
    for mirrored in (0, 1):
        for step in range(half_turn):
            cos, sin = math.cos(math.pi * step / half_turn), math.sin(math.pi * step / half_turn)
            linear = np.array([[cos, -sin], [sin, cos]]) * (1 - 2 * mirrored, 1)
            wanted = [not near or near.turn_to(sign * linear) < NEAR_DEGREES for sign in (1, -1)]
            if not any(wanted):
                continue
            turn = np.column_stack([linear, side // 2 - linear @ centre])
            turned = []
            for layer, _ in layers:
                canvas[:side, :side] = cv2.warpAffine(layer, turn, (side, side))
                turned.append(cv2.dft(canvas))
            # Convolving is correlating with the piece turned by a further 180°.
            for at, sign in compress(((step, 1), (step + half_turn, -1)), wanted):
                multiply = partial(cv2.mulSpectrums, flags=0, conjB=sign > 0)
                product = reduce(cv2.add, map(multiply, spectra, turned))
                _, peak, _, place = cv2.minMaxLoc(cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT))
                middle = (np.array(place) + sign * (side // 2)) % (columns, rows) - (left, top)
                scores[mirrored, at] = peak / (rows * columns * noise)
                affines[mirrored, at] = np.column_stack(
                    [sign * linear, middle - sign * linear @ centre]
                )
    peaks = (scores >= np.roll(scores, 1, 1)) & (scores >= np.roll(scores, -1, 1))
    peaks &= affines.any(axis=(2, 3))
    from_large = np.linalg.inv(into_large)
    best = np.argsort(-scores[peaks], kind="stable")[:_POSES]
    maps = [(from_large @ np.vstack([a, (0, 0, 1)]) @ into_small)[:2] for a in affines[peaks][best]]
    return list(map(Pose, map(ShiftField.plain, maps), scores[peaks][best].tolist()))


def _view(
    density: Density, piece: Piece, px: float, band: Band
) -> tuple[Plane, Plane, NDArray[np.float64]]:
    """The piece's pattern, its mask, and the (3, 3) map from the pyramid to their indices."""
    origin, box = piece.view(px)
    detail = pattern(density.sample(grid_points(origin, px, box), px), band)
    x, y = -origin / px - 0.5
    into = np.array([[1 / px, 0, x], [0, 1 / px, y], [0, 0, 1]])
    return detail * piece.mask(origin, px, box, rim=2), piece.mask(origin, px, box), into
