import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from ki67dask import UsageError
from ki67dask.he.calling_network import ByteResNet
from ki67dask.he.imagenet import REPOSITORY, imagenet_network, input_table
from ki67dask.he.resnet import fold_norms
from ki67dask.inference.device import has_fast_eight_bit
from tests.he.classifiers import published_weights, random_network

# Every hundredth logit of transformers 5.27's ResNetForImageClassification (basic layers, depths
# 2-2-2-2), with timm's weights renamed to fit and the picture scaled as timm's config.json says.
REFERENCE = [
    -7.5841,
    -8.1716,
    -9.9057,
    -8.9198,
    -10.3755,
    -10.7842,
    -7.716,
    -6.9143,
    -9.4357,
    -8.1454,
]


def test_the_published_weights_give_an_independent_implementations_logits():
    network, name = imagenet_network(published_weights())
    assert name == REPOSITORY
    assert sum(weights.numel() for weights in network.parameters()) == 11_689_512
    picture = np.arange(224 * 224 * 3).reshape(1, 224, 224, 3) ** 2 // 9973 % 256
    pixels = torch.tensor(input_table()[picture, np.arange(3)]).permute(0, 3, 1, 2)
    with torch.no_grad():
        np.testing.assert_allclose(network(pixels)[0, ::100], REFERENCE, atol=1e-3)
        np.testing.assert_allclose(fold_norms(network)(pixels)[0, ::100], REFERENCE, atol=1e-3)


@pytest.mark.skipif(not has_fast_eight_bit(), reason="the CPU has no 8-bit convolutions")
@pytest.mark.parametrize("side", [64, 101])
def test_eight_bits_give_nearly_the_logits_of_floats_in_any_batch(scene, side):
    network = imagenet_network(published_weights())[0].requires_grad_(False)
    patches = np.stack([scene.rgb[n * 70 :, n * 110 :][:side, :side] for n in range(8)])
    exact = network(torch.tensor(input_table()[patches, np.arange(3)]).permute(0, 3, 1, 2))
    in_bytes, pixels = ByteResNet(network), torch.tensor(patches).permute(0, 3, 1, 2)
    logits = in_bytes(pixels)
    assert (logits - exact).square().mean().sqrt() < 0.2 * exact.std(dim=0).mean()
    assert torch.equal(logits[5:6], in_bytes(pixels[5:6]))


def test_weights_that_are_pickled_or_incomplete_are_refused(tmp_path):
    weights = random_network(1000).state_dict()
    del weights["layer3.1.bn2.running_var"]
    save_file(weights, tmp_path / "part")
    torch.save({"fc.bias": weights["fc.bias"]}, tmp_path / "pickled.pth")
    for name in ("part", "pickled.pth"):
        with pytest.raises(UsageError, match="does not hold an ImageNet ResNet18"):
            imagenet_network(tmp_path / name)


def test_without_the_hub_the_error_names_the_file_to_fetch(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UsageError, match=r"download model\.safetensors .* --weights"):
        imagenet_network()
