"""Hot spots: the fixed number of nuclei nearest to one of them, where most are positive.

Every nucleus is a possible centre. Small clumps of nuclei are ranked by an estimate from the
clumps round them, and the best clumps are then counted exactly, centre by centre.

A small focus is diluted in a spot of the usual size, so smaller spots are tried too. The highest of
those runs higher by chance, so one is taken only if chance cannot explain it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from scipy.special import gammaln

from ki67dask.scoring.index import Count

CENTRES_TRIED = 20_000  # for each hot spot; on a slide with no more nuclei, that is all of them
_FEWEST_TRIED = 1_000  # in each piece
_PATIENCE = 40  # On a larger slide, a search ends after this many clumps that hold no better spot.
_CLUMPS = 32  # in a hot spot, or up to twice as many
SMALLER_SIZES = (500, 700, 1000, 1400, 2000)
# A smaller spot must pass two tests. The first is of the whole sample, and its level is divided
# among all centres and sizes. The second is of the usual hot spot, which has the equal of about 100
# independent smaller spots. Without it, the luckiest part of any broad hot area would pass.
_CHANCE_IN_SAMPLE, _CHANCE_IN_HOT_SPOT = 0.01, 0.05 / 100

Indices = NDArray[np.intp]
_Tried = tuple[Indices, NDArray[np.intp], NDArray[np.float64]]  # centres, positives and radii
_Discs = list[tuple[NDArray[np.float64], float]]  # centres and radii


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

    The best has fewer than `cells` nuclei if it is a focus that chance cannot explain.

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
    if not bests:
        return [], {}

    def or_focus(spot: Spot, among: list[_Search], sample: NDArray[np.bool_]) -> Spot:
        return _focus(among, Count(spot.positive, cells - spot.positive), sample) or spot

    in_pieces = {
        search.piece: or_focus(bests[search.piece], [search], positive[rows[search.piece]])
        for search in searches
        if search.piece and search.piece in bests
    }
    taken = [or_focus(min(bests.values(), key=_rank), searches, positive)]
    while bests and len(taken) < top:
        for search in searches:
            rivals = [spot for spot in taken if search.competes_with(spot)]
            if search.piece in bests and rivals and rivals[-1] is taken[-1]:
                del bests[search.piece]
                if spot := search.best([(xy[rival.centre], rival.radius) for rival in rivals]):
                    bests[search.piece] = spot
        if bests:
            taken.append(min(bests.values(), key=_rank))
    return taken, in_pieces


def find_focus(xy: NDArray[np.float64], positive: NDArray[np.bool_]) -> Spot | None:
    """In a sample so small that it is one hot spot, a smaller one that chance cannot explain."""
    n = len(xy)
    search = _Search(xy, positive, np.arange(n), np.ones(n, bool), 0, n, math.inf)
    return _focus([search], Count.of(positive), positive)


def _rank(spot: Spot) -> tuple[int, float, int]:
    return -spot.positive, spot.radius, spot.centre


def _focus(searches: list["_Search"], usual: Count, positive: NDArray[np.bool_]) -> Spot | None:
    """Of the smaller spots that pass both tests, the one that stands out most from `usual`."""
    sample, found = Count.of(positive), []
    sizes = [size for size in SMALLER_SIZES if size < usual.total]
    for size in sizes:
        in_sample = _log_chances(sample, size) + math.log(sample.total * len(sizes))
        in_usual = _log_chances(usual, size)
        passes = (np.exp(in_sample) < _CHANCE_IN_SAMPLE) & (np.exp(in_usual) < _CHANCE_IN_HOT_SPOT)
        if not passes.any():
            continue
        # Estimates blur a focus, so clumps that come halfway to passing are counted.
        share = (passes.argmax() / size + usual.positive / usual.total) / 2
        spots = [spot for search in searches if (spot := search.smaller(size, share))]
        if spots and passes[(best := min(spots, key=_rank)).positive]:
            found.append((in_usual[best.positive], -size, best))
    return min(found)[2] if found else None


def _log_chances(count: Count, size: int) -> NDArray[np.float64]:
    """For k from 0 to `size`, the log of the chance of k or more positives in `size` of `count`."""

    def log_choose(n: int, k: NDArray[np.intp] | int) -> NDArray[np.float64]:
        return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))  # -inf past n

    k = np.arange(size + 1)
    ways = log_choose(count.positive, k) + log_choose(count.negative, size - k)
    return np.logaddexp.accumulate(ways[::-1])[::-1] - log_choose(count.total, size)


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
        self._patience = _PATIENCE if len(xy) > CENTRES_TRIED else math.inf
        self._tried: defaultdict[int, dict[int, _Tried]] = defaultdict(dict)  # by size and clump

        order, edges = self._tree.indices, _leaf_edges(self._tree)
        sizes, starts = np.diff(edges), edges[:-1]
        middles = np.add.reduceat(self._xy[order], starts) / sizes[:, None]
        positives = np.add.reduceat(self._positive[order], starts, dtype=int)
        centres = np.add.reduceat(may_centre[order], starts, dtype=int)
        usable = np.flatnonzero(centres)
        k = min(len(sizes), max(1, round(cells / sizes.mean())))
        distance, near = cKDTree(middles).query(middles[usable], np.arange(1, k + 1))
        # For each clump, the share of positives in its nearest 1, 2, ... k clumps.
        shares = positives[near].cumsum(axis=1) / sizes[near].cumsum(axis=1)
        # A clump's reach is only an estimate, so those that seem too wide are tried last.
        rank = np.lexsort((-shares[:, -1], distance[:, -1] > 1.1 * widest))
        self._may_centre, self._edges, self._clumps = may_centre, edges, usable[rank]
        self._middles, self._sizes = middles[self._clumps], centres[self._clumps]
        self._reach, self._shares = distance[rank, -1], shares[rank]

    def competes_with(self, spot: Spot) -> bool:
        return spot.piece == self.piece or 0 in (spot.piece, self.piece)

    def best(self, discs: _Discs) -> Spot | None:
        """The best spot that overlaps none of these discs."""
        # A clump's reach is only an estimate, so one that is nearly clear is tried, on top
        # of the budget.
        promising = _clear(self._middles, 0.6 * self._reach, discs)
        budget = self._budget + 2 * self._cells * len(discs)
        enough = np.searchsorted(np.cumsum(self._sizes[promising]), budget) + 1
        return self._search(self._clumps[promising][:enough], self._cells, discs)

    def smaller(self, cells: int, least_share: float) -> Spot | None:
        """The best spot of fewer nuclei, among the clumps that promise `least_share` positive."""
        shares = self._shares[:, max(1, round(self._shares.shape[1] * cells / self._cells)) - 1]
        order = np.flatnonzero(shares >= least_share)
        order = order[np.argsort(-shares[order], kind="stable")]
        enough = np.searchsorted(np.cumsum(self._sizes[order]), self._budget // 4) + 1
        return self._search(self._clumps[order[:enough]], cells, [])

    def _search(self, clumps: Indices, cells: int, discs: _Discs) -> Spot | None:
        """`clumps` come in the order of their promise."""
        tried, most, since = self._tried[cells], -1, 0
        for clump in clumps.tolist():
            if clump not in tried:
                tried[clump] = self._try(clump, cells)
            centres, positives, radii = tried[clump]
            own = positives[self._allowed(centres, radii, discs)].max(initial=-1)
            most, since = (own, 0) if own > most else (most, since + (own >= 0))
            if since >= self._patience:
                break
        return self._best_of(tried.values(), cells, discs) if tried else None

    def _allowed(
        self, centres: Indices, radii: NDArray[np.float64], discs: _Discs
    ) -> NDArray[np.bool_]:
        return _clear(self._xy[centres], radii, discs) & (radii <= self._widest)

    def _try(self, clump: int, cells: int) -> _Tried:
        centres = self._tree.indices[self._edges[clump] : self._edges[clump + 1]]
        centres = centres[self._may_centre[centres]]
        return centres, *self._count(centres, cells)

    def _best_of(self, tried: Iterable[_Tried], cells: int, discs: _Discs) -> Spot | None:
        centres, positives, radii = map(np.concatenate, zip(*tried, strict=True))
        order = np.lexsort((centres, radii, -positives))
        order = order[self._allowed(centres, radii, discs)[order]]
        if not len(order):
            return None
        centre, radius = centres[order[0]], float(radii[order[0]])
        near = self._within(self._xy[centre], radius)
        members = near[self._nearest(centre[None], near, cells)[0][0]]
        positive = int(positives[order[0]])
        return Spot(int(self._rows[centre]), self._rows[members], positive, radius, self.piece)

    def _within(self, point: NDArray[np.float64], radius: float) -> Indices:
        return np.sort(self._tree.query_ball_point(point, radius * (1 + 1e-9), return_sorted=False))

    def _count(self, centres: Indices, cells: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The positives and the radius of the spot round each of some centres."""
        middle = self._xy[centres].mean(axis=0)
        spread = np.linalg.norm(self._xy[centres] - middle, axis=1).max()
        # By the triangle inequality, no spot of theirs reaches further from the middle.
        reach = self._tree.query(middle, [cells])[0][0] + 2 * spread
        neighbours = self._tree.query_ball_point(middle, reach, return_length=True)
        if len(centres) > 1 and neighbours > 8 * cells:
            bounds = pairwise((0, len(centres) // 2, len(centres)))
            halves = (self._count(centres[a:b], cells) for a, b in bounds)
            positives, radii = zip(*halves, strict=True)
            return np.concatenate(positives), np.concatenate(radii)
        near = self._within(middle, reach)
        inside, radius = self._nearest(centres, near, cells)
        return np.count_nonzero(inside & self._positive[near], axis=1), radius

    def _nearest(
        self, centres: Indices, near: Indices, cells: int
    ) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        """For each centre, which of `near` are in its spot, and the spot's radius."""
        squares = cdist(self._xy[centres], self._xy[near], "sqeuclidean")
        limit = np.partition(squares, cells - 1)[:, cells - 1]
        inside = squares <= limit[:, None]
        extra = np.count_nonzero(inside, axis=1) - cells
        for row in np.flatnonzero(extra):
            inside[row, np.flatnonzero(squares[row] == limit[row])[-extra[row] :]] = False
        return inside, np.sqrt(limit)


def _clear(
    centres: NDArray[np.float64], radii: NDArray[np.float64], discs: _Discs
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
