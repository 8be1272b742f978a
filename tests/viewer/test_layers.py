import numpy as np
import pytest

from ki67dask import Box
from ki67dask.cell_types import CellType, Reason
from ki67dask.scoring.nuclei_table import blank_nuclei, read_nuclei, write_nuclei
from ki67dask.slides.points import PointIndex
from ki67dask.viewer import layers
from ki67dask.viewer.deep_zoom import Tile
from ki67dask.viewer.nuclei import ShownNuclei

BOUNDS = Box(0, 0, 3000, 2000)


def nuclei_at(*rows):
    table = blank_nuclei(len(rows))
    for name, column in zip(("x", "y", "positive", "cell_type", "reason"), zip(*rows), strict=True):  # noqa: B905
        table[name] = column
    return ShownNuclei(table, PointIndex(table["x"], table["y"]).within, np.zeros(len(rows), bool))


@pytest.fixture
def every_kind():
    others = [(100.5 + 40 * kind, 20.5, 1, kind, Reason.NOT_TUMOUR) for kind in list(CellType)[1:]]
    return nuclei_at((10.5, 20.5, 0, 0, 0), (50.5, 20.5, 1, 0, 0), *others, (300.5, 20.5, 1, 1, 4))


@pytest.mark.parametrize("zoom", [0, 3])
def test_each_kind_of_nucleus_has_its_own_speck_unless_it_is_hidden(every_kind, zoom):
    tile, at = (
        Tile(zoom, 0, 0),
        (int(20.5 / 2**zoom), (every_kind.table["x"] / 2**zoom).astype(int)),
    )
    for hidden in ("", "25"):
        rgba = layers.specks_tile(*every_kind.marks_in(tile.area, None, hidden), tile, BOUNDS, 0.5)
        wanted = [
            [0] * 4 if str(n) in hidden else [*rgb, 255] for n, rgb in enumerate(layers.SPECKS)
        ]
        assert rgba[at].tolist() == wanted


def test_nuclei_are_read_as_they_were_written(every_kind, tmp_path):
    write_nuclei(every_kind.table, tmp_path)
    assert read_nuclei(tmp_path).tobytes() == every_kind.table.tobytes()


def test_a_heat_map_shows_each_squares_index_of_counted_nuclei():
    calls = [(1, 0)] * 10 + [(0, 0)] * 30 + [(1, Reason.REGION)] * 50
    square = [(500, 100, positive, 0, reason) for positive, reason in calls]
    heat = layers.HeatMap.of_nuclei(nuclei_at(*square, (100, 900, 1, 0, 0)), BOUNDS, (400, 400))
    assert (heat.percent[0, 1], heat.top) == (25, 25)
    rgba = heat.tile(Tile(3, 0, 0), BOUNDS)
    assert rgba[25, 75].tolist() == [253, 231, 37, 255]  # the top of viridis
    assert rgba[25, 25, 3] == 0 < rgba[125, 25, 3] < 128
