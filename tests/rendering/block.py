"""A block of tissue: the architecture that all its serial sections share. Lengths are in µm."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

STEP_UM = 6.0  # between the samples of a block's maps
FILL = 0.92  # the tissue stays inside an ellipse of this share of the block's sides
TISSUE, NESTS, SHARE, LYMPHOID = range(4)
Field = NDArray[np.float32]


@dataclass(frozen=True)
class Block:
    """`maps` is (y, x, 4). `TISSUE` and `NESTS` are roughly distances to an edge, above 0 inside.

    `SHARE` of the tumour's nuclei are positive, and `LYMPHOID` is the density of lymphocytes.
    """

    maps: Field

    def at(self, points: NDArray[np.floating]) -> Field:
        """The maps at (rows, columns, 2) points, as (rows, columns, 4)."""
        nodes = np.asarray(points / STEP_UM, np.float32)
        glass = (-100.0, 0.0, 0.0, 0.0)
        values = cv2.remap(self.maps, nodes, None, cv2.INTER_LINEAR, borderValue=glass)
        return np.asarray(values)


def plan_block(size_um: tuple[float, float], *, share: float, spread: float, seed: int) -> Block:
    """Lay out (width, height) µm. `spread` is the deviation of the regions' shares, in logits."""
    rng = np.random.default_rng([seed, 0])
    columns, rows = (int(side / STEP_UM) + 2 for side in size_um)
    side = min(size_um)

    def field(*octaves: tuple[float, float]) -> Field:
        """Noise of unit variance, from (size in µm, weight) octaves."""
        total = np.zeros((rows, columns), np.float32)
        for size, weight in octaves:
            zoom = max(min(size, side / 3) / STEP_UM, 1)
            coarse = rng.standard_normal((int(rows / zoom) + 4, int(columns / zoom) + 4), "f")
            y, x = (1 + rng.random(2)) * zoom
            place = np.array([[zoom, 0, -x], [0, zoom, -y]])
            total += weight * cv2.warpAffine(coarse, place, (columns, rows), flags=cv2.INTER_CUBIC)
        return np.asarray((total - total.mean()) / total.std(), np.float32)

    maps = np.empty((rows, columns, 4), np.float32)
    y, x = (np.linspace(-1, 1, n, dtype=np.float32) for n in (rows, columns))
    bays = np.logaddexp(0, 2 * field((side / 4, 1), (side / 12, 0.35), (100, 0.06)))
    outline = (FILL - 0.05 * bays - np.hypot(x, y[:, None])) * side / 2
    lumina = 40 * (1.75 - field((70, 1), (200, 0.7), (700, 0.5)))
    maps[..., TISSUE] = np.minimum(outline, lumina)
    septa = 50 * (np.abs(field((700, 1), (200, 0.3), (50, 0.06))) - 0.07)
    nests = 35 * (1 + field((50, 0.8), (140, 1), (450, 0.7), (1800, 0.7)))
    maps[..., NESTS] = np.minimum(nests, 4 * septa)
    maps[..., SHARE] = expit(logit(share) + spread * field((600, 1), (2000, 0.7)))
    maps[..., LYMPHOID] = expit(3 * field((150, 1), (800, 1)) - 5)
    return Block(maps)
