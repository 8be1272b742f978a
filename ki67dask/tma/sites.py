"""Where each of a map's cores is on the slide, and which tissue is its own. All in µm."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ki67dask.tma.discs import Discs, Points
from ki67dask.tma.grid import OFF_GRID, Grid
from ki67dask.tma.placings import Placing

_TORN_REACH = 1.5  # radii: the parts of a torn core drift
_CLEARLY_NEARER = 0.8
_CRUMB, _FRAGMENT = 0.04, 0.2  # shares of a core's disc


@dataclass(frozen=True, eq=False)
class Sites:
    """One for each position of the map, and then one for each whole core that is in none."""

    centres: Points
    radii: NDArray[np.float64]
    whole: NDArray[np.bool_]
    intact: NDArray[np.bool_]  # whole, and with no part that may lie further off
    cover: NDArray[np.float64]  # the share of a usual core's disc that is its tissue
    doubtful: NDArray[np.bool_]  # Its tissue could be a neighbour's.

    @property
    def missing(self) -> NDArray[np.bool_]:
        return self.cover < _CRUMB

    def owners(self, xy: Points) -> NDArray[np.intp]:
        """The site of each point, or -1. Whole cores choose first."""
        owners = np.full(len(xy), -1)
        if len(whole := np.flatnonzero(self.whole)):
            distance, nearest = cKDTree(self.centres[whole]).query(xy)
            owners = np.where(distance <= 1.05 * self.radii[whole[nearest]], whole[nearest], -1)
        rest = np.flatnonzero(owners < 0)
        distances, both = cKDTree(self.centres).query(xy[rest], 2)
        distance, nearest = distances[:, 0], both[:, 0]
        radii = self.radii[nearest]
        # Tissue half way between two positions is neither's.
        clear = (distance < radii) | (distance < _CLEARLY_NEARER * distances[:, 1])
        own = clear & (distance < _TORN_REACH * radii) & ~self.intact[nearest]
        owners[rest[own]] = nearest[own]
        return owners


def find_sites(
    discs: Discs, grid: Grid, placing: Placing, moved: dict[int, NDArray[np.float64]]
) -> Sites:
    """`moved` gives the user's centres, by the index of the position."""
    count = len(placing.places)
    centres, radii = placing.places.copy(), np.full(count, discs.radius)
    whole, taken = np.zeros(count, bool), np.zeros(len(discs.centres), bool)
    for index, centre in moved.items():
        under = discs.whole & (np.linalg.norm(discs.centres - centre, axis=1) < discs.radius)
        if (free := np.flatnonzero(under & ~taken)).size:
            centre, radii[index], taken[free[0]] = (
                discs.centres[free[0]],
                discs.radii[free[0]],
                True,
            )
        centres[index], whole[index] = centre, free.size > 0
    away = np.linalg.norm(discs.centres - placing.places[placing.owners], axis=1)
    for disc in np.argsort(away, kind="stable"):
        index = placing.owners[disc]
        vacant = index >= 0 and index not in moved and not whole[index]
        if vacant and discs.whole[disc] and not taken[disc] and away[disc] < grid.pitch.max():
            centres[index], radii[index] = discs.centres[disc], discs.radii[disc]
            whole[index] = taken[disc] = True
    # The user has said that the tissue here is another position's.
    for centre in moved.values():
        ousted = ~whole & (np.linalg.norm(centres - centre, axis=1) < discs.radius)
        ousted[list(moved)] = False
        centres[ousted] = -1e9
    strays = discs.whole & ~taken
    size = count + strays.sum()
    sites = Sites(
        all_centres := np.vstack([centres, discs.centres[strays]]),
        np.concatenate([radii, discs.radii[strays]]),
        np.concatenate([whole, strays[strays]]),
        np.isin(all_centres[:, 0], discs.centres[discs.alone, 0]),
        np.zeros(size),
        np.zeros(size, bool),
    )

    owners = sites.owners(discs.tissue)
    tissue, owners = discs.tissue[owners >= 0], owners[owners >= 0]
    points = np.bincount(owners, minlength=size)
    cover = points * discs.point_area / (np.pi * discs.radius**2)
    sums = np.column_stack([np.bincount(owners, axis, size) for axis in tissue.T])
    middles = (sums / np.maximum(points, 1)[:, None])[:count]
    shift = grid.frame.straightened(middles) - grid.frame.straightened(placing.places)
    sites.doubtful[:count] = np.linalg.norm(shift / grid.pitch, axis=1) > OFF_GRID
    sites.doubtful[:count] |= cover[:count] < _FRAGMENT
    sites.doubtful[list(moved)] = False
    return replace(sites, cover=cover)
