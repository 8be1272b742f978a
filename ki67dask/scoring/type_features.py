"""What a nucleus and its neighbours look like, whether or not they are positive.

A change here changes the meaning of every stored classifier, and needs a new format version.
"""

import numpy as np
from numpy.typing import NDArray

from ki67dask.cell_types import CellType

# The sides of the squares that neighbours are counted in.
NEAR_UM, WIDE_UM, SETTING_UM = 20.0, 50.0, 300.0
# The features' units, for a nucleus and at those two distances. The smaller, the more it counts.
# The columns: typed as tumour, typed as immune, log diameter, log elongation, confidence, log
# haematoxylin, and log crowding.
_OWN_UNITS = (1.0, 1.0, 0.18, 0.5, 0.3, 3.0)
_NEAR_UNITS = (0.5, 0.4, 0.15, 0.4, 0.15, 2.0, 0.75)
# The last feature is the setting: the share of immune cells far around. It tells a patch of small
# tumour cells from a lymph node.
_UNITS = np.array([*_OWN_UNITS, *_NEAR_UNITS, *np.multiply(2, _NEAR_UNITS), 0.12], np.float32)
FEATURES = len(_UNITS)


def features_of(
    nuclei: NDArray[np.void], mpp: tuple[float, float], rows: NDArray[np.intp] | slice = slice(None)
) -> NDArray[np.float32]:
    """A (`FEATURES`, n) array for those `rows` of all of a slide's `MEASURED` records."""
    x, y = ((nuclei[axis] * um).astype(np.float32) for axis, um in zip("xy", mpp, strict=True))
    types = nuclei["cell_type"].copy()
    measures = np.array(
        [
            np.log(nuclei["area_um2"]) / 2,
            np.log(nuclei["elongation"]),
            nuclei["confidence"],
            np.log(nuclei["haematoxylin_od"] + 0.1),
        ]
    )
    squares, _ = _squares(x, y, WIDE_UM)
    _remove_effect_of(nuclei["positive"], measures, squares * len(CellType) + types)
    measures[-1] -= measures[-1].mean()  # Slides differ in counterstain.
    own = [types == CellType.TUMOUR, types == CellType.IMMUNE, *measures]
    around = (plane for um in (NEAR_UM, WIDE_UM) for plane in _around(x, y, own, um, rows))
    setting, _ = _around(x, y, [types == CellType.IMMUNE], SETTING_UM, rows)
    features = np.array([*(values[rows] for values in own), *around, setting], np.float32)
    features /= _UNITS[:, None]
    return features


def _squares(
    x: NDArray[np.float32], y: NDArray[np.float32], side_um: float
) -> tuple[NDArray[np.intp], int]:
    """The number of each nucleus's square, and the squares in a row. There is an empty border."""
    columns, rows = ((one / side_um + 1).astype(np.intp) for one in (x, y))
    width = int(columns.max()) + 2
    return rows * width + columns, width


def _remove_effect_of(
    positive: NDArray[np.bool_], measures: NDArray[np.float32], groups: NDArray[np.intp]
) -> None:
    """Take from the positives' measures what sets them apart from the negatives of their group.

    A dividing cell is larger, and DAB hides haematoxylin. Either would give the index away.
    """
    excess = positive - np.bincount(groups, positive)[groups] / np.bincount(groups)[groups]
    measures -= np.outer(measures @ excess / (excess @ excess + 1e-6), positive)


def _around(
    x: NDArray[np.float32],
    y: NDArray[np.float32],
    values: list[NDArray[np.generic]],
    side_um: float,
    rows: NDArray[np.intp] | slice,
) -> list[NDArray[np.float32]]:
    """The mean of each of `values` near each of `rows`, and the log of the number of nuclei there.

    They are summed in squares, and interpolated between the four nearest.
    """
    squares, width = _squares(x, y, side_um)
    (across, left), (down, top) = (np.modf(one[rows] / side_um + 0.5) for one in (x, y))
    first = top.astype(np.intp) * width + left.astype(np.intp)
    corners = [
        (first + step + offset, vertical * horizontal)
        for step, vertical in ((0, 1 - down), (width, down))
        for offset, horizontal in ((0, 1 - across), (1, across))
    ]

    def total(weights: NDArray[np.generic] | None) -> NDArray[np.float32]:
        sums = np.bincount(squares, weights, squares.max() + width + 2).astype(np.float32)
        return np.asarray(sum(sums.take(at) * share for at, share in corners))

    count = total(None)
    return [*(total(one) / count for one in values), np.log(count)]
