"""Run the last release and this tree in turn, with the same Python, and print the medians.

python -m benchmarks.release FOLDER [--runs 3] [--only regions photographs ...]

FOLDER keeps the release and the inputs. It needs KI67DASK_TEST_DATA, Linux, and an idle machine.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import pandas as pd

from benchmarks.compare import spread
from benchmarks.he_learning import render
from benchmarks.measure import KI67DASK, measure
from benchmarks.slides import DATA
from ki67dask.he.model_file import Card, save_classifier
from tests.he.classifiers import random_network

RELEASE = "dc2b959"  # 0.2.0
TREE = Path(__file__).absolute().parents[1]
PAIRS, PAIR_PX = 6, 3136
SCRIPT = """import sys, ki67dask
rows = ki67dask.score(sys.argv[1], sys.argv[2], mpp=0.5)
assert rows.status[0] == "scored", rows.message[0]
"""


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    words: Callable[[], tuple[object, ...]]  # It makes the inputs. The output folder comes last.
    ours: tuple[str, ...] = ()  # options that the release does not have
    target: str = "2"


def rows_for(data: Path, folder: Path) -> list[Row]:
    def command(words: str, inputs: Callable[[], list[object]]) -> Callable[[], tuple[object, ...]]:
        return lambda: (*KI67DASK, *words.split(), *inputs(), "--out")

    whole, nests = data / "whole", data / "nuclei" / "nests"
    node, biopsy = whole / "node-cytokeratin.tif", whole / "bs25-synaptophysin.tif"
    photographs = command("score --mpp 0.5", lambda: [_photographs(nests, folder)])
    field = sys.executable, "-c", SCRIPT, nests / "nests-01.jpg"
    dataset = command("he dataset", lambda: [_pairs(folder)])
    predict = command(
        "he predict", lambda: [*sorted(whole.glob("*-he.tif")), "--model", _classifier(folder)]
    )
    all_cells, by_pixels = ("--cells", "all"), ("--label-by", "pixels")
    return [
        Row("score", "score, lymph node", command("score", lambda: [node]), all_cells),
        Row("score", "score, biopsy", command("score", lambda: [biopsy]), all_cells),
        Row("photographs", "100 photographs", photographs, target="2.5"),
        Row("python", "one field, from Python", lambda: field),
        Row("regions", "regions, biopsy", command("regions", lambda: [biopsy])),
        Row("dataset", "he dataset, rendered, by pixels", dataset, by_pixels),
        Row("dataset", "he dataset, rendered, by nuclei", dataset, target="none"),
        Row("predict", "he predict, three slides", predict),
    ]


def _made_once(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        with TemporaryDirectory(dir=path.parent) as scratch:
            make(made := Path(scratch, path.name))
            made.rename(path)
    return path


def _export(path: Path) -> None:
    archive = path.with_suffix(".zip")
    subprocess.run(["git", "archive", "--output", archive, RELEASE], cwd=TREE, check=True)
    shutil.unpack_archive(archive, path)


def _photographs(nests: Path, folder: Path) -> Path:
    """Each field as it is, flipped in three ways, and cropped."""

    def make(path: Path) -> None:
        path.mkdir()
        for name in pd.read_csv(nests / "manifest.csv").path:
            image = cv2.imread(str(nests / name))
            versions = image, image[::-1], image[:, ::-1], image[::-1, ::-1], image[8:, 8:]
            for number, version in enumerate(versions):
                cv2.imwrite(str(path / f"{number}-{name}"), version)

    return _made_once(folder / "photographs", make)


def _pairs(folder: Path) -> Path:
    """They are rendered, since no real pair has Ki67."""
    pairs = _made_once(folder / "pairs", lambda path: render(path, range(PAIRS), PAIR_PX))
    return pairs / "pairs.csv"


def _classifier(folder: Path) -> Path:
    """Its weights are random, which changes no time. Its pixels are those of the real H&E."""
    card = Card(224, 1.052, 30, 60, 0.6, "patient", False, 8, 1, 0.5)
    return _made_once(
        folder / "he.safetensors", lambda path: save_classifier(random_network(1), path, card)
    )


def seconds_in(tree: Path, folder: Path, words: tuple[object, ...], *options: str) -> float:
    os.environ["PYTHONPATH"] = str(tree)  # It comes before an installed ki67dask.
    with TemporaryDirectory(dir=folder) as scratch, chdir(scratch):
        os.sync()  # The last job's writing is not this one's cost.
        return measure(*words, "out", *options).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    groups = list(dict.fromkeys(row.group for row in rows_for(TREE, TREE)))
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    options = parser.parse_args()
    if not DATA:
        parser.error("set KI67DASK_TEST_DATA to the folder of test data")

    (folder := options.folder.absolute()).mkdir(parents=True, exist_ok=True)
    release = _made_once(folder / RELEASE, _export)
    for tree in (release, TREE):
        compileall.compile_dir(tree / "ki67dask", quiet=1)  # as installing does
    rows = [row for row in rows_for(DATA.absolute(), folder) if row.group in options.only]
    runs = defaultdict[Row, list[tuple[float, float]]](list)
    for _ in range(options.runs):
        released = cache(partial(seconds_in, release, folder))  # Two rows may share its job.
        for row in rows:
            theirs, ours = released(row.words()), seconds_in(TREE, folder, row.words(), *row.ours)
            runs[row].append((theirs, ours))
            print(f"{row.name}: {theirs:.2f} s, now {ours:.2f} s", file=sys.stderr)
    print(f"{'Median (range)':34}{'release, s':20}{'this tree, s':20}{'times as fast':20}target")
    for row, pairs in runs.items():
        columns = *map(list, zip(*pairs, strict=True)), [before / now for before, now in pairs]
        print(f"{row.name:34}{''.join(f'{spread(one):20}' for one in columns)}{row.target}")


if __name__ == "__main__":
    main()
