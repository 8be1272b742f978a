"""The UV-Net paper's own recipe, beside our default and a plain U-Net.

python pipelines/uvnet_paper.py manifest.csv points.csv --minutes 5

Each network is trained from scratch for the same time on the same patients, and then tested on
others, with the paper's Otsu, median filter and watershed, and with our peak finding.

The paper gives no depth, nor the size of a stage's second kernel; we read Shape(4, 16, 1) and 3 ×
3. Its recipe is Adam at 0.001, on four 256 px patches a batch.
"""

import argparse
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn

from ki67dask.analysis.fitting import Fitting, measure, predict_fields, split_fields
from ki67dask.analysis.marked_slides import read_fields
from ki67dask.nuclei.heat import PEAK, find_peaks
from ki67dask.nuclei.shape import PAPER_SHAPE, Shape
from ki67dask.nuclei.training import FROM_SCRATCH, Trainer, TrainingRecipe
from ki67dask.nuclei.uvnet import UVNet
from ki67dask.optics import otsu_threshold
from ki67dask.workflows.train import open_marked

MPP = 0.5
PAPER_STEPS = 7750  # 100 epochs of 310 patches, four at a time


class ConstantRateRecipe(TrainingRecipe):
    def rate_at(self, progress: float) -> float:
        return self.learning_rate


PAPER_RECIPE = ConstantRateRecipe(256, 4, 1e-3, weight_decay=0, sum_weight=0, vary_stain=False)


class UNet(nn.Module):
    """Four poolings and 16 channels at full resolution, like the paper's UV-Net."""

    def __init__(self) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Sequential:
            layers: list[nn.Module] = []
            for n in (inputs, outputs):
                layers += [nn.Conv2d(n, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
            return nn.Sequential(*layers)

        self.down = nn.ModuleList(map(twice, (3, 16, 32, 64, 128), (16, 32, 64, 128, 256)))
        self.up = nn.ModuleList(twice(3 * n, n) for n in (128, 64, 32, 16))
        self.head = nn.Conv2d(16, 2, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)  # the same start as UV-Net's

    def forward(self, image: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2) if skips else image))
        features = skips.pop()
        for block in self.up:
            lifted = nn.functional.interpolate(features, scale_factor=2)
            features = block(torch.cat([skips.pop(), lifted], dim=1))
        heat: Tensor = self.head(features)
        return heat


FLOOR = 0.1  # Otsu's method would split the noise of a channel that has no nuclei


def watershed_peaks(heat: NDArray[np.float32]) -> NDArray[np.void]:
    """The nuclei in a slide's stitched (2, y, x) heat maps, with one threshold a channel."""
    found = []
    for positive, channel in enumerate(heat):
        levels = np.asarray(np.clip(channel, 0, 1) * 255, np.uint8)
        counts = np.bincount(levels.ravel(), minlength=256)
        threshold = max(otsu_threshold(np.arange(256.0), counts), 255 * FLOOR)
        mask = cv2.medianBlur((levels > threshold).astype(np.uint8), 3)
        depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
        seeds, count = ndimage.label(
            (depth == ndimage.maximum_filter(depth, 7)) & (mask > 0), np.ones((3, 3))
        )
        basins = (
            ndimage.watershed_ift(
                np.where(mask, 254 - np.minimum(levels, 254), 255).astype(np.uint8), seeds
            )
            * mask
        )
        numbers = np.arange(1, count + 1)
        peaks = np.zeros(count, PEAK)
        if count:
            peaks["y"], peaks["x"] = np.array(ndimage.center_of_mass(mask, basins, numbers)).T + 0.5
            peaks["confidence"] = ndimage.maximum(levels, basins, numbers) / 255
        peaks["positive"] = positive
        found.append(peaks)
    return np.concatenate(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("points", type=Path)
    parser.add_argument("--minutes", type=float, default=5, help="for each network")
    options = parser.parse_args()

    slides = open_marked(options.manifest, options.points, mpp=None)
    fields = [field for slide in slides for field in read_fields(slide, mpp=MPP)]
    seen, test, _ = split_fields(fields, seed=0, share=1 / 3)
    training, validation, _ = split_fields(seen, seed=0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print("network          steps  nuclei by  F1 negative  F1 positive  index error")
    for name, make, recipe in (
        ("UV-Net, paper", partial(UVNet, PAPER_SHAPE), PAPER_RECIPE),
        ("U-Net", UNet, PAPER_RECIPE),
        ("UV-Net, default", partial(UVNet, Shape()), FROM_SCRATCH),
    ):
        torch.manual_seed(0)
        trainer = Trainer(make(), recipe, device)
        standing = Fitting(trainer, training, validation, MPP).run(
            steps=PAPER_STEPS, seconds=60 * options.minutes, on_step=lambda *_: None
        )
        heats = predict_fields(trainer.network, test, device)
        peaks = partial(find_peaks, threshold=standing.best["threshold"])
        for method, find in (("watershed", watershed_peaks), ("peaks", peaks)):
            figures = measure(list(map(find, heats)), test, mpp=MPP)
            values = [figures["negative"]["f1"], figures["positive"]["f1"], figures["index_error"]]
            cells = "".join(("–" if v is None else f"{v:.3f}").rjust(13) for v in values)
            print(f"{name:16}{standing.step:6}  {method:9}{cells}", flush=True)


if __name__ == "__main__":
    main()
