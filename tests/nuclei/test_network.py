import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from ki67dask import Shape, UsageError
from ki67dask.nuclei import details
from ki67dask.nuclei.describe import describe_nuclei
from ki67dask.nuclei.heat import find_peaks
from ki67dask.nuclei.model_file import BUNDLED_MODEL, open_model, save_model
from ki67dask.nuclei.shape import PAPER_SHAPE
from ki67dask.nuclei.targets import new_labels, target_heat
from ki67dask.nuclei.training import heat_loss
from ki67dask.nuclei.uvnet import UVNet, VBlock
from ki67dask.optics import Stains
from pipelines.uvnet_paper import watershed_peaks


def test_a_v_block_grows_as_in_the_paper_and_keeps_its_input():
    block, features = VBlock(16), torch.rand(2, 16, 8, 8)
    assert [stage[0][0].in_channels for stage in block.stages] == [16, 20, 24, 28]
    assert block(features).shape[1] == 32
    assert torch.equal(block(features)[:, :16], features)


@pytest.mark.parametrize("shape", [Shape(), PAPER_SHAPE, Shape(1, 8, 2)])
def test_a_model_file_carries_its_shape_scale_and_threshold(shape, tmp_path):
    network = UVNet(shape).eval()
    torch.nn.init.normal_(network.head[0].weight)
    model = save_model(network, tmp_path / "m", mpp=0.25, threshold=0.4, trained_on="nothing")
    assert (model.shape, model.mpp, model.threshold) == (shape, 0.25, 0.4)
    image = torch.rand(1, 3, 64, 96)
    assert network(image).shape == (1, 2, 64, 96)
    assert torch.equal(model.network()(image), network(image))


@pytest.mark.parametrize("stem", [1, 2, 4])
def test_the_head_lays_out_its_pixels_as_a_pixel_shuffle_does(stem):
    features = torch.rand(2, 2 * stem**2, 3, 5).to(memory_format=torch.channels_last)
    shuffle = UVNet(Shape(1, 4, stem)).head[1]
    assert torch.equal(shuffle(features), torch.pixel_shuffle(features, stem))


def test_the_bundled_model_is_small_and_gives_types():
    assert BUNDLED_MODEL.stat().st_size < 4 * 10**6
    assert open_model().network()(torch.rand(1, 3, 64, 96)).shape == (1, 3, 64, 96)


def test_a_file_that_is_no_model_is_refused(tmp_path):
    weights = {"weight": torch.zeros(1)}
    torch.save(weights, tmp_path / "pickled")
    save_file(weights, tmp_path / "theirs")
    save_file(weights, tmp_path / "newer", {"ki67dask": json.dumps({"format_version": 99})})
    header = {"format_version": 1, "shape": {}, "mpp": 0.5, "threshold": 0.2, "trained_on": ""}
    save_file(weights, tmp_path / "hollow", {"ki67dask": json.dumps(header)})
    for name in ("pickled", "theirs", "hollow"):
        with pytest.raises(UsageError, match="not a ki67dask model"):
            open_model(tmp_path / name).network()
    with pytest.raises(UsageError, match="newer"):
        open_model(tmp_path / "newer")


@pytest.mark.parametrize("find", [lambda heat: find_peaks(heat, threshold=0.2), watershed_peaks])
def test_the_centres_of_heat_maps_are_found_again(find):
    centres = np.array([[10.5, 12.5], [20, 13], [40.3, 30.8], [51, 31]])
    positive = np.array([False, False, False, True])
    labels = new_labels(4)
    labels["x"], labels["y"], labels["positive"] = *centres.T, positive
    peaks = np.sort(find(target_heat(labels, np.ones((48, 64), bool))[:2]), order="x")
    np.testing.assert_allclose(np.column_stack([peaks["x"], peaks["y"]]), centres, atol=0.8)
    assert peaks["positive"].tolist() == positive.tolist()
    assert not len(find(np.random.default_rng(0).uniform(0, 0.05, (2, 48, 64)).astype(np.float32)))


@pytest.mark.parametrize(("radius_px", "count"), [(5, 2), (14, 1)])
def test_two_peaks_on_one_large_nucleus_are_one(radius_px, count):
    labels = new_labels(2)
    labels["x"], labels["y"], labels["positive"], labels["radius"] = [26.5, 37.5], 30.5, 1, 5
    output = target_heat(labels, np.ones((64, 64), bool))
    output[2] = 0
    output[2, ::4, 3::4] = np.log(radius_px / details.UNIT_RADIUS_PX)
    rgb = np.full((64, 64, 3), 100, np.uint8)
    nuclei = describe_nuclei(rgb, output, Stains((240, 240, 240)), threshold=0.2, mpp=0.5)
    assert nuclei["area_um2"] == pytest.approx([np.pi * radius_px**2 / 4] * count, rel=1e-3)


def test_there_is_no_loss_where_the_truth_is_not_known():
    predicted, wanted = torch.ones(1, 2, 4, 4, requires_grad=True), torch.zeros(1, 3, 4, 4)
    wanted[..., 2:] = torch.nan
    heat_loss(predicted, wanted, 0.5).backward()
    assert (predicted.grad[..., :2] > 0).all()
    assert (predicted.grad[..., 2:] == 0).all()
