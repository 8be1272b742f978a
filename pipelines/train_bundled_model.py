"""Rebuild the bundled UV-Net, from rendered tissue and the open slides that its model card credits.

python -m pipelines.train_bundled_model DATA ki67dask/nuclei/models/uvnet-typed.safetensors

DATA is the folder of real test data. The network learns from rendered tissue, and then twice
labels the real slides and learns from those too. With --start, an earlier model takes the place of
all but the last round. It needs about 20 GB of temporary files.

The bundled weights had 46,000 steps of this script, from a --start that had had 39,000 on earlier
forms of its scenes, so a new run does not give the same ones.
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryFile

import cv2
import numpy as np
import torch
from torch.optim.swa_utils import update_bn
from torch.utils.data import DataLoader, IterableDataset

from ki67dask.nuclei.model_file import open_model, save_model
from ki67dask.nuclei.shape import Shape
from ki67dask.nuclei.targets import Batch
from ki67dask.nuclei.training import Trainer, TrainingRecipe
from ki67dask.nuclei.uvnet import UVNet
from ki67dask.synthetic.morphology import RENDER_MPP
from pipelines.bundled_model.batches import Source, batches
from pipelines.bundled_model.grafting import cut_nuclei, grafted_scene
from pipelines.bundled_model.labelling import Labeller
from pipelines.bundled_model.real import real_sources
from pipelines.bundled_model.rendered import render_scene
from pipelines.bundled_model.scene import Scene

SHAPE = Shape(depth=3, width=32, stem=4)
RECIPE = TrainingRecipe(crop_px=192, batch_size=6)
SETTLING = replace(RECIPE, learning_rate=3e-4, weight_decay=0, fixed_norms=True)
THRESHOLD = 0.16
ROUNDS = (0.12, 0.13, 0.75)  # shares of the steps
DONORS = (
    ("OS-2",) * 3 + ("duodenum",) * 2 + ("OS-1", "CMU-1", "carcinoma", "stroma", "capsule", "node")
)


class _Batches(IterableDataset):
    def __init__(self, sources: Sequence[Source], seed: int) -> None:
        self.sources, self.seed = sources, seed

    def __iter__(self) -> Iterator[Batch]:
        return batches(self.sources, size=RECIPE.batch_size, crop_px=RECIPE.crop_px, seed=self.seed)


def on_disk(scenes: Iterable[Scene]) -> list[Scene]:
    """The same scenes, in a file that goes when they do."""
    places = []
    with TemporaryFile() as file:
        for scene in scenes:
            places.append((file.tell() // 2, scene.planes.shape, scene.labels))
            scene.planes.tofile(file)
        values = np.memmap(file, np.float16, "r")
    return [
        Scene(values[at : at + np.prod(shape)].reshape(shape), own) for at, shape, own in places
    ]


def write(network: UVNet, path: Path) -> None:
    trained_on = "rendered tissue and open slides"
    small = deepcopy(network).half()
    save_model(small, path, mpp=RENDER_MPP, threshold=THRESHOLD, trained_on=trained_on)


def load(sources: Sequence[Source], seed: int) -> Iterator[Batch]:
    for batch in DataLoader(
        _Batches(sources, seed), None, num_workers=1, multiprocessing_context="fork"
    ):
        yield Batch(*(part.numpy() for part in batch))


def learn(
    network: UVNet, recipe: TrainingRecipe, stream: Iterator[Batch], steps: int, out: Path
) -> None:
    trainer, losses = Trainer(network, recipe), []
    for step, batch in enumerate(islice(stream, steps), 1):
        losses.append(trainer.step(batch, step / steps))
        if step % 1000 == 0 or step == steps:
            print(f"step {step} of {steps}: loss {fmean(losses[-1000:]):.5f}", flush=True)
            write(network, out)


def settle(network: UVNet, stream: Iterator[Batch], steps: int, out: Path) -> None:
    """Batches are small and unlike, so the norms' statistics are noise until they are averaged."""
    inputs = (torch.from_numpy(batch.inputs).permute(0, 3, 1, 2) for batch in stream)
    update_bn(islice(inputs, 1 + steps // 30), network)
    learn(network, SETTLING, stream, steps, out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--scenes", type=int, default=8_000, help="to render")
    parser.add_argument("--steps", type=int, default=64_000)
    parser.add_argument("--settling", type=int, default=12_000, help="more steps, at a low rate")
    parser.add_argument("--start", type=Path, help="a typed model to go on from")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    network = open_model(options.start).network() if options.start else UVNet(SHAPE, typed=True)
    rendered = Source(on_disk(map(render_scene, range(options.scenes))), 0.5)
    for number, share in [(len(ROUNDS), 1.0)] if options.start else enumerate(ROUNDS):
        sources = [rendered]
        if number:
            real = real_sources(options.data, Labeller(network))
            cuttings = {name: cut_nuclei(real[name].scenes[:150]) for name in set(DONORS)}
            slides = [cuttings[name] for name in DONORS]
            grafted = (grafted_scene(seed, slides) for seed in range(int(0.7 * options.scenes)))
            sources += [replace(one, scenes=on_disk(one.scenes)) for one in real.values()]
            del real
            sources.append(Source(on_disk(grafted), 0.4, restain=True))
        steps = round(share * options.steps)
        learn(network, RECIPE, load(sources, number), steps, options.out)
    settle(network, load(sources, 10), options.settling, options.out)


if __name__ == "__main__":
    main()
