"""The colour workflow of Petríková et al. (2023): k-means, pixel ratio, and patches with cells.

python pipelines/cluster_colours.py slide.svs results
"""

import argparse
from pathlib import Path

import pandas as pd

import ki67dask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", help="a slide, a folder or a manifest")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()

    settings = ki67dask.Settings(method="pixels", k=6, colour_space="hsv", elbow=True)
    for score in ki67dask.score(options.slides, options.out, settings=settings).itertuples():
        if score.status != "scored":
            print(f"{score.slide}: {score.message}")
            continue
        print(f"{score.slide}: brown / (brown + blue) {score.pixel_percent:.1f}%")
        patches = pd.read_csv(options.out / score.folder / "patches.csv")
        for side, kept in patches[patches.enough_cover].groupby("patch_px"):
            print(f"  {len(kept)} patches of {side} px, median {kept.pixel_percent.median():.1f}%")


if __name__ == "__main__":
    main()
