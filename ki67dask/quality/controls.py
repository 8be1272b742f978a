"""An on-slide control: tissue that lies apart from the rest, with a far higher index.

Its gap must be half as wide again as any other between pieces, or else `FAR_UM` wide while it is
unlike the others in size or shape. So a hot fragment close to the rest is counted, unless it has a
tonsil's follicles. With no count of nuclei, each piece's pixel ratio stands for its index.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from ki67dask.quality.count_grid import CountGrid
from ki67dask.slides.pieces import TissuePiece

FEWEST_CELLS = 100  # in a piece that is compared
# A smaller piece is compared too if it has this many positives, and this share of the slide's.
FEWEST_POSITIVES, LEAST_SHARE = 25, 0.2
MOST_PIECES = 4  # in a control; a group of more is part of a microarray
LEAST_INDEX, LEAST_LEAD, LEAST_ODDS = 0.2, 0.15, 4.0
# The gap is at least this share of the larger side's width, within these bounds.
GAP_SHARE, GAP_UM = 0.15, (100.0, 1500.0)
FAR_UM = 2000.0
LARGEST = 6.0  # times the rest's area; a larger piece is a control only if it has follicles
_FOLLICLE_UM = 200.0


@dataclass(frozen=True)
class Control:
    pieces: tuple[int, ...]  # their numbers
    area: shapely.Geometry  # in the source's pixels
    area_mm2: float
    cells: float
    percents: tuple[float, float]  # its own, and that of the rest
    larger: bool  # than the rest of the tissue
    left_out: bool  # False if it is so much larger that it is more likely the specimen


def find_control(
    pieces: Sequence[TissuePiece], counted: CountGrid, *, mpp: float
) -> Control | None:
    """`mpp` is that of the source, in whose pixels the outlines and the counts are."""
    if len(pieces) < 2:
        return None
    half = max(counted.square_px) / 2
    outlines = [piece.outline.simplify(half / 2) for piece in pieces]
    counts = np.array([counted.inside(outline.buffer(half, 2)).sum(axis=1) for outline in outlines])
    many_positives = counts[:, 1] >= max(FEWEST_POSITIVES, LEAST_SHARE * counts[:, 1].sum())
    cellular = np.flatnonzero((counts.sum(axis=1) >= FEWEST_CELLS) | many_positives)
    if len(cellular) < 2:
        return None
    counts, shapes = counts[cellular], shapely.convex_hull(outlines)[cellular]
    order = np.argsort(-counts[:, 1] / counts.sum(axis=1), kind="stable")
    if not _far_higher(counts[order[:1]], counts[order[min(MOST_PIECES, len(order) - 1) :]]):
        return None  # This avoids finding the distances between all cores of a microarray.
    sizes = np.array([pieces[index].area_mm2 for index in cellular.tolist()])
    distances = shapely.distance(shapes[:, None], shapes) * mpp + 1
    squares = counted.coarser(max(1, round(_FOLLICLE_UM / mpp / (2 * half))))
    for hot, widest_other in _candidates(distances, counts, order):
        if hot.sum() > MOST_PIECES or not _far_higher(counts[hot], counts[~hot]):
            continue
        gap = distances[np.ix_(hot, ~hot)].min()
        chosen = _with_fragments(pieces, outlines, cellular[hot], cellular[~hot], gap / mpp / 2)
        area = shapely.union_all([piece.outline for piece in chosen])
        follicles = _has_follicles(squares.inside(area))
        if _is_separate(gap, widest_other, shapes, sizes, hot, follicles=follicles):
            ratio = sizes[hot].sum() / sizes[~hot].sum()
            return Control(
                tuple(piece.number for piece in chosen),
                area,
                sum(piece.area_mm2 for piece in chosen),
                float(counts[hot].sum()),
                (_percent(counts[hot]), _percent(counts[~hot])),
                larger=bool(ratio > 1),
                left_out=bool(ratio <= LARGEST or follicles),
            )
    return None


def _candidates(
    distances: NDArray[np.floating], counts: NDArray[np.floating], hottest: NDArray[np.intp]
) -> Iterator[tuple[NDArray[np.bool_], float]]:
    """Groups of pieces, each with the widest gap that its own must be compared with.

    First come those on one side of a wide gap, and then the hottest, wherever they lie.
    """
    most = min(MOST_PIECES, len(hottest) - 1)
    # Cutting a link of the minimum spanning tree splits the pieces into two groups.
    links = minimum_spanning_tree(distances).toarray()
    for flat in np.argsort(-links, axis=None, kind="stable")[:most]:
        others = links.copy()
        others.flat[flat] = 0
        side = connected_components(others, directed=False)[1] == 0
        yield from ((side, others.max()), (~side, others.max()))
    for count in range(1, most + 1):
        hot = np.isin(np.arange(len(hottest)), hottest[:count])
        if _far_higher(counts[hottest[count - 1 : count]], counts[~hot]):
            yield hot, minimum_spanning_tree(distances[np.ix_(~hot, ~hot)]).max()


def _percent(counts: NDArray[np.floating]) -> float:
    return float(100 * counts[:, 1].sum() / counts.sum())


def _far_higher(hot: NDArray[np.floating], rest: NDArray[np.floating]) -> bool:
    """Whether one group is far above every piece of the other, each as (pieces, 2) counts."""
    own, cells = _percent(hot) / 100, rest.sum(axis=1)
    # Subtract a standard error, so that a small piece that is high by chance hides no control.
    shares = rest[:, 1] / cells
    other = max((shares - np.sqrt(shares * (1 - shares) / cells)).max(), _percent(rest) / 100)
    odds_apart = own * (1 - other) >= LEAST_ODDS * other * (1 - own)
    return bool(own >= max(LEAST_INDEX, other + LEAST_LEAD) and odds_apart)


def _is_separate(
    gap_um: float,
    widest_other_um: float,
    shapes: NDArray[np.object_],
    sizes: NDArray[np.floating],
    hot: NDArray[np.bool_],
    *,
    follicles: bool,
) -> bool:
    width_um = 1000 * math.sqrt(max(sizes[hot].sum(), sizes[~hot].sum()))
    if gap_um < np.clip(GAP_SHARE * width_um, *GAP_UM) and not follicles:
        return False
    # Length over width, and width, from the circles round and within each piece's hull.
    widths = shapely.length(shapely.maximum_inscribed_circle(shapes))
    elongated = shapely.minimum_bounding_radius(shapes) / widths > 3
    largest = np.flatnonzero(hot)[sizes[hot].argmax()]
    alike = (
        ~hot & (elongated == elongated[largest]) & (np.abs(np.log(widths / widths[largest])) < 0.4)
    )
    if elongated[largest] and alike.any():  # cores from one needle
        return False
    unlike_and_far = gap_um >= FAR_UM and not alike.any()
    return bool(follicles or gap_um >= 1.5 * widest_other_um or unlike_and_far)


def _with_fragments(
    pieces: Sequence[TissuePiece],
    outlines: Sequence[shapely.Geometry],
    hot: NDArray[np.intp],
    rest: NDArray[np.intp],
    within_px: float,
) -> list[TissuePiece]:
    own = shapely.union_all([outlines[index] for index in hot])
    return [
        piece
        for index, piece in enumerate(pieces)
        if index not in rest and own.distance(outlines[index]) < within_px
    ]


def _has_follicles(counts: NDArray[np.floating]) -> bool:
    """Tonsil has germinal centres that are nearly all positive, in tissue that is mostly not."""
    cells = counts.sum(axis=0)
    shares = counts[1, cells >= 30] / cells[cells >= 30]
    return len(shares) >= 10 and (shares > 0.65).mean() > 0.05 and (shares < 0.25).mean() > 0.25
