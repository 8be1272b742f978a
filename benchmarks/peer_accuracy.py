"""Our F1 and HistomicsTK's, by one measure, for `benchmarks.compare`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import pandas as pd
import tifffile

import ki67dask
from benchmarks.measure import measure
from ki67dask.scoring.matching import Points, pooled
from ki67dask.workflows.train import open_marked

# BCData marks faint brown as negative, so its classes are not compared.
SETS = {"nests": ("negative", "positive"), "bcdata": ("class_blind",)}
SETS["pnet"] = SETS["nests"]


def mean_f1(data: Path, scratch: Path, peer: Sequence[object] = ()) -> float:
    """Over the marked sets: of the `peer` command, or with none, ours."""
    scores = []
    for name, classes in SETS.items():
        files = data / "nuclei" / name / "manifest.csv", data / "nuclei" / name / "points.csv"
        figures = _of_peer(peer, *files, scratch) if peer else ki67dask.evaluate(*files)["pooled"]
        scores.append(mean(figures[one]["f1"] for one in classes))
    return mean(scores)


def _of_peer(peer: Sequence[object], manifest: Path, points: Path, scratch: Path) -> dict[str, Any]:
    marked = open_marked(manifest, points, mpp=None)
    images = {scratch / f"{one.name}.tif": one for one in marked}
    for path, one in images.items():
        tifffile.imwrite(path, one.slide.read())
    words = [word for path, one in images.items() for word in (path, one.slide.require_mpp()[0])]
    measure(*peer, scratch / "found.csv", *words)
    table, comparisons = pd.read_csv(scratch / "found.csv"), []
    for path, one in images.items():
        own, mpp = table[table.path == str(path)], one.slide.require_mpp()
        found = Points(own[["x", "y"]].to_numpy(), own.positive.to_numpy(bool))
        found = found.where(one.region.holds(*found.xy.T)) if one.region else found
        comparisons.append(one.marks.compared(found, "tumour", mpp))
    return pooled(comparisons)
