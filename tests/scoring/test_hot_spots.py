import numpy as np
import pytest
import shapely

from ki67dask.scoring.assessment import Rules, assess, grade_note
from ki67dask.scoring.hot_spots import find_spots
from ki67dask.scoring.index import Count
from ki67dask.slides.pieces import TissuePiece

NET = Rules((1.0, 1.0), 2000, "net")


def table(xy, positive):
    return np.rec.fromarrays([*xy.T, positive], names="x, y, positive")


def squares(*contents):
    """A row of square pieces, each of so many nuclei and so many positives, close together."""
    rng, places, positive, pieces, left = np.random.default_rng(0), [], [], [], 0
    for number, (nuclei, positives) in enumerate(contents, 1):
        side = 10 * nuclei**0.5
        places.append(rng.random((nuclei, 2)) * side + (left, 0))
        positive.append(np.arange(nuclei) < positives)
        pieces.append(TissuePiece(number, shapely.box(left, 0, left + side, side), side**2 / 1e6))
        left += side + 100
    return np.concatenate(places), np.concatenate(positive), pieces


def brute_force(xy, positive, piece, cells, top):
    options = []
    for centre in range(len(xy)):
        own = np.flatnonzero(piece == piece[centre])
        kept = piece[centre] if piece[centre] and len(own) >= cells else 0
        rows = own if kept else np.arange(len(xy))
        distance = np.sqrt(((xy[rows] - xy[centre]) ** 2).sum(axis=1))
        nearest = np.argsort(distance, kind="stable")[:cells]
        members = sorted(rows[nearest])
        options.append((-positive[members].sum(), distance[nearest[-1]], centre, kept, members))
    taken = []
    for option in sorted(options):
        _, radius, centre, kept, _ = option
        rivals = [t for t in taken if t[3] == kept or 0 in (t[3], kept)]
        if all(np.linalg.norm(xy[centre] - xy[t[2]]) > radius + t[1] for t in rivals):
            taken.append(option)
    return [(-t[0], t[4]) for t in taken[:top]]


@pytest.mark.parametrize("layout", ["scattered", "lattice", "pieces"])
def test_hot_spots_are_those_of_brute_force(layout):
    rng = np.random.default_rng(3)
    xy, piece = rng.random((1600, 2)) * 400, np.ones(1600, int)
    if layout == "lattice":
        xy = np.column_stack(np.divmod(np.arange(1600), 40)) * 10.0
    if layout == "pieces":
        piece = np.digitize(xy[:, 0], [3, 200, 215, 400])
        xy[:, 0] += 30 * piece
    positive = rng.random(1600) < 0.2
    spots, _ = find_spots(xy, positive, piece, cells=100, top=5)
    assert len(spots) == 5
    found = [(spot.positive, list(spot.members)) for spot in spots]
    assert found == brute_force(xy, positive, piece, 100, 5)


def test_a_planted_hot_spot_is_found_and_graded_in_any_order_of_rows():
    xy, positive, pieces = squares((30_000, 300))
    planted = np.argsort(np.linalg.norm(xy - (700, 1300), axis=1))[:2000]
    positive[planted[::4]] = True
    order = np.random.default_rng(1).permutation(len(xy))
    whole = assess(table(xy, positive), pieces, {}, NET).whole
    assert assess(table(xy[order], positive[order]), pieces, {}, NET).whole == whole
    best, second, *_ = whole.hot_spots
    assert (whole.grade.name, len(whole.hot_spots)) == ("G3", 5)
    assert best.outline.centroid.distance(shapely.Point(700, 1300)) < 15
    around = (np.argsort(np.linalg.norm(xy - centre, axis=1))[:2000] for centre in xy[planted[:30]])
    assert best.count.positive == max(positive[rows].sum() for rows in around)
    assert second.count.percent < 3
    inside = np.array([shapely.intersects_xy(spot.outline, xy) for spot in whole.hot_spots])
    assert (inside.sum(axis=1).tolist(), inside.sum(axis=0).max()) == ([2000] * 5, 1)


def test_a_uniform_tumour_of_a_million_cells_stays_g1():
    xy, positive, pieces = squares((1_000_000, 15_000))
    assert assess(table(xy, positive), pieces, {}, NET).whole.grade.name == "G1"


def test_a_hot_spot_keeps_to_its_piece_but_a_small_hot_fragment_is_not_passed_over():
    xy, _, pieces = squares((2500, 0), (2500, 0))
    facing = np.abs(xy[:, 0] - 550) < 150
    spots = assess(table(xy, facing), pieces, {}, NET).whole.hot_spots
    assert sorted(spot.pieces for spot in spots) == [(1,), (2,)]
    xy, positive, pieces = squares((2500, 0), (1200, 300))
    found = assess(table(xy, positive), pieces, {}, NET)
    assert found.whole.grade.name == "G3"
    xy, positive, pieces = squares((2500, 50), (600, 20))
    found = assess(table(xy, positive), pieces, {}, NET)
    assert (found.whole.hot_spots[0].count.total, found.whole.grade.name) == (2000, "G1")
    assert grade_note(found, "net", "") == "Higher when graded alone: Piece 2 (G2)."


def with_focus(nuclei, cells, share, seed):
    """A 1% tumour."""
    xy, _, pieces = squares((nuclei, 0))
    rng, shares = np.random.default_rng(seed), np.full(nuclei, 0.01)
    shares[np.argsort(np.linalg.norm(xy - xy[seed], axis=1))[:cells]] = share
    return assess(table(xy, rng.random(nuclei) < shares), pieces, {}, NET)


@pytest.mark.parametrize("nuclei", [2000, 6000])
def test_a_small_focus_is_not_diluted(nuclei):
    for seed in range(3):
        found = with_focus(nuclei, 500, 0.07, seed)
        first, *others = found.whole.hot_spots
        assert (first.count.total, found.whole.grade.name) == (500, "G2")
        assert found.parts[0].figures.hot_spots[0].count == first.count
        assert not any(first.outline.intersects(other.outline) for other in others)


def test_the_luckiest_part_of_a_broad_hot_area_is_seldom_a_focus():
    grades = [with_focus(8000, 4000, 0.17, seed).whole.grade.name for seed in range(5)]
    assert grades.count("G2") >= 4  # The best 500 are nearly always G3.


def test_pieces_and_regions_are_scored_apart_and_a_piece_can_be_kept_out_of_the_whole():
    xy, positive, pieces = squares((2400, 24), (1500, 900), (499, 0))
    regions = {"first": pieces[0].outline, "glass": shapely.box(0, 900, 10, 910)}
    found = assess(table(xy, positive), pieces, regions, NET, apart=[2])
    names = "positive", "ki67_percent", "hotspot_cells", "grade"
    rows = {part.name: tuple(map(part.figures.columns().get, names)) for part in found.parts}
    assert rows == {
        "Piece 1": (24, 1, 2000, "G1"),
        "Piece 2": (900, 60, 1500, "G3"),
        "Piece 3": (0, 0, None, None),
        "first": (24, 1, 2000, "G1"),
        "glass": (0, None, None, None),
    }
    assert (found.whole.count, found.whole.grade.name) == (Count(24, 2875), "G1")
    assert (found.with_apart.grade.name, found.grade_depends_on_apart) == ("G3", True)


@pytest.mark.parametrize(("guideline", "grade"), [("net", "G2"), ("breast", "low"), (None, None)])
def test_net_grades_the_hot_spot_and_breast_the_global_index(guideline, grade):
    xy, positive, pieces = squares((500, 75), (1500, 0))
    found = assess(table(xy, positive), pieces, {}, Rules((1, 1), 500, guideline))
    assert found.whole.columns()["grade"] == grade
