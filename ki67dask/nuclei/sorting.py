"""Decide each nucleus's type, from the network's probabilities and the rest of the slide.

A nucleus is compared with the most probable tumour nearby. It is less likely to be tumour if it or
its neighbours are smaller than that, or if it lies in a lymphoid area. Where the network is unsure
even of that tumour, the threshold is lower. A positive nucleus takes its type from its neighbours,
unless the network is sure of it: any dividing cell is large, and counting all of those as tumour
would raise the index.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple, dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, map_coordinates

from ki67dask.cell_types import CellType
from ki67dask.geometry import Box

NEIGHBOURS_UM = 10.0  # These four are the deviations of Gaussians.
AREA_UM, SHEET_UM, NEARBY_UM = 25.0, 60.0, 350.0
# The log odds of tumour: a base, and more for a positive, since few other cells divide.
BASE, POSITIVE = 2.8, 0.6
OWN, LYMPHOID, TUMOUR = 0.2, -0.55, -0.85  # the weights of the logits of three probabilities
OWN_SIZE, NEIGHBOURS_SIZE = 2.7, 3.0  # and those of two logs of size against the tumour's
SIZE_RANGE = (-0.4, 0.3)  # of those logs. One tumour may have cells of very different sizes.
# Beyond these probabilities of tumour, for a nucleus and its neighbours, the network alone decides.
SURELY = (0.85, 0.25)  # its own, and theirs
SURELY_NOT = (0.01, 0.15)  # both; outside lymphoid tissue, and within it
# A sheet of small cells with this share of positives is a tumour. A germinal centre has as many,
# but the lymphoid tissue nearby has few.
PROLIFERATING = 0.3
_SQUARE_UM = 32.0
_POSITIVES_LARGER = 0.15  # in the log of the size
_SLIDE_WEIGHT = 0.01  # in nuclei a square: where tumour is sparser, the whole slide's is used
# On a slide with hardly any, the tumour is taken to have this log of size (6.6 µm) and this logit.
_USUAL, _USUAL_WEIGHT = (0.1, 3.0), 0.005  # The weight is a share of the nuclei.
_LOGIT_RANGE = (1.0, 3.0)  # The nearby tumour's logit is clipped to this.

Plane = NDArray[np.float32]


def add_neighbours(nuclei: NDArray[np.void], shape: tuple[int, ...], *, mpp: float) -> None:
    """Fill in the `around_` fields of the `NUCLEUS` records of one image."""
    step_px = NEIGHBOURS_UM / mpp / 2.5
    rows, columns = ((nuclei[axis] / step_px).astype(int) for axis in "yx")
    sums = np.zeros((int(shape[0] / step_px) + 2, int(shape[1] / step_px) + 2, 3), np.float32)
    weights = np.where(nuclei["positive"], 0.3, 1)
    values = np.ones(len(nuclei)), nuclei["chances"][:, CellType.TUMOUR], _sizes(nuclei)
    np.add.at(sums, (rows, columns), np.column_stack(values) * weights[:, None])
    smooth = cv2.GaussianBlur(sums, (0, 0), 2.5, borderType=cv2.BORDER_CONSTANT)
    total, tumour, size = smooth[rows, columns].T
    nuclei["around_tumour"], nuclei["around_size"] = tumour / total, size / total


@dataclass(frozen=True)
class TypeMap:
    """Local statistics of the nuclei, with a value for each square of the slide."""

    square_px: NDArray[np.float64]  # its width and height
    first: NDArray[np.intp]  # the slide's column and row at which the planes start
    lymphoid: Plane  # the mean probability of an immune cell
    proliferating: Plane  # the share of positives among those; the lesser of its sheet's and nearby
    tumour_size: Plane
    tumour_logit: Plane  # of the network's probability, in the tumour nearby

    @classmethod
    def of(
        cls,
        parts: Iterable[NDArray[np.void]],
        bounds: Box,
        mpp: tuple[float, float],
        extent: Box | None = None,
    ) -> TypeMap:
        """From all of a slide's `NUCLEUS` records, in its pixels of `mpp`, within `extent`."""
        square_px = _SQUARE_UM / np.array(mpp)
        box = (extent or bounds).grown(int(2 * square_px.max())).clipped(bounds)
        first, last = (np.reshape(astuple(box), (2, 2)) // square_px).astype(int)
        columns, rows = last - first + 1
        sums = np.zeros((6, rows, columns), np.float32)
        for nuclei in parts:
            immune = nuclei["chances"][:, CellType.IMMUNE]
            size = np.nan_to_num(nuclei["around_size"])
            # The surest tumour with the largest nuclei sets the size.
            weight = nuclei["around_tumour"] ** 2 * np.exp(4 * size)
            at = tuple(
                (nuclei[axis] // side).astype(int) - start
                for axis, side, start in zip("yx", square_px[::-1], first[::-1], strict=True)
            )
            values = (
                np.ones_like(immune),
                immune,
                immune * nuclei["positive"],
                weight,
                weight * size,
                weight * _logit(nuclei["around_tumour"]),
            )
            for plane, own in zip(sums, values, strict=True):
                np.add.at(plane, at, own)
        count, immune, positive, weight, *measures = sums

        def mean(
            total: Plane, of: Plane, um: float, prior: float = 0, strength: float = 1e-6
        ) -> Plane:
            total, of = (
                gaussian_filter(p, um / _SQUARE_UM, mode="constant", truncate=3)
                for p in (total, of)
            )
            return np.asarray((total + strength * prior) / (of + strength), np.float32)

        prior_weight = _USUAL_WEIGHT * count.sum() + 1e-6
        slide = [
            float((total.sum() + prior_weight * usual) / (weight.sum() + prior_weight))
            for total, usual in zip(measures, _USUAL, strict=True)
        ]
        return cls(
            square_px,
            first,
            mean(immune, count, AREA_UM),
            np.minimum(mean(positive, immune, SHEET_UM), mean(positive, immune, NEARBY_UM)),
            mean(measures[0], weight, NEARBY_UM, slide[0], _SLIDE_WEIGHT),
            mean(measures[1], weight, NEARBY_UM, slide[1], _SLIDE_WEIGHT),
        )

    def types_of(self, nuclei: NDArray[np.void]) -> NDArray[np.uint8]:
        """The `CellType` of each of some of those records."""
        at = np.array([nuclei["y"], nuclei["x"]]) / self.square_px[::-1, None] - 0.5
        at -= self.first[::-1, None]
        lymphoid, proliferating, tumour_size, tumour_logit = (
            map_coordinates(plane, at, order=1, mode="nearest")
            for plane in (self.lymphoid, self.proliferating, self.tumour_size, self.tumour_logit)
        )
        chances, positive = nuclei["chances"], nuclei["positive"]
        own = np.where(positive, nuclei["around_tumour"], chances[:, CellType.TUMOUR])
        own_size = np.where(positive, nuclei["around_size"], _sizes(nuclei))
        odds = BASE + POSITIVE * positive + OWN * _logit(own)
        odds += LYMPHOID * _logit(lymphoid) + TUMOUR * tumour_logit.clip(*_LOGIT_RANGE)
        for weight, size in ((OWN_SIZE, own_size), (NEIGHBOURS_SIZE, nuclei["around_size"])):
            odds += weight * (size - tumour_size).clip(*SIZE_RANGE)
        stromal = chances[:, CellType.STROMAL] > chances[:, CellType.IMMUNE]
        sheet = (proliferating >= PROLIFERATING) & (lymphoid > 0.2) & ~stromal
        least = np.interp(lymphoid, (0.3, 0.9), SURELY_NOT)
        likely = (odds > 0) & (np.maximum(own, nuclei["around_tumour"]) > least)
        likely |= (chances[:, CellType.TUMOUR] > SURELY[0]) & (nuclei["around_tumour"] > SURELY[1])
        # A plain network gives no sizes, and finds only tumour.
        tumour = likely | sheet | np.isnan(nuclei["area_um2"])
        return np.select(
            [tumour, stromal], [CellType.TUMOUR, CellType.STROMAL], CellType.IMMUNE
        ).astype(np.uint8)


def _sizes(nuclei: NDArray[np.void]) -> NDArray[np.float32]:
    """The log of the diameter over 6 µm; for a positive, of what it was before it grew."""
    sizes = np.log(nuclei["area_um2"] / (9 * np.pi)) / 2 - _POSITIVES_LARGER * nuclei["positive"]
    return np.asarray(sizes, np.float32)


def _logit(chance: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.log((chance + 0.003) / (1.003 - chance))
