import numpy as np
import pytest
import shapely

from ki67dask.tma.fit import fit_array
from ki67dask.tma.layout import NO_CHOICES, ORIENTATIONS, ArrayMap, CoreChoices, Position
from tests.rendering.array import pieces_of, plan_array


def filled(rows=5, columns=6, blanks=((0, 0), (0, 1), (3, 4))):
    cells = np.ones((rows, columns), bool)
    for blank in blanks:
        cells[blank] = False
    return cells


def map_of(cells):
    rows, columns = "ABCDEFGHIJKL"[: len(cells)], [str(n + 1) for n in range(cells.shape[1])]
    positions = [
        Position(row=rows[r], column=columns[c], patient="p") for r, c in np.argwhere(cells)
    ]
    return ArrayMap(rows=tuple(rows), columns=columns, positions=positions)


def plan(cells, **options):
    return plan_array(cells, np.random.default_rng(1), **{"tilt": 8} | options)


def fit(cores, cells, *others, **choices):
    return fit_array(pieces_of(cores, *others), (1, 1), map_of(cells), CoreChoices(**choices))


def assert_each_has_its_own(found, cores):
    names = [one.name for one in found.layout.positions]
    for core in cores:
        index = names.index(f"{'ABCDEFGHIJKL'[core.row]}{core.column + 1}")
        assert found.sites.missing[index] == core.outline.is_empty
        if core.outline.area:
            inside = shapely.get_coordinates(core.outline.point_on_surface())
            assert found.sites.owners(inside).tolist() == [index]
            assert not found.sites.doubtful[index]


@pytest.mark.parametrize("number", range(8))
def test_blank_positions_settle_which_way_round_an_array_lies(number):
    cores = plan(filled(), turns=number % 4, mirrored=number > 3)
    found = fit(cores, filled())
    assert found.placing.name == ORIENTATIONS[number]
    assert_each_has_its_own(found, cores)


@pytest.mark.parametrize(
    "options",
    [
        {"stretch": 1.15, "bend": 0.4, "tilt": -10},
        {"pitch": 2, "jitter": 0.01},
        {"gaps": ([(6, 1)], [(4, 0.5), (9, 0.7)])},
    ],
    ids=["stretched", "touching", "in blocks"],
)
def test_a_large_array_with_a_fifth_missing_or_torn_needs_no_help(options):
    cores = plan(filled(12, 16), missing=0.1, torn=0.1, **options)
    assert_each_has_its_own(fit(cores, filled(12, 16)), cores)


def test_a_full_rectangle_waits_for_the_user_to_choose():
    cells = filled(blanks=())
    cores = plan(cells, turns=2)
    found = fit(cores, cells)
    assert not found.sites
    assert {one.name for one in found.placings} == {*ORIENTATIONS[::2]}
    assert_each_has_its_own(fit(cores, cells, placing="turned-180"), cores)


def test_a_lost_corner_that_mimics_the_blank_one_is_not_guessed():
    cells = filled(blanks=[(0, 0)])
    found = fit(plan(cells)[:-1], cells)
    assert not found.sites
    assert {one.name for one in found.placings} == {"upright", "turned-180"}


def test_a_lost_row_is_not_guessed_where_it_could_be_a_gap_between_blocks():
    cells = filled(blanks=[(0, 0), (0, 1)])
    cores = [core for core in plan(cells) if core.row != 2]
    names = [one.name for one in fit(cores, cells).placings]
    assert {"upright-no-row-c", "upright-no-row-e"} <= {*names}
    assert not fit(cores, cells, placing="upright").sites
    found = fit(cores, cells, placing="upright-no-row-c")
    assert_each_has_its_own(found, cores)
    assert found.sites.missing.sum() == 6


def test_a_lost_row_needs_no_help_where_the_blanks_show_it():
    cells = filled(blanks=[(0, 0), (0, 1), (1, 2), (3, 4)])
    cores = [core for core in plan(cells) if core.row != 2]
    assert_each_has_its_own(fit(cores, cells), cores)


@pytest.mark.parametrize("other", [filled(4, 6), filled(blanks=[(1, 1), (2, 2), (1, 4)])])
def test_another_arrays_map_places_no_core(other):
    assert not fit(plan(filled()), other).sites


def test_a_choice_that_the_blanks_rule_out_places_no_core():
    assert "does not fit" in fit(plan(filled()), filled(), placing="turned-180").problem


def test_a_section_of_control_and_a_core_that_the_map_omits_are_no_ones():
    cores = plan(filled(), tilt=0, jitter=0)
    extra = shapely.Point(np.add(cores[-1].centre, (1600, 0))).buffer(300)
    found = fit(cores, filled(), extra, shapely.box(0, 6000, 5000, 9000))
    assert_each_has_its_own(found, cores)
    owners = found.sites.owners(np.array([extra.centroid.coords[0], (2000, 7000)]))
    assert owners.tolist() == [len(cores), -1]


def test_a_core_that_is_out_of_place_is_doubtful_until_it_is_moved():
    cores = plan(filled(), pitch=4, tilt=0, jitter=0)
    cores[8].outline = shapely.Point(place := np.add(cores[8].centre, (400, 300))).buffer(300)
    assert fit(cores, filled()).sites.doubtful[: len(cores)].nonzero()[0].tolist() == [8]
    assert_each_has_its_own(fit(cores, filled(), moved=[("B5", *place)]), cores)


def test_a_sparse_array_whose_steps_are_mostly_gaps_keeps_its_pitch():
    cells = filled(3, 7, [(0, 0), (0, 1), (0, 3), (0, 5), (1, 1), (2, 3)])
    cores = plan(cells, gaps=([(2, 0.5)], ()), jitter=0)
    kept = [core for core in cores if core.row or core.column == 6]
    assert_each_has_its_own(fit(kept, cells, placing="upright"), kept)


@pytest.mark.parametrize("options", [{}, {"pitch": 2, "stretch": 1.3, "jitter": 0}])
def test_an_array_with_no_map_is_numbered_by_row_and_column(options):
    cores = plan(filled(4, 5, [(1, 2)]), tilt=5, **options)
    found = fit_array(pieces_of(cores), (1, 1), None, NO_CHOICES)
    owners = found.sites.owners(np.array([core.centre for core in cores]))
    names = [found.layout.positions[index].name for index in owners]
    assert names == [f"R{core.row + 1}C{core.column + 1}" for core in cores]
    assert found.sites.missing.nonzero()[0].tolist() == [7]


@pytest.mark.parametrize("widths", [(400, 400), (260, 450)], ids=["even", "beaded"])
def test_needle_cores_side_by_side_are_no_array(widths):
    for rng in map(np.random.default_rng, range(5)):
        x, y = np.mgrid[:12000:500, :9000:1500].reshape(2, -1)
        beads = shapely.buffer(shapely.points(x, y), rng.uniform(*widths, len(x)))
        assert fit_array(pieces_of([], *beads), (1, 1), None, NO_CHOICES) is None
