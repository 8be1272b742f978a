"""What scripted dabs do to the index and the types of real images, and how long teaching takes.

python -m benchmarks.teaching DATA RESULTS

DATA is the folder of real test data. Its images are scored into RESULTS, which later runs reuse.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import shapely
from scipy.ndimage import gaussian_filter
from scipy.spatial import cKDTree

import ki67dask
from benchmarks.accuracy import HELD_OUT_NESTS, Line
from ki67dask.analysis.measurements import load_measurements
from ki67dask.cell_types import CellType
from ki67dask.scoring.teaching import Examples, TypeClassifier, examples_of, teach
from ki67dask.slides.region import read_region

SETS = "nuclei/nests", "fields/prostate", "nuclei/pnet"
WHOLE = "node-cytokeratin", "bs25-synaptophysin"
BRUSHES = (4, 25), (8, 15), (3, 40)  # dabs of each kind on an image, and their radius in µm
CHOICES, SEEDS = 20, 3
TIMED = """
import sys, time
import numpy as np
nuclei = np.load(sys.argv[1])
began = time.process_time()
from ki67dask.scoring.teaching import examples_of, teach
rows = np.arange(0, len(nuclei), 200)
types = np.where(nuclei["area_um2"][rows] > 30, 0, np.where(nuclei["elongation"][rows] > 2, 2, 3))
teach([examples_of(nuclei, (0.5, 0.5), rows, types)]).types_of(nuclei, (0.5, 0.5))
print(time.process_time() - began)
"""


class Image:
    def __init__(self, folder: Path, mpp: float) -> None:
        self.name, self.mpp = folder.name, (mpp, mpp)
        self.measured = load_measurements(folder)
        self.nuclei = self.measured.nuclei
        self.xy = np.column_stack([self.nuclei["x"], self.nuclei["y"]])
        self.tumour = self.nuclei["cell_type"] == CellType.TUMOUR

    def index(self, chosen: np.ndarray) -> float:
        return 100 * self.nuclei["positive"][chosen & (self.nuclei["reason"] == 0)].mean()

    def taught(self, classifier: TypeClassifier) -> np.ndarray:
        return classifier.types_of(self.nuclei, self.mpp) == CellType.TUMOUR

    def discs(self, among: np.ndarray, rng: np.random.Generator, brush: tuple) -> list[np.ndarray]:
        centres, reach_px = rng.choice(self.xy[among], brush[0]), brush[1] / self.mpp[0]
        return [among & (np.hypot(*(self.xy - one).T) < reach_px) for one in centres]

    def examples(self, types: np.ndarray) -> Examples:
        return examples_of(self.nuclei, self.mpp, np.flatnonzero(types >= 0), types[types >= 0])

    def dabs(self, tumour: np.ndarray, rng: np.random.Generator, brush: tuple) -> Examples:
        """Discs in the `tumour` and out of it, cut off at its edge.

        One outside is of lymphocytes or of stroma, whichever the model finds more of in it.
        """
        types, own = np.full(len(tumour), -1), self.nuclei["cell_type"]
        for side in (tumour, ~tumour):
            for disc in self.discs(side, rng, brush):
                other = 1 + np.bincount(own[disc], minlength=3)[1:].argmax()
                types[disc] = CellType.TUMOUR if side is tumour else other
        return self.examples(types)


def spread(values: np.ndarray, form: str = "+.2f") -> str:
    return f"{np.mean(values):{form}} ({np.min(values):{form}} to {np.max(values):{form}})"


def nests(data: Path, images: list[Image], classifiers: list[TypeClassifier]) -> Iterator[Line]:
    """This adds to `classifiers`."""
    marks = pd.read_csv(data / "points.csv").query("label != 'other'")
    marked = 100 * (marks.label == "positive").groupby(marks.slide).mean()
    areas = (read_region(data / f"{one.name}.geojson").area for one in images)
    inside = [shapely.intersects_xy(a, *one.xy.T) for a, one in zip(areas, images, strict=True)]
    truth = np.array([marked[one.name] for one in images])
    before = np.array([one.index(one.tumour) for one in images])
    outlined = np.array([one.index(one.tumour & i) for one, i in zip(images, inside, strict=True)])
    held, trials = np.isin([one.name for one in images], HELD_OUT_NESTS), []
    for choice, seed in np.ndindex(CHOICES, SEEDS):
        five = np.random.default_rng(choice).permutation(len(images)) < 5
        rng, brush = np.random.default_rng([choice, seed]), BRUSHES[seed % len(BRUSHES)]
        classifiers.append(
            teach([images[n].dabs(inside[n], rng, brush) for n in five.nonzero()[0]])
        )
        after = np.array([one.index(one.taught(classifiers[-1])) for one in images])
        error = abs(after - truth)
        rise, over = error - abs(before - truth), error - abs(outlined - truth)
        own = rise[~five], rise[~five & held], over[five], abs(after - outlined)[five]
        trials.append([one.mean() for one in own])
    rise, held_rise, over, distance = np.array(trials).T
    yield (
        "nests: index error; inside the outlines",
        "; ".join(f"{abs(one - truth).mean():.2f}" for one in (before, outlined)),
    )
    yield "Its change on the other fifteen", f"{spread(rise)}; above 0 in {(rise > 0).sum()} trials"
    yield "On those of them that nothing was tuned on", spread(held_rise)
    yield (
        "On the five, less the error inside the outlines",
        (f"{spread(over)}; above 1 in {(over > 1).sum()} of {len(trials)} trials"),
    )
    yield "On the five, the distance from the index inside the outlines", spread(distance, ".2f")


def marked_types(
    data: Path, images: list[Image], classifiers: list[TypeClassifier]
) -> Iterator[Line]:
    """The share of the marked nuclei that are rightly called tumour or not."""
    marks, known, truth = pd.read_csv(data / "points.csv").query("label != 'unknown'"), [], []
    for one in images:
        own = marks[marks.slide == one.name]
        distance, nearest = cKDTree(own[["x", "y"]]).query(one.xy)
        known.append(distance * one.mpp[0] < 5)
        truth.append(own.label.to_numpy()[nearest] != "other")

    def right(calls: list[np.ndarray]) -> float:
        return 100 * (np.concatenate(calls) == np.concatenate(truth))[np.concatenate(known)].mean()

    def moved(classifier: TypeClassifier) -> tuple[float, float]:
        calls = [one.taught(classifier) for one in images]
        moves = [o.index(c) - o.index(o.tumour) for o, c in zip(images, calls, strict=True)]
        return right(calls), np.abs(moves).mean()

    rng = np.random.default_rng(0)
    own = [
        teach([one.dabs(tumour, rng, brush) for one, tumour in zip(images, truth, strict=True)])
        for brush in BRUSHES * 4
    ]
    yield f"{data.name}: types right, %", f"{right([one.tumour for one in images]):.1f}"
    for title, taught in (("its own dabs", own), ("those on nests", classifiers)):
        rights, moves = np.array([moved(one) for one in taught]).T
        yield (
            f"After {title}; the index moves by",
            f"{spread(rights, '.1f')}; {spread(moves, '.2f')}",
        )


def whole(image: Image, classifiers: list[TypeClassifier]) -> Iterator[Line]:
    calls = np.array([image.taught(one) for one in classifiers])
    yield (
        f"{image.name}: tumour, % of {len(image.xy):,} nuclei; after the dabs on nests",
        (f"{100 * image.tumour.mean():.1f}; {spread(100 * calls.mean(axis=1), '.1f')}"),
    )


def glands(image: Image) -> Iterator[Line]:
    """Synaptophysin browns the tumour, so what the model calls tumour elsewhere is normal."""
    rgb, width = image.measured.overview.rgb.astype(float), image.measured.raster.bounds.width
    x, y = (image.xy * rgb.shape[1] / (width * image.measured.raster.scale[0])).astype(int).T
    brown = gaussian_filter(rgb[..., 0] - rgb[..., 2], 2)[y, x]
    tumour, normal, shares = brown > 25, image.tumour & (brown < 3), []
    for seed in range(12):
        rng, types = np.random.default_rng(seed), np.full(len(brown), -1)
        for kind, among in ((CellType.TUMOUR, tumour), (CellType.NORMAL, normal)):
            types[np.any(image.discs(among, rng, (6, 25)), axis=0)] = kind
        calls = image.taught(teach([image.examples(types)]))
        shares.append([100 * calls[among & image.tumour].mean() for among in (tumour, normal)])
    yield (
        f"{image.name}: after its own dabs, % still counted of the tumour; of normal glands",
        "; ".join(spread(one, ".0f") for one in np.transpose(shares)),
    )


def timing(image: Image) -> Iterator[Line]:
    """On copies of an image, side by side or scattered over a whole glass slide."""
    copies = -(-(10**6) // len(image.xy))
    side = int(np.ceil(np.sqrt(copies)))
    for title, steps in (("packed", image.xy.max(axis=0)), ("scattered", (1e5 / side, 5e4 / side))):
        nuclei = np.tile(image.nuclei, copies)[: 10**6]
        places = np.divmod(np.arange(10**6) // len(image.xy), side)
        for axis, place, step in zip("xy", places, steps, strict=True):
            nuclei[axis] += place * step
        with TemporaryDirectory() as scratch:
            np.save(file := Path(scratch, "nuclei.npy"), nuclei)
            seconds = float(subprocess.check_output([sys.executable, "-c", TIMED, file]))
        yield f"CPU seconds to load, teach, and type a million nuclei, {title}", f"{seconds:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    data, results = vars(parser.parse_args()).values()

    def scored(inputs: object) -> list[Image]:
        rows = ki67dask.score(inputs, results, workers=1)
        return [Image(results / row.folder, row.mpp) for row in rows.itertuples()]

    nest_images, *others = (scored(data / name / "manifest.csv") for name in SETS)
    slides, classifiers = scored([data / "whole" / f"{name}.tif" for name in WHOLE]), []
    parts = [nests(data / SETS[0], nest_images, classifiers)]
    parts += [
        marked_types(data / n, one, classifiers) for n, one in zip(SETS[1:], others, strict=True)
    ]
    parts += [
        *(whole(one, classifiers) for one in slides),
        glands(slides[1]),
        timing(nest_images[0]),
    ]
    print("| Measure | Mean (range) |\n| --- | --- |")
    for lines in parts:
        for title, result in lines:
            print(f"| {title} | {result} |", flush=True)


if __name__ == "__main__":
    main()
