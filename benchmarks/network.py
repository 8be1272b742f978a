"""Throughput of the bundled UV-Net and of the paper's shape, on one core or on a GPU.

python benchmarks/network.py [--gpu]

Only the cores of tiles count as pixels, though their halos are computed too.
"""

import argparse
import time
from statistics import median

import numpy as np
import torch

from ki67dask.inference.device import local_device
from ki67dask.inference.predictor import Predictor
from ki67dask.nuclei.counting_network import CountingModel
from ki67dask.nuclei.levels import Levels
from ki67dask.nuclei.model_file import open_model
from ki67dask.nuclei.shape import PAPER_SHAPE
from ki67dask.nuclei.tiles import CORE_PX, TILE_PX
from ki67dask.nuclei.uvnet import UVNet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    gpu = parser.parse_args().gpu
    if gpu and not torch.cuda.is_available():
        print("Skipped: PyTorch finds no GPU.")
        return
    torch.set_num_threads(1)
    shape = (64 if gpu else 8, TILE_PX, TILE_PX, 3)
    tiles = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    devices = [local_device(gpu=gpu, eight_bit=True), local_device(gpu=gpu)]
    for device in dict.fromkeys([*devices, local_device(gpu=gpu, precision="float32")]):
        networks = {"bundled": CountingModel(open_model(), device.eight_bit).network()}
        networks |= {} if device.eight_bit else {"paper": UVNet(PAPER_SHAPE)}
        for name, network in networks.items():
            predictor, rates = Predictor(network, device), []
            for _ in range(4):
                began = time.perf_counter()
                predictor(tiles, Levels((245, 245, 245)).table())
                rates.append(len(tiles) * CORE_PX**2 / 1e6 / (time.perf_counter() - began))
            print(f"{name:8}{device!s:14}{median(rates[1:]):7.2f} Mpx/s")  # the first warms up


if __name__ == "__main__":
    main()
