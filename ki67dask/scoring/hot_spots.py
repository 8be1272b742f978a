"""Hot spots: the fixed number of nuclei nearest to one of them, where most are positive.

Every nucleus is a possible centre. Small clumps of nuclei are ranked by an estimate from the
clumps round them, and the best clumps are then counted exactly, centre by centre.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

CENTRES_TRIED = 20_000  # for each hot spot; on a slide with no more nuclei, that is all of them
_FEWEST_TRIED = 1_000  # in each piece
_CLUMPS = 32  # in a hot spot, or up to twice as many

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Spot:
    centre: int  # this and `members` are rows of the nuclei
    members: Indices
    positive: int
    radius: float
    piece: int  # that it lies within; 0 if its centre's piece has too few nuclei


def find_spots(
    xy: NDArray[np.float64],
    positive: NDArray[np.bool_],
    piece: NDArray[np.integer],
    *,
    cells: int,
    top: int,
    widest: float = math.inf,
) -> tuple[list[Spot], dict[int, Spot]]:
    """The `top` spots whose discs do not overlap, best first; and the best in each piece.

    Parameters
    ----------
    xy : (n, 2) centres, in one unit of length. Ties go to the smaller spot, then the earlier row.
    piece : Each nucleus's tissue piece, from 1; 0 for none. A spot stays in its centre's piece,
        unless that has under `cells` nuclei. Skipping such pieces would hide a hot fragment.
    cells : The number of nuclei in a spot; at most n.
    widest : The largest radius of a spot. Where nuclei are too sparse for that, there is none.
    """
    sizes = np.bincount(piece)
    large = (sizes >= cells) & (np.arange(len(sizes)) > 0)
    rows = np.split(np.argsort(piece, kind="stable"), np.cumsum(sizes)[:-1])
    searches = [
        _Search(
            xy, positive, rows[number], np.ones(sizes[number], bool), int(number), cells, widest
        )
        for number in np.flatnonzero(large)
    ]
    if not (kept := large[piece]).all():
        searches.append(_Search(xy, positive, np.arange(len(xy)), ~kept, 0, cells, widest))
    bests = {search.piece: spot for search in searches if (spot := search.best([]))}
    in_pieces = {number: spot for number, spot in bests.items() if number}
    taken: list[Spot] = []
    while bests and len(taken) < top:
        for search in searches:
            rivals = [spot for spot in taken if search.competes_with(spot)]
            if search.piece in bests and rivals and rivals[-1] is taken[-1]:
                del bests[search.piece]
                if spot := search.best([(xy[rival.centre], rival.radius) for rival in rivals]):
                    bests[search.piece] = spot
        if bests:
            taken.append(min(bests.values(), key=lambda s: (-s.positive, s.radius, s.centre)))
    return taken, in_pieces


class _Search:
    """A search among the nuclei in `rows`. Only those marked in `may_centre` can be centres."""

    def __init__(
        self,
        xy: NDArray[np.float64],
        positive: NDArray[np.bool_],
        rows: Indices,
        may_centre: NDArray[np.bool_],
        piece: int,
        cells: int,
        widest: float,
    ) -> None:
        self.piece, self._rows, self._cells, self._widest = piece, rows, cells, widest
        self._xy, self._positive = (xy, positive) if not piece else (xy[rows], positive[rows])
        self._budget = max(_FEWEST_TRIED, CENTRES_TRIED * int(may_centre.sum()) // len(xy))
        self._tree = cKDTree(self._xy, leafsize=max(1, cells // _CLUMPS), compact_nodes=False)
        self._tried: dict[int, tuple[Indices, NDArray[np.intp], NDArray[np.float64]]] = {}

        order, edges = self._tree.indices, _leaf_edges(self._tree)
        sizes, starts = np.diff(edges), edges[:-1]
        middles = np.add.reduceat(self._xy[order], starts) / sizes[:, None]
        positives = np.add.reduceat(self._positive[order], starts, dtype=int)
        centres = np.add.reduceat(may_centre[order], starts, dtype=int)
        usable = np.flatnonzero(centres)
        k = min(len(sizes), max(1, round(cells / sizes.mean())))
        distance, near = cKDTree(middles).query(middles[usable], np.arange(1, k + 1))
        shares = positives[near].sum(axis=1) / sizes[near].sum(axis=1)
        # A clump's reach is only an estimate, so those that seem too wide are tried last.
        rank = np.lexsort((-shares, distance[:, -1] > 1.1 * widest))
        self._may_centre, self._edges, self._clumps = may_centre, edges, usable[rank]
        self._middles, self._sizes = middles[self._clumps], centres[self._clumps]
        self._reach = distance[rank, -1]

    def competes_with(self, spot: Spot) -> bool:
        return spot.piece == self.piece or 0 in (spot.piece, self.piece)

    def best(self, discs: list[tuple[NDArray[np.float64], float]]) -> Spot | None:
        """The best spot that overlaps none of these discs."""
        # A clump's reach is only an estimate, so one that is nearly clear is tried, on top
        # of the budget.
        promising = _clear(self._middles, 0.6 * self._reach, discs)
        budget = self._budget + 2 * self._cells * len(discs)
        enough = np.searchsorted(np.cumsum(self._sizes[promising]), budget) + 1
        for clump in self._clumps[promising][:enough].tolist():
            if clump not in self._tried:
                centres = self._tree.indices[self._edges[clump] : self._edges[clump + 1]]
                centres = centres[self._may_centre[centres]]
                self._tried[clump] = centres, *self._count(centres)
        centres, positives, radii = map(np.concatenate, zip(*self._tried.values(), strict=True))
        order = np.lexsort((centres, radii, -positives))
        order = order[(_clear(self._xy[centres], radii, discs) & (radii <= self._widest))[order]]
        if not len(order):
            return None
        centre, radius = centres[order[0]], float(radii[order[0]])
        near = self._within(self._xy[centre], radius)
        members = near[self._nearest(centre[None], near)[0][0]]
        positive = int(positives[order[0]])
        return Spot(int(self._rows[centre]), self._rows[members], positive, radius, self.piece)

    def _within(self, point: NDArray[np.float64], radius: float) -> Indices:
        return np.sort(self._tree.query_ball_point(point, radius * (1 + 1e-9), return_sorted=False))

    def _count(self, centres: Indices) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The positives and the radius of the spot round each of some centres."""
        middle = self._xy[centres].mean(axis=0)
        spread = np.linalg.norm(self._xy[centres] - middle, axis=1).max()
        # By the triangle inequality, no spot of theirs reaches further from the middle.
        reach = self._tree.query(middle, [self._cells])[0][0] + 2 * spread
        neighbours = self._tree.query_ball_point(middle, reach, return_length=True)
        if len(centres) > 1 and neighbours > 8 * self._cells:
            bounds = pairwise((0, len(centres) // 2, len(centres)))
            positives, radii = zip(*(self._count(centres[a:b]) for a, b in bounds), strict=True)
            return np.concatenate(positives), np.concatenate(radii)
        near = self._within(middle, reach)
        inside, radius = self._nearest(centres, near)
        return np.count_nonzero(inside & self._positive[near], axis=1), radius

    def _nearest(
        self, centres: Indices, near: Indices
    ) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        """For each centre, which of `near` are in its spot, and the spot's radius."""
        squares = cdist(self._xy[centres], self._xy[near], "sqeuclidean")
        limit = np.partition(squares, self._cells - 1)[:, self._cells - 1]
        inside = squares <= limit[:, None]
        extra = np.count_nonzero(inside, axis=1) - self._cells
        for row in np.flatnonzero(extra):
            inside[row, np.flatnonzero(squares[row] == limit[row])[-extra[row] :]] = False
        return inside, np.sqrt(limit)


def _clear(
    centres: NDArray[np.float64],
    radii: NDArray[np.float64],
    discs: list[tuple[NDArray[np.float64], float]],
) -> NDArray[np.bool_]:
    clear = np.ones(len(centres), bool)
    for centre, radius in discs:
        clear &= np.linalg.norm(centres - centre, axis=1) > radii + radius
    return clear


def _leaf_edges(tree: cKDTree) -> Indices:
    """Where each leaf starts in `tree.indices`, and where the last ends."""
    starts, nodes = [], [tree.tree]
    while nodes:
        node = nodes.pop()
        if node.split_dim < 0:
            starts.append(node.start_idx)
        else:
            nodes += [node.greater, node.lesser]
    return np.array([*starts, tree.n])
