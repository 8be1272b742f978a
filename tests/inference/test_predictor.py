import numpy as np
import pytest
import torch

from ki67dask import SlideError, UsageError
from ki67dask.inference import device
from ki67dask.inference.device import Device
from ki67dask.inference.predictor import Predictor
from ki67dask.nuclei.describe import read_output
from ki67dask.nuclei.device_peaks import read_on_device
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


class NoEngine(Cramped):
    def forward(self, batch):
        if len(batch) > self.room:
            raise RuntimeError("GET was unable to find an engine to execute this computation")
        return batch


def test_cudnn_without_an_engine_may_be_out_of_memory(tiles):
    predictor = Predictor(NoEngine(room=1), Device("cpu", torch.float32, 4))
    assert (len(predictor(tiles, TABLE)), predictor.batch_size) == (5, 1)


def test_peaks_found_in_pytorch_are_those_found_in_opencv(scene):
    model, cpu = open_model(), Device("cpu", torch.float32, 2)
    codes = np.stack([HOW.encode(scene.rgb[:576, x : x + 576]) for x in (0, 500)])
    outputs = Predictor(model.network(), cpu)(codes, TABLE)
    outputs = np.concatenate([outputs, np.zeros_like(outputs[:1])])
    for planes in (3, 2):
        found = read_on_device(torch.from_numpy(outputs[:, :planes]), threshold=model.threshold)
        assert not len(found[2].peaks)
        for ours, output in zip(found[:2], outputs, strict=False):
            wanted = read_output(output[:planes].astype(np.float32), threshold=model.threshold)
            order = np.lexsort((wanted.peaks["x"], wanted.peaks["y"]))
            assert len(order) > 300
            for name in wanted.peaks.dtype.names:
                np.testing.assert_allclose(ours.peaks[name], wanted.peaks[name][order], atol=1e-5)
            if planes == 3:
                np.testing.assert_allclose(ours.details, wanted.details[order], atol=1e-4)
                assert (ours.areas == wanted.areas).all()


def test_a_card_that_pytorch_cannot_drive_is_not_chosen(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, pass")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setattr(device, "gpu_fault", device.gpu_fault.__wrapped__)
    with pytest.warns(UserWarning, match=r"no kernel image is available\), so the CPU"):
        assert device.training_device("auto") == "cpu"
    with pytest.raises(UsageError, match="no kernel image"):
        device.training_device("gpu")
