"""Rebuild the bundled UV-Net from rendered tissue alone. No real image is read.

python pipelines/train_bundled_model.py ki67dask/nuclei/models/uvnet-rendered.safetensors
"""

import argparse
from pathlib import Path

import torch

from ki67dask.nuclei.model_file import save_model
from ki67dask.nuclei.shape import Shape
from ki67dask.nuclei.training import fit, render_fields, rendered_batches
from ki67dask.nuclei.uvnet import UVNet
from ki67dask.synthetic.morphology import RENDER_MPP

THRESHOLD = 0.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--fields", type=int, default=12_000, help="tumours to render")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    def report(step: int, loss: float) -> None:
        if step % 500 == 0:
            print(f"step {step} of {options.steps}: loss {loss:.5f}", flush=True)

    torch.manual_seed(options.seed)
    network = UVNet(Shape())
    fields = render_fields(options.fields, seed=options.seed)
    batches = rendered_batches(fields, size=8, seed=options.seed)
    fit(network, batches, steps=options.steps, on_step=report)
    model = save_model(
        network, options.out, mpp=RENDER_MPP, threshold=THRESHOLD, trained_on="rendered tissue"
    )
    print(f"wrote {model.path} (sha256 {model.sha256})")


if __name__ == "__main__":
    main()
