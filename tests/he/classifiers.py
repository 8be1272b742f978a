"""Networks and data sets that are small enough for tests."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from ki67dask import UsageError
from ki67dask.he import dataset, imagenet
from ki67dask.he.model_file import Card, save_classifier
from ki67dask.he.resnet import ResNet18

CARD = Card(96, 0.5, 30, 60, 0.6, "patient", False, 8, 1, 0.9)


def published_weights():
    try:
        return imagenet.download()
    except UsageError as error:
        pytest.skip(str(error))


def random_network(outputs):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return ResNet18(outputs).eval()


def save_random_weights(path):
    save_file(random_network(1000).state_dict(), path)
    return path


def save_brightness_classifier(path, **card):
    """A ResNet18 whose first channel carries a patch's green, so that darker than 120 is high."""
    network = random_network(1).requires_grad_(False)
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            module.weight.zero_()
    network.conv1.weight[0, 1, 2:5, 2:5], network.bn1.bias[0] = 1 / 9, 3
    for stage in (network.layer2, network.layer3, network.layer4):
        stage[0].downsample[0].weight[0, 0] = 1
    network.fc.weight[0, 0], network.fc.bias[0] = -1, 3 + (120 / 255 - 0.456) / 0.224
    save_classifier(network, path, replace(CARD, **card))
    return path


def dotted_patches(count=96, side=32):
    """A table and its patches: dark dots on pink, many for high and few for low."""
    rng, number = np.random.default_rng(0), np.arange(count)
    table = pd.DataFrame(
        {
            "patient": [f"p{n}" for n in number // 12],
            "label": np.array(["low", "low", "high", ""])[number % 4],
            "split": np.select([number < 12, number < 36], ["validation", "test"], "train"),
        }
    )
    dots = (
        rng.random((count, side, side)) < np.where(table.label == "high", 0.6, 0.1)[:, None, None]
    )
    return table, np.where(dots[..., None], (70, 50, 130), (230, 150, 200)).astype(np.uint8)


def save_dataset(path, table, patches, **facts):
    path.mkdir(exist_ok=True)
    dataset.create_patches(path, len(patches), patches.shape[1])
    dataset.write_patches(path, 0, patches)
    dataset.finish(dataset.Dataset(path, table, patches.shape[1], 0.5, **facts))
    return path
