"""Cores scored in a microarray, against each scored alone: python -m benchmarks.array_scores OUT.

The cores are rendered or, with --cores, real. A fifth are missing or torn. Each is scored alone
twice, a few pixels apart, to show how much of a difference is not the array's doing.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile
from shapely import affinity

import ki67dask
from benchmarks.arrays import draw_array
from tests.rendering.array import paint_array
from tests.scenes import render


def real_pictures(manifest, mpp):
    pictures = []
    for row in pd.read_csv(manifest).itertuples():
        rgb, scale = cv2.imread(str(manifest.parent / row.path))[..., ::-1], row.mpp / mpp
        pictures.append(cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    return pictures


def rendered_pictures():
    shares = 0.01, 0.05, 0.15, 0.3, 0.5, 0.85
    return [
        render((1000, 1000), seed=seed, gap_cover=0, positive_share=share).rgb
        for seed, share in enumerate(shares)
    ]


def compare(out, pictures, mpp, shape, kind, seed):
    rng = np.random.default_rng(seed)
    filled = np.ones(shape, bool)
    filled[0, :2] = filled[1, -2] = False
    radius = 0.485 * len(pictures[0]) * mpp
    cores = [core for core in draw_array(kind, filled, rng, radius=radius) if core.outline.area]
    own = [np.rot90(pictures[rng.integers(len(pictures))], rng.integers(4)) for _ in cores]
    glass = tuple(np.quantile(pictures[0], 0.97, axis=(0, 1)).astype(int))

    def save(name, *what):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(out / name, paint_array(*what, mpp=mpp, glass=glass), tile=(512, 512))

    def alone(folder, margins):
        for core, picture, name, margin in zip(cores, own, patients, margins, strict=True):
            moved = affinity.translate(core.outline, *(margin - core.centre))
            save(f"{folder}/{name}.tif", [replace(core, centre=margin, outline=moved)], [picture])
        scores = ki67dask.score(out / folder, out / f"{folder}-results", mpp=mpp)
        return scores.set_index("slide")

    save("array.tif", cores, own)
    names = np.array([f"P{row}-{column}" for row, column in np.ndindex(shape)]).reshape(shape)
    patients = [names[core.row, core.column] for core in cores]
    np.savetxt(out / "map.csv", np.where(filled, names, ""), "%s", ",")
    row = ki67dask.score(out / "array.tif", out / "results", mpp=mpp, tma=out / "map.csv").iloc[0]
    print(row.status, row.message)
    if row.status != "scored":
        return
    placed = pd.read_csv(out / "results" / "cores.csv").set_index("patient").loc[patients]
    planned = np.array([core.centre for core in cores])
    away = np.linalg.norm(placed[["x", "y"]].to_numpy() * mpp - planned, axis=1)
    print(f"{len(cores)} cores, {np.sum(away > radius)} out of place")
    if placed.ki67_percent.count():
        margins = radius * rng.uniform(1.1, 1.3, (2, len(cores), 2))
        first, second = map(alone, ("alone", "moved"), margins)
        for column, (title, other) in product(
            ("ki67_percent", "pixel_percent"), (("in the array", placed), ("alone, moved", second))
        ):
            apart = (other[column] - first[column]).abs()
            print(
                f"{column}, {title}: {np.sum(apart <= 1)} of {first[column].count()} within 1 "
                f"point; median {apart.median():.2f}, most {apart.max():.2f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cores", type=Path, help="a manifest of images of single cores")
    parser.add_argument("--mpp", type=float, default=0.5, help="to which real cores are scaled")
    parser.add_argument("--shape", type=int, nargs=2, default=(4, 5))
    parser.add_argument("--kind", default="plain")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    pictures = real_pictures(given.cores, given.mpp) if given.cores else rendered_pictures()
    compare(given.out, pictures, given.mpp, tuple(given.shape), given.kind, given.seed)
