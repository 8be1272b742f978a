import numpy as np
import pytest
from ki67dask.cluster.pool import Pool
from ki67dask.workflows.score_slide import share_out

from ki67dask import Box, SlideError
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.tissue import Tissue
from tests.scenes import GLASS


@pytest.mark.parametrize(
    ("side", "asked", "waiting", "block_px"),
    [
        (20_000, 4096, 0, 4096),
        (10_000, 4096, 0, 2048),
        (3000, 4096, 0, 1024),
        (3000, 4096, 5, 4096),
        (3000, 1536, 0, 1536),
    ],
)
def test_the_last_slide_is_cut_finely_enough_for_every_worker(
    side, asked, waiting, block_px, client
):
    bounds = Box(0, 0, side, side)
    tissue = Tissue(np.ones(bounds.coarser(CELL_PX).shape, bool), bounds, GLASS)
    assert share_out(tissue, asked, Pool(client, priority=waiting)) == block_px


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_task_beside_others_gives_its_result_or_its_error(on_workers, client):
    def refuse(message):
        raise SlideError(message)

    pool = Pool(client if on_workers else None)
    with pool.meanwhile("", abs, -3) as result:
        assert (pool.run("", abs, [-1, -2]), result()) == ([1, 2], 3)
    with (
        pool.meanwhile("", refuse, "damaged") as result,
        pytest.raises(SlideError, match="damaged"),
    ):
        result()
