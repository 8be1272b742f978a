"""What the nuclei themselves say of a slide: their size, and how dark each class is."""

import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import scattered_rank

# The diameter of a slide's larger nuclei, in µm: what some tissue has, and what none has.
LIKELY_UM, POSSIBLE_UM = (4.8, 11.2), (4.25, 16.5)
_MOST = 20_000


class NuclearSummary:
    """Totals, and an even sample that is the same however the nuclei were cut into parts."""

    def __init__(self) -> None:
        self.positive_um2 = 0.0
        self._sample = np.zeros((0, 4))  # rank, positive, diameter, both stains

    def add(self, nuclei: NDArray[np.void]) -> None:
        self.positive_um2 += float(np.nansum(nuclei["area_um2"][nuclei["positive"]], dtype=float))
        columns = (
            scattered_rank(nuclei["x"], nuclei["y"]),
            nuclei["positive"],
            2 * np.sqrt(nuclei["area_um2"] / np.pi),
            nuclei["dab_od"] + nuclei["haematoxylin_od"],
        )
        sample = np.concatenate([self._sample, np.column_stack(columns)])
        self._sample = sample[np.argsort(sample[:, 0])[:_MOST]]

    @property
    def diameter_um(self) -> float | None:
        """The ninth decile; None if there are few nuclei, or the model gives no sizes."""
        known = self._sample[:, 2][np.isfinite(self._sample[:, 2])]
        return float(np.quantile(known, 0.9)) if len(known) >= 10 else None

    def densities(self, *, positive: bool) -> NDArray[np.float64]:
        return np.asarray(self._sample[self._sample[:, 1] == positive, 3])
