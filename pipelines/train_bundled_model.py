"""Rebuild the bundled UV-Net from rendered tissue alone. No real image is read.

python pipelines/train_bundled_model.py ki67dask/nuclei/models/uvnet-rendered.safetensors
"""

import argparse
from pathlib import Path
from statistics import fmean

import torch

from ki67dask.nuclei.model_file import save_model
from ki67dask.nuclei.rendered_examples import render_fields, rendered_batches
from ki67dask.nuclei.shape import Shape
from ki67dask.nuclei.training import FROM_SCRATCH, Trainer
from ki67dask.nuclei.uvnet import UVNet
from ki67dask.synthetic.morphology import RENDER_MPP

THRESHOLD = 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--fields", type=int, default=10_000, help="tumours to render")
    parser.add_argument("--steps", type=int, default=24_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    network = UVNet(Shape())
    fields = render_fields(options.fields, seed=options.seed)
    batches = rendered_batches(fields, size=FROM_SCRATCH.batch_size, seed=options.seed)
    trainer, losses = Trainer(network, FROM_SCRATCH), []
    for step in range(1, options.steps + 1):
        losses.append(trainer.step(next(batches), step / options.steps))
        if step % 1000 == 0:
            print(f"step {step} of {options.steps}: loss {fmean(losses[-1000:]):.5f}", flush=True)
    model = save_model(
        network, options.out, mpp=RENDER_MPP, threshold=THRESHOLD, trained_on="rendered tissue"
    )
    print(f"wrote {model.path} (sha256 {model.sha256})")


if __name__ == "__main__":
    main()
