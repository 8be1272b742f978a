"""Cores scored in a microarray, against each scored alone: python -m benchmarks.array_scores OUT.

The cores are rendered or, with --cores, real. A fifth are missing or torn.
"""

import argparse
from dataclasses import replace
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
    (out / "alone").mkdir(parents=True)

    def save(path, *what):
        tifffile.imwrite(path, paint_array(*what, mpp=mpp, glass=glass), tile=(512, 512))

    save(out / "array.tif", cores, own)
    names = np.array([f"P{row}-{column}" for row, column in np.ndindex(shape)]).reshape(shape)
    np.savetxt(out / "map.csv", np.where(filled, names, ""), "%s", ",")
    for core, picture in zip(cores, own, strict=True):
        shift = 1.2 * radius - core.centre
        moved = affinity.translate(core.outline, *shift)
        alone = replace(core, centre=core.centre + shift, outline=moved)
        save(out / "alone" / f"{names[core.row, core.column]}.tif", [alone], [picture])
    row = ki67dask.score(out / "array.tif", out / "together", mpp=mpp, tma=out / "map.csv").iloc[0]
    print(row.status, row.message)
    found = pd.read_csv(out / "together" / "cores.csv").set_index("patient")
    if row.status == "scored":
        placed = found.loc[[names[core.row, core.column] for core in cores]]
        planned = np.array([core.centre for core in cores])
        away = np.linalg.norm(placed[["x", "y"]].to_numpy() * mpp - planned, axis=1)
        alone = ki67dask.score(out / "alone", out / "apart", mpp=mpp).set_index("slide")
        apart = (placed.ki67_percent - alone.ki67_percent).abs()
        print(
            f"{len(cores)} cores, {np.sum(away > radius)} out of place; {apart.count()} with both "
            f"scores, {alone.ki67_percent.count()} with one alone; {np.sum(apart > 1)} differ by "
            f"over 1 point, by {apart.median():.2f} in the median and {apart.max():.2f} at most"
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
