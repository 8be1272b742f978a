import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ki67dask import Box
from ki67dask.nuclei.patchwork import cover, stitch, with_halo
from ki67dask.nuclei.tiles import HALO_PX, SQUARE_PX, TileGrid
from ki67dask.slides.cells import CELL_PX, CellGrid
from ki67dask.slides.tissue import Tissue

BOUNDS = Box(0, 0, 5000, 5000)
MASKS = st.builds(
    lambda seed, share: np.random.default_rng(seed).random((16, 16)) < share,
    st.integers(0, 1000),
    st.floats(0.02, 1),
).filter(np.any)


@pytest.mark.parametrize("mpp", [0.5, 0.7, 1.1])
@given(x=st.floats(0, 0.999), y=st.floats(0, 0.999))
def test_the_square_that_holds_a_cell_of_tissue_is_wanted_and_few_others(mpp, x, y):
    grid = TileGrid.for_scale(BOUNDS, mpp=mpp, model_mpp=0.5, core_px=1024)
    core, cells = Box(1, 2, 2, 3).finer(grid.core_px), CellGrid.of(BOUNDS)
    mask = np.zeros(cells.shape, bool)
    mask[int(core.y0 + y * core.height) // CELL_PX, int(core.x0 + x * core.width) // CELL_PX] = True
    wanted = grid.squares_with(core, Tissue(mask, cells, (240, 240, 240)))
    assert wanted[int(16 * y), int(16 * x)]
    assert wanted.sum() <= 4


@pytest.mark.parametrize("unit_px", [32, 64])
@given(wanted=MASKS)
def test_squares_cover_the_tissue_once_in_no_more_pixels_than_the_tile(unit_px, wanted):
    squares, times = cover(wanted, unit_px=unit_px), np.zeros((1088, 1088), int)
    for square in squares:
        times[square.slices] += 1
        assert not np.mod(with_halo(square).shape, unit_px).any()
    assert times.max() == 1
    assert times[HALO_PX:-HALO_PX:SQUARE_PX, HALO_PX:-HALO_PX:SQUARE_PX][wanted].all()
    assert sum(np.prod(with_halo(square).shape) for square in squares) <= 1088**2


def test_two_lone_nuclei_cost_a_fiftieth_of_a_tile():
    wanted = np.zeros((16, 16), bool)
    wanted[0, 0] = wanted[9, 12] = True
    assert (
        sum(np.prod(with_halo(square).shape) for square in cover(wanted, unit_px=32)) < 1088**2 / 50
    )


@given(wanted=MASKS)
def test_stitching_gives_each_square_its_own_output_and_not_a_neighbours_halo(wanted):
    whole, outputs = torch.arange(272.0**2).reshape(1, 272, 272), {}
    for square in cover(wanted, unit_px=32):
        seen, own = with_halo(square).coarser(4), square.coarser(4)
        outputs[square] = torch.full((1, *seen.shape), -1.0)
        outputs[square][:, *own.within(seen)] = whole[:, *own.slices]
    part, stitched = stitch(outputs)
    for own in (square.coarser(4) for square in outputs):
        assert torch.equal(stitched[:, *own.within(part.coarser(4))], whole[:, *own.slices])
