"""Each window's immune and tumour shares, from the types of its nuclei.

Crowded immune cells are taken off the density. A dense window that is mostly of those is lymphoid,
and in neither region. If the marker is nuclear, the density is that of the tumour nuclei alone.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, maximum_filter

from ki67dask.cell_types import CellType
from ki67dask.regions.segmentation import Mask, dilated
from ki67dask.regions.windows import Grid
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.tissue import Tissue

# Immune cells in a mm²: none are taken off the density below the first, and all above the second.
# Sparse ones add little to it, and may be small normal cells.
CROWDED_MM2 = (2500.0, 5000.0)
LEAST_TYPED_DENSITY = 0.03  # So many would cover more than this, even at 4 µm across.
_NEIGHBOURS_UM = 20.0  # A window may hold only a few nuclei, so its neighbours are averaged in.


@dataclass(frozen=True)
class TypedWindows:
    immune: NDArray[np.float64]  # the share of the nuclear area that is of crowded immune cells
    tumour: NDArray[np.float64] | None  # the share of the window that tumour nuclei cover

    @classmethod
    def of(cls, nuclei: NDArray[np.void], grid: Grid, mpp: tuple[float, float]) -> "TypedWindows":
        """For nuclei with `x`, `y`, `area_um2` and `cell_type`."""
        sums = np.zeros((4, *grid.shape))
        at = tuple((nuclei[axis] // grid.window_px).astype(int) for axis in "yx")
        area, types = nuclei["area_um2"], nuclei["cell_type"]
        immune = types == CellType.IMMUNE
        values = area, area * immune, immune, area * (types == CellType.TUMOUR)
        for plane, own in zip(sums, values, strict=True):
            np.add.at(plane, at, own)
        sides_um = grid.window_px * np.array(mpp[::-1])
        sums /= grid.fullness.clip(0.5) * sides_um.prod()
        nuclear, immune, count, tumour = gaussian_filter(
            sums, _NEIGHBOURS_UM / sides_um, axes=(1, 2)
        )
        crowding = np.interp(1e6 * count, CROWDED_MM2, (0, 1))
        return cls(crowding * immune / nuclear.clip(1e-9), tumour)


def tissue_near(
    windows: Mask, tissue: Tissue, grid: Grid, scale: tuple[float, float], mpp: tuple[float, float]
) -> Tissue:
    """The tissue whose nuclei count in `windows`. Its pixels are `scale` times the source's."""
    columns, rows = (
        ((cells + 0.5) * CELL_PX * zoom // grid.window_px).astype(int).clip(0, count - 1)
        for cells, zoom, count in zip(
            (tissue.grid.columns, tissue.grid.rows), scale, grid.shape[::-1], strict=True
        )
    )
    reach = int(2 * _NEIGHBOURS_UM / (grid.window_px * min(mpp)))
    centred = dilated(windows, reach)[np.ix_(rows, columns)]
    return replace(tissue, mask=tissue.mask & maximum_filter(centred, 3))
