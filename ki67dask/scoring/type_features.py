"""What a nucleus and its neighbours look like, from the stored measurements alone."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.cell_types import CellType

FEATURES = 6
_SQUARE_UM = 12.0


def features_of(nuclei: NDArray[np.void], mpp: tuple[float, float]) -> NDArray[np.float32]:
    """An (n, `FEATURES`) array, for all the `MEASURED` records of a slide."""
    x, y = ((nuclei[a] * side / _SQUARE_UM).astype(int) for a, side in zip("xy", mpp, strict=True))
    shape = y.max() + 1, x.max() + 1
    at = y * shape[1] + x

    def around(values: NDArray[np.generic] | None) -> NDArray[np.float32]:
        plane = np.bincount(at, values, shape[0] * shape[1]).astype(np.float32).reshape(shape)
        return np.asarray(cv2.GaussianBlur(plane, (0, 0), 1.2).ravel()[at], np.float32)

    size = np.log(nuclei["area_um2"]) / 2 - 0.15 * nuclei["positive"]
    count, tumour = around(None), nuclei["cell_type"] == CellType.TUMOUR
    shares = (around(nuclei["cell_type"] == kind) / count / 0.3 for kind in (0, 1))
    columns = size / 0.3, tumour * 1.0, around(size) / count / 0.1, np.log(count) / 0.5, *shares
    return np.column_stack(columns).astype(np.float32)
