"""Paint a serial section of a block: its own cells on the block's architecture.

It is far plainer than `synthetic`, and fast enough for a whole slide. Lengths are in µm.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ki67dask.geometry import Box
from ki67dask.synthetic.texture import noise, ramp
from tests.rendering.block import LYMPHOID, NESTS, SHARE, TISSUE, Block, Field

_SHEET_UM = 256  # places for nuclei repeat at this distance; which are taken, and how, does not
_APART_UM = 7.5
_REACH_UM = 12  # of the longest nucleus from its centre
_NODE_PX = 8  # the architecture is sampled this far apart
_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class SerialSection:
    block: Block
    to_block: Callable[[NDArray[np.float64]], NDArray[np.float64]]  # from this section's µm
    mpp: float
    eosin: bool  # else DAB on the positive nuclei
    strength: tuple[float, float]  # of haematoxylin and of the second stain, near 1
    nuclear_size: float  # the patient's, near 1
    seed: int


def paint_serial(section: SerialSection, box: Box) -> Field | None:
    """Optical densities as `scan` takes them, or None for bare glass. `box` is on the node grid."""
    nodes = box.coarser(_NODE_PX).grown(1)
    y, x = (np.mgrid[nodes.slices] + 0.5) * _NODE_PX * section.mpp
    coarse = section.block.at(section.to_block(np.dstack([x, y])))
    if coarse[..., TISSUE].max() < -20:
        return None

    def grain(layer: int, sigma_px: float, where: Box = box) -> Field:
        return noise(where, 16 * section.seed + layer, sigma_px)

    def fine(values: Field) -> Field:
        full = cv2.resize(values, None, None, _NODE_PX, _NODE_PX, cv2.INTER_LINEAR)
        return np.asarray(full[box.within(nodes.finer(_NODE_PX))], np.float32)

    # Edges move by a few µm from one section to the next.
    tissue = ramp(fine(coarse[..., TISSUE] + 2 * grain(0, 2.5, nodes)), 2)
    nest = ramp(fine(coarse[..., NESTS] + 3 * grain(1, 2.5, nodes)), 3)
    cytoplasm = nest * tissue * (1 + 0.1 * grain(2, 2.5) + 0.08 * grain(3, 1.0))
    stroma = (1 - nest) * tissue * np.maximum(1 + 0.25 * grain(4, 1.5) + 0.2 * grain(5, 4.0), 0)
    blue, brown = _paint_nuclei(section, box)
    chromatin = 1 + 0.16 * grain(6, 1.0)
    stains = np.zeros((4, *box.shape), np.float32)
    if section.eosin:
        stains[0] = 0.13 * cytoplasm + 0.03 * stroma + 1.5 * blue * chromatin
        stains[1] = 0.26 * cytoplasm + 0.38 * stroma
    else:
        stains[0] = 0.09 * cytoplasm + 0.06 * stroma + blue * chromatin
        stains[1] = 0.01 * cytoplasm + 0.015 * stroma + 2 * brown * chromatin
    stains[:2] *= np.array(section.strength, np.float32)[:, None, None]
    return stains


def _paint_nuclei(section: SerialSection, box: Box) -> tuple[Field, Field]:
    """Where Ki67 is high, tumour nuclei are larger, more crowded and more varied."""
    centres, draws = _places(section, box)
    taken, kind, size, stretch, angle, shade, marked = draws.T
    # OpenCV takes rows of under 32,767 points.
    rows = np.array_split(section.to_block(centres), 1 + len(centres) // 30_000)
    maps = np.concatenate([section.block.at(row[None])[0] for row in rows])
    share, tumour = maps[:, SHARE], maps[:, NESTS] > 2
    lymphocyte = ~tumour & (kind < maps[:, LYMPHOID] + 0.1)
    density = np.where(tumour, 0.6 + 0.4 * share, 0.08 + 0.8 * maps[:, LYMPHOID])
    diameter = section.nuclear_size * (6.8 + 2.4 * share) * (1 + (0.2 + 0.3 * share) * (size - 0.5))
    diameter = np.where(tumour, diameter, np.where(lymphocyte, 5, 4.4))
    long = np.sqrt(np.where(tumour | lymphocyte, 1 + 0.5 * stretch, 3 + 2 * stretch))
    amount = (0.3 + 0.2 * shade) * np.where(lymphocyte, 1.3, 1)
    positive = tumour & (marked < share) & (not section.eosin)

    unit = 2**_SUBPIXEL_BITS
    shapes = np.column_stack(
        [
            (centres / section.mpp - (box.x0 + 0.5, box.y0 + 0.5)) * unit,
            np.column_stack([long, 1 / long]) * (diameter / 2 / section.mpp * unit)[:, None],
            180 * angle,
            255 * amount * np.where(positive, 0.4, 1),
            255 * amount * positive,
        ]
    )[(taken < density) & (maps[:, TISSUE] > 3)]
    canvas = np.zeros((*box.shape, 2), np.uint8)
    for x, y, a, b, turn, *colour in shapes.round().astype(int).tolist():
        cv2.ellipse(canvas, (x, y), (a, b), turn, 0, 360, colour, -1, cv2.LINE_8, _SUBPIXEL_BITS)
    blue, brown = (plane * np.float32(1 / 255) for plane in cv2.split(canvas))
    return np.asarray(blue), np.asarray(brown)


def _places(section: SerialSection, box: Box) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The (n, 2) places near `box`, and (n, 7) random numbers that are the same from any box."""
    corners = (round(edge * section.mpp) for edge in (box.x0, box.y0, box.x1, box.y1))
    near, sheet, found = Box(*corners).grown(_REACH_UM), _sheet(section.seed), []
    for cell in near.coarser(_SHEET_UM).tiles(1):
        rng = np.random.default_rng([section.seed, cell.x0 % 2**16, cell.y0 % 2**16])
        rows = rng.random((len(sheet), 9))
        rows[:, :2] += sheet + np.multiply((cell.x0, cell.y0), _SHEET_UM)
        x, y = rows[:, :2].T
        found.append(rows[(x > near.x0) & (x < near.x1) & (y > near.y0) & (y < near.y1)])
    rows = np.concatenate(found)
    return rows[:, :2], rows[:, 2:]


@lru_cache(2)
def _sheet(seed: int) -> NDArray[np.float64]:
    """Random places, none too near another, on a square that wraps round."""
    places = np.random.default_rng(seed).uniform(0, _SHEET_UM, (8000, 2))
    neighbours = cKDTree(places, boxsize=_SHEET_UM).query_ball_point(places, _APART_UM)
    free, kept = np.ones(len(places), bool), []
    for place, near in enumerate(neighbours):
        if free[place]:
            free[near] = False
            kept.append(place)
    return places[kept]
