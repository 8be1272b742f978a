import numpy as np
import pytest
import torch

from ki67dask import SlideError
from ki67dask.inference.device import Device
from ki67dask.inference.predictor import Predictor
from ki67dask.nuclei.heat import find_peaks
from ki67dask.nuclei.levels import Restaining, network_input
from ki67dask.nuclei.model_file import open_model
from ki67dask.optics import Stains
from tests.scenes import GLASS

HOW = Restaining(Stains(GLASS))
TABLE = HOW.table()


@pytest.fixture
def tiles(scene):
    return np.stack([scene.rgb[:128, x : x + 128] for x in range(0, 640, 128)])


def test_batching_and_folding_leave_the_networks_answer(tiles):
    codes = np.stack([HOW.encode(tile) for tile in tiles])
    heat = Predictor(open_model().network(), Device("cpu", torch.float32, 2))(codes, TABLE)
    for tile, own in zip(tiles, heat, strict=True):
        image = torch.from_numpy(network_input(tile, HOW)).permute(2, 0, 1)[None]
        np.testing.assert_allclose(
            own, open_model().network()(image)[0].detach(), atol=2e-3, rtol=1e-3
        )


def test_bfloat16_and_float32_give_the_same_index(scene):
    model, indices = open_model(), []
    for dtype in (torch.bfloat16, torch.float32):
        (heat,) = Predictor(model.network(), Device("cpu", dtype, 1))(
            HOW.encode(scene.rgb[:768, :1088])[None], TABLE
        )
        indices.append(
            100
            * find_peaks(heat[:2].astype(np.float32), threshold=model.threshold)["positive"].mean()
        )
    assert indices[0] == pytest.approx(indices[1], abs=0.2)


class Cramped(torch.nn.Module):
    def __init__(self, room):
        super().__init__()
        self.room = room

    def forward(self, batch):
        if len(batch) > self.room:
            raise torch.OutOfMemoryError
        return batch


def test_the_batch_shrinks_until_it_fits(tiles):
    predictor = Predictor(Cramped(room=3), Device("cpu", torch.float32, 16))
    assert predictor(tiles, TABLE).shape == (5, 3, 128, 128)
    assert predictor.batch_size == 2
    with pytest.raises(SlideError, match="no room for even one tile"):
        Predictor(Cramped(room=0), Device("cpu", torch.float32, 16))(tiles, TABLE)
