"""`regions` on rendered liver-like images: its accuracy, or its time and memory on a whole slide.

python -m benchmarks.regions FOLDER --images 150
python -m benchmarks.regions FOLDER --side 20000
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pandas as pd
import shapely

import ki67dask
from benchmarks.measure import measured_run
from ki67dask.geometry import Box
from ki67dask.regions.finding import outline
from ki67dask.regions.windows import Grid
from ki67dask.synthetic.slide import TILE_PX, write_tiles
from pipelines.bundled_model.variation import random_scanner
from tests.rendering.liver import Liver, random_liver, render_liver

VERDICTS = ("over", "under", "no_difference")
SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
# The paper's kind of image, whose pixel size is not given; and two finer ones, whose is.
KINDS = ((256, 1.5, False), (512, 1.0, True), (256, 1.5, False), (1024, 0.5, True))


def render_cohort(folder: Path, count: int, *, uniform: bool = False, seed: int = 1000) -> Path:
    """JPEG files and their manifest. With `uniform`, only the marker and the light vary."""
    rows = []
    for number in range(count):
        rng, name = np.random.default_rng(seed + number), f"{'uniform' * uniform}{number}"
        (side, mpp, stated), verdict = KINDS[number % 4], VERDICTS[number % 3]
        liver = random_liver(rng, verdict, SHARES[number % 5], mpp)
        if uniform:
            which = number // 4 % 2
            alike = ("spacing_um", "radius_um", "sinusoids", "haze")
            liver = replace(liver, **{key: (getattr(liver, key)[which],) * 2 for key in alike})
            liver = replace(liver, shading=rng.uniform(0, 0.3), dab_gradient=rng.uniform(0, 0.4))
        rgb, tumour = render_liver((side, side), liver, random_scanner(rng), seed=seed + number)
        cv2.imwrite(str(folder / f"{name}.jpg"), rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])
        area = outline(tumour, Grid(Box(0, 0, side, side), 1))
        (folder / f"{name}.geojson").write_text(json.dumps(shapely.geometry.mapping(area)))
        rows.append((f"{name}.jpg", f"{name}.geojson", mpp if stated else None, verdict))
    manifest = folder / f"{'uniform' if uniform else 'livers'}.csv"
    pd.DataFrame(rows, columns=["path", "truth", "mpp", "expected"]).to_csv(manifest, index=False)
    return manifest


def figures(rows: pd.DataFrame) -> dict[str, float]:
    """An image with no two regions counts as 0 for every method, and as no verdict."""
    scores = rows.filter(regex="f_score|accuracy").astype(float).fillna(0).mean()
    right, absent = rows.verdict == rows.expected, rows.verdict.isna()
    verdicts = {"right": right.mean(), "absent": absent.mean(), "wrong": (~right & ~absent).mean()}
    return {name: round(float(value), 3) for name, value in (dict(scores) | verdicts).items()}


def measure_accuracy(folder: Path, count: int) -> None:
    livers, uniform = render_cohort(folder, count), render_cohort(folder, count // 2, uniform=True)
    for nuclei in ("absorbance", "yiq"):
        rows = ki67dask.compare_regions([livers, uniform], folder / nuclei, nuclei=nuclei)
        print(nuclei, figures(rows[:count]))
        print(f"  cut in two: {(rows.status[count:] == 'scored').sum()} of {count // 2} uniform")


def measure_slide(folder: Path, side: int) -> None:
    """The slide repeats two fields: one of tumour inside a circle, and one of normal tissue."""
    slide = folder / f"liver-{side}.tif"
    if not slide.exists():
        fields = [render_liver((TILE_PX,) * 2, Liver(tumour_share=share))[0] for share in (0, 1)]
        tiles = (
            fields[int(np.hypot(box.x0 - side / 2, box.y0 - side / 2) < side / 3)]
            for box in Box(0, 0, side, side).tiles(TILE_PX)
        )
        write_tiles(slide, tiles, (side, side), Liver.mpp)
    with TemporaryDirectory(dir=folder) as out:
        measured_run("regions", str(slide), "--out", out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the images")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--images", type=int, default=150)
    choice.add_argument("--side", type=int, help="of a whole slide, in pixels of 0.5 µm")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    if options.side:
        measure_slide(options.folder, options.side)
    else:
        measure_accuracy(options.folder, options.images)


if __name__ == "__main__":
    main()
