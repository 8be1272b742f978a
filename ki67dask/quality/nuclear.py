"""Statistics for checking a slide's nuclei: their size, and how dark each class is."""

import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import scattered_rank

# The diameter of a slide's larger nuclei, in µm: the usual range, and the possible range.
LIKELY_UM, POSSIBLE_UM = (4.8, 11.2), (4.25, 16.5)
_MOST = 20_000


def positive_area_um2(nuclei: NDArray[np.void]) -> float:
    return float(np.nansum(nuclei["area_um2"][nuclei["positive"]], dtype=float))


class NuclearSummary:
    """Totals, and an even sample that does not depend on the order of the nuclei."""

    def __init__(self, nuclei: NDArray[np.void], chosen: NDArray[np.bool_]) -> None:
        self.positive_um2 = positive_area_um2(nuclei[chosen & nuclei["positive"]])
        ranks = scattered_rank(nuclei["x"][chosen], nuclei["y"][chosen])
        nuclei = nuclei[np.flatnonzero(chosen)[np.argsort(ranks)[:_MOST]]]
        columns = (
            nuclei["positive"],
            2 * np.sqrt(nuclei["area_um2"] / np.pi),
            nuclei["dab_od"] + nuclei["haematoxylin_od"],
        )
        self._positive, self._diameter, self._density = np.array(columns, float)

    @property
    def diameter_um(self) -> float | None:
        """The ninth decile; None if there are few nuclei, or the model gives no sizes."""
        known = self._diameter[np.isfinite(self._diameter)]
        return float(np.quantile(known, 0.9)) if len(known) >= 10 else None

    def densities(self, *, positive: bool) -> NDArray[np.float64]:
        return np.asarray(self._density[self._positive == positive])
