import pytest
from hypothesis import given
from hypothesis import strategies as st

from ki67dask import Box
from ki67dask.nuclei.tiles import HALO_PX, TILE_PX, TileGrid

SPAN = st.lists(st.floats(0, 1), min_size=2, max_size=2).map(sorted)


@pytest.mark.parametrize("mpp", [0.5, 0.7, 1.1])
@given(x=SPAN, y=SPAN)
def test_the_part_that_the_network_sees_holds_the_tissue_and_its_halo(mpp, x, y):
    grid = TileGrid.for_scale(Box(0, 0, 5000, 5000), mpp=mpp, model_mpp=0.5)
    core = Box(1, 2, 2, 3).finer(grid.core_px)
    x0, x1, y0, y1 = (round(share * grid.core_px) for share in (*x, *y))
    part = grid.part_with(core, Box(core.x0 + x0, core.y0 + y0, core.x0 + x1, core.y0 + y1))
    assert part == part.clipped(Box(0, 0, TILE_PX, TILE_PX))
    assert part.width % 64 == part.height % 64 == 0
    for first, last, start, end in ((part.x0, part.x1, x0, x1), (part.y0, part.y1, y0, y1)):
        assert first <= start * grid.zoom + 1
        assert last >= end * grid.zoom + 2 * HALO_PX - 2
        assert last - first < (end - start) * grid.zoom + 2 * HALO_PX + 100
