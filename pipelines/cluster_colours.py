"""The colour workflow of Petríková et al. (2023): k-means, pixel ratio, and patches with cells.

python pipelines/cluster_colours.py slide.svs results

These are the steps of `ki67dask score --method pixels`, without its checks for a control and for
DAB outside nuclei. Each slide's patches with enough cells are written as tables.
"""

import argparse
from pathlib import Path

import dask

import ki67dask
from ki67dask.cohort.inputs import gather
from ki67dask.storage.files import folder_name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", help="a slide, a folder or a manifest")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()

    options.out.mkdir(exist_ok=True)
    for entry in gather(options.slides):
        try:
            section = ki67dask.prepare(ki67dask.open_slide(entry.path, mpp=entry.mpp))
        except ki67dask.Ki67Error as error:
            print(f"{entry.name}: {error}")
            continue
        palette = ki67dask.fit_palette(section, k=6, colour_space="hsv")
        classes = ki67dask.classify_pixels(section, palette)
        grids = dask.compute(*(ki67dask.patch_ratios(classes, patch_px=n) for n in (224, 600)))
        brown, blue = grids[0].positive_px.sum(), grids[0].negative_px.sum()
        print(f"{entry.name}: brown / (brown + blue) {100 * brown / (brown + blue):.1f}%")
        for grid in grids:
            kept, side = grid.to_dataframe().query("enough_cover"), grid.patch_px
            kept.to_csv(options.out / f"{folder_name(entry.name)}-{side}.csv")
            print(f"  {len(kept)} patches of {side} px, median {kept.pixel_percent.median():.1f}%")


if __name__ == "__main__":
    main()
