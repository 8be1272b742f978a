import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from ki67dask import SlideError, UsageError
from ki67dask.inference import device
from ki67dask.inference.device import Device
from ki67dask.inference.predictor import Predictor
from ki67dask.nuclei import details
from ki67dask.nuclei.counting_network import CountingModel
from ki67dask.nuclei.describe import read_output
from ki67dask.nuclei.device_peaks import read_on_device
from ki67dask.nuclei.heat import total_and_lead
from ki67dask.nuclei.levels import Restaining, network_input
from ki67dask.nuclei.model_file import open_model
from ki67dask.optics import Stains
from tests.scenes import GLASS

HOW = Restaining(Stains(GLASS))
TABLE = HOW.table()
EIGHT_BIT = pytest.mark.skipif(not device.has_fast_eight_bit(), reason="needs an x86 CPU with AVX2")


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


def counted_squares(tiles, dtype):
    network = CountingModel(open_model(), dtype == torch.uint8).network()
    codes = np.stack([HOW.encode(tile) for tile in tiles])
    return Predictor(network, Device("cpu", dtype, 2))(codes, TABLE).astype(np.float32)


def parts_of(squares):
    return [part[0].numpy() for part in details.split_squares(torch.from_numpy(squares[None]))]


def test_the_counting_network_gives_the_squares_of_the_whole_one(tiles):
    images = torch.from_numpy(np.stack([network_input(tile, HOW) for tile in tiles]))
    whole = open_model().network()(images.permute(0, 3, 1, 2)).detach().numpy()
    for one, squares in zip(whole, counted_squares(tiles, torch.float32), strict=True):
        wanted = *total_and_lead(one[:2]), details.unpack(one[2])
        for ours, theirs in zip(parts_of(squares), wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, pytest.param(torch.uint8, marks=EIGHT_BIT)])
def test_fewer_bits_give_the_same_nuclei(scene, dtype):
    exact, fast = (
        read_output(*parts_of(squares), threshold=open_model().threshold).peaks
        for one in (torch.float32, dtype)
        for squares in counted_squares([scene.rgb[:768, :1088]], one)
    )
    assert len(fast) == pytest.approx(len(exact), rel=0.01)
    assert 100 * fast["positive"].mean() == pytest.approx(100 * exact["positive"].mean(), abs=0.2)


@EIGHT_BIT
def test_in_eight_bits_a_tile_does_not_depend_on_its_batch(tiles):
    together = counted_squares(tiles, torch.uint8)
    assert (counted_squares(tiles[1:2], torch.uint8) == together[1]).all()


@EIGHT_BIT
def test_eight_bits_do_not_overflow_without_vnni(tiles, tmp_path):
    np.save(tmp_path / "tiles.npy", tiles)
    script = (
        f"from {__name__} import *; import sys; "
        "np.save(sys.argv[1], counted_squares(np.load(sys.argv[1]), torch.uint8))"
    )
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "tiles.npy"], env=limited, check=True)
    errors = np.load(tmp_path / "tiles.npy") - counted_squares(tiles, torch.float32)
    assert np.abs(errors[:, :20]).max() < 0.06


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
    outputs = counted_squares([scene.rgb[:576, x : x + 576] for x in (0, 500)], torch.float32)
    outputs, threshold = np.concatenate([outputs, 0 * outputs[:1]]), open_model().threshold
    for values in (28, 20):
        found = read_on_device(torch.from_numpy(outputs[:, :values]), threshold=threshold)
        assert not len(found[2].peaks)
        for ours, output in zip(found[:2], outputs, strict=False):
            wanted = read_output(*parts_of(output[:values]), threshold=threshold)
            assert len(wanted.peaks) > 300
            for name in wanted.peaks.dtype.names:
                np.testing.assert_allclose(ours.peaks[name], wanted.peaks[name], atol=1e-3)
            if values == 28:
                np.testing.assert_allclose(ours.details, wanted.details, atol=1e-3)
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
