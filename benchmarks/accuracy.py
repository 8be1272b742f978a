"""The model card's table: accuracy on real images, with default settings and nothing drawn.

python -m benchmarks.accuracy DATA --cases IMAGES [--model FILE] [--tuning]

DATA is the folder of real test data, and IMAGES that of spoiled fields beside their controls.
`--tuning` leaves out the sets that are held out, and is the only way to run it while tuning.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client

import ki67dask
from benchmarks.peer_accuracy import SETS
from ki67dask.cluster.local import local_cluster
from ki67dask.scoring.agreement import icc
from pipelines.bundled_model.real import HELD_OUT as UNLEARNT_TILES
from tests.artefacts import restained, with_glass
from tests.scenes import save

# No decision was made on these, nor on `cores` and `bcdata`.
HELD_OUT_NESTS = [f"nests-{number:02}" for number in (2, 7, 10, 14, 17, 22, 25, 28)]
# Each spoiled image: its control, the points that it may differ by, and whether it may be refused.
CASES = {
    "os2b-purple": ("os2b-control", 2, False),
    "nests1-shaded": ("nests1-control", 1, False),
    "pnet2-jpeg30": ("pnet2-control", 2, False),
    "os2-faded": ("os2-control", 2, True),
    "os2-overexposed": ("os2-control", None, True),
    "pnet1-swapped": ("pnet1-control", None, True),
    "pen-brown": ("pen-control", 1, False),
    "melanin-heaps": ("melanin-control", 1, False),
}
Line = tuple[str, str]


@dataclass(frozen=True)
class Trial:
    data: Path
    scratch: Path
    model: Path | None
    tuning: bool
    client: Client

    def manifest(self, name: str, *, outlines: bool = False, only: Any = None) -> Path:
        table = pd.read_csv(self.data / name / "manifest.csv")
        table = table if outlines else table.drop(columns="roi", errors="ignore")
        for column in table.columns.intersection(["path", "roi"]):
            table[column] = [self.data / name / file for file in table[column]]
        table = table[~(self.tuning & table.slide.isin(HELD_OUT_NESTS))]
        path = self.scratch / f"{Path(name).name}.csv"
        (table if only is None else table[table.slide.isin(only)]).to_csv(path, index=False)
        return path

    def evaluate(self, name: str, cells: str = "tumour", **chosen: Any) -> dict[str, Any]:
        files = self.manifest(name, **chosen), self.data / name / "points.csv"
        settings = ki67dask.Settings(model=self.model, cells=cells)
        return ki67dask.evaluate(*files, settings=settings, client=self.client)

    def score(self, inputs: Any, mpp: float | None = None, **settings: Any) -> pd.DataFrame:
        with TemporaryDirectory(dir=self.scratch) as out:
            chosen = ki67dask.Settings(**{"model": self.model} | settings)
            rows = ki67dask.score(inputs, out, mpp=mpp, settings=chosen, client=self.client)
            rows["tumour"] = [
                len(pd.read_parquet(path).query("cell_type == 'tumour'")) if path.exists() else 0
                for path in (Path(out, folder, "nuclei.parquet") for folder in rows.folder)
            ]
        return rows.set_index("slide")


def agreement(ours: Any, theirs: Any) -> str:
    ratings = np.column_stack([ours, theirs]).astype(float)
    return f"{icc(ratings)[0]:.3f}; {np.abs(np.diff(ratings)).mean():.1f}"


def indices(trial: Trial) -> Iterator[Line]:
    images = pd.DataFrame(trial.evaluate("nuclei/nests")["images"])
    held = images.slide.isin(HELD_OUT_NESTS)
    for title, own in (("", images), (", tuned on", images[~held]), (", held out", images[held])):
        if len(own) and not (trial.tuning and not title):
            yield f"nests{title}: ICC; index error", agreement(own.ki67_percent, own.marked_percent)
    if not trial.tuning:
        manual = pd.read_csv(trial.data / "fields/cores/manual.csv", index_col="slide")
        ours = trial.score(trial.manifest("fields/cores")).ki67_percent
        yield "cores, held out: ICC; index error", agreement(ours, manual.ki67_percent[ours.index])


def detections(trial: Trial) -> Iterator[Line]:
    def f1(name: str, cells: str, **chosen: Any) -> str:
        figures = trial.evaluate(f"fields/{name}", cells, **chosen)["pooled"]
        return f"{figures['class_blind']['f1']:.3f}"

    yield "prostate: tumour F1", f1("prostate", "tumour")
    for name in ("prostate", "renal", "endometrium"):
        yield f"{name}: F1 with --cells all", f1(name, "all")
    yield "endometrium, the tiles not learnt from", f1("endometrium", "all", only=UNLEARNT_TILES)

    sets = {name: own for name, own in SETS.items() if not (trial.tuning and name == "bcdata")}
    scores, low = [], []
    for name, classes in sets.items():
        result = trial.evaluate(f"nuclei/{name}", outlines=True)
        figures = result["pooled"]
        scores.append(fmean(figures[one]["f1"] for one in classes))
        low += [one["index_error"] for one in result["images"] if one["marked_percent"] < 5]
        yield (
            f"{name}, inside any outlines: F1 ({', '.join(classes)}); index error; pixels' error",
            ", ".join(f"{figures[one]['f1']:.3f}" for one in classes)
            + f"; {figures['index_error']:.1f} ({figures['index_bias']:+.1f})"
            + f"; {figures['pixel_error']:.1f}",
        )
    yield (
        "Mean F1 over those sets; error on images under 5%",
        f"{fmean(scores):.3f}; {fmean(low):.2f}",
    )


def slides(trial: Trial) -> Iterator[Line]:
    rows = trial.score(trial.manifest("fields/small-cells"), cells="all")
    shares = rows.tumour / (rows.positive + rows.negative)
    yield "small-cells: share counted as tumour", ", ".join(f"{share:.0%}" for share in shares)
    for name, mpp in (
        ("whole/node-cytokeratin.tif", None),
        ("whole/bs25-synaptophysin.tif", None),
        ("regions/membrane-marker.png", 0.25),
    ):
        row = trial.score(trial.data / name, mpp, guideline="net").iloc[0]
        said = row.message if row.status != "scored" else f"{row.ki67_percent}%, {row.grade}"
        yield Path(name).stem, f"{row.tumour:,} tumour nuclei; {row.status}: {said}"
    he = [trial.manifest("fields/he"), *sorted((trial.data / "whole").glob("*-he.tif"))]
    he += [
        trial.data / "slides" / name for name in ("OS-1-detail.ome.tif", "CMU-1-Small-Region.svs")
    ]
    refused = trial.score(he).message.str.contains("H&E")
    yield "H&E refused", f"{refused.sum()} of {len(refused)}"


def pixel_ratio(trial: Trial) -> Iterator[Line]:
    for scanner in ("ndpi", "vsi"):
        slide = ki67dask.open_slide(trial.data / "slides" / f"OS-2-{scanner}.ome.tif")
        rgb = slide.read()
        images = [rgb, *(with_glass(rgb, grey) for grey in (243, 255))]
        images += [restained(rgb, counterstain=factor) for factor in (0.4, 0.7, 1.4, 2)]
        files = [save(trial.scratch / f"{n}.tif", image) for n, image in enumerate(images)]
        ratios = trial.score(files, slide.mpp[0], method="pixels", model=None).pixel_percent
        moved = (ratios - ratios.iloc[0]).abs().max(skipna=False)
        yield f"OS-2-{scanner}: the pixel ratio moves with glass or counterstain by", f"{moved:.1f}"


def spoiled(trial: Trial, folder: Path) -> Iterator[Line]:
    rows, right = trial.score(folder, 0.5), 0
    for name, (control, points, refusable) in CASES.items():
        ours, clean = rows.ki67_percent[[name, control]]
        right += refusable if pd.isna(ours) else bool(points and abs(ours - clean) <= points)
        yield (
            f"{name}, against {clean:.1f}%",
            rows.message[name] if pd.isna(ours) else f"{ours:.1f}%",
        )
    yield "Spoiled images with the right result", f"{right} of {len(CASES)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", type=Path, metavar="IMAGES")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, local_cluster(2) as client:
        trial = Trial(options.data.absolute(), Path(scratch), options.model, options.tuning, client)
        parts = [part(trial) for part in (indices, detections, slides, pixel_ratio)]
        print("| Measure | Result |\n| --- | --- |")
        for lines in [*parts, spoiled(trial, options.cases) if options.cases else []]:
            for title, result in lines:
                print(f"| {title} | {result} |", flush=True)


if __name__ == "__main__":
    main()
