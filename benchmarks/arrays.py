"""How often a microarray's cores go to the right patients: python -m benchmarks.arrays [SEEDS].

The outlines are drawn, so this tries the grid and the placing, and not the finding of tissue.
"""

import sys
import time
from collections import Counter

import numpy as np
import shapely

from ki67dask.tma.fit import fit_array
from ki67dask.tma.layout import NO_CHOICES, ArrayMap, Position
from tests.rendering.array import pieces_of, plan_array

SAMPLE = np.mgrid[-1:1:25j, -1:1:25j].reshape(2, -1).T
KINDS = ("plain", "touching", "gaps", "rough", "one blank", "lost row", "gaps and lost row")


def trial(kind: str, seed: int) -> Counter[str]:
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(4, 13), rng.integers(5, 17)
    filled = np.ones((rows, columns), bool)
    filled[0, 0] = False
    if kind != "one blank":
        filled[0, 1] = filled[rng.integers(1, rows - 1), rng.integers(columns)] = False
    names = [str(n) for n in range(16)]
    positions = [
        Position(row=names[r], column=names[c], patient="p") for r, c in np.argwhere(filled)
    ]
    layout = ArrayMap(rows=names[:rows], columns=names[:columns], positions=positions)
    options = {"pitch": rng.uniform(2.3, 3.5), "stretch": rng.uniform(0.92, 1.1)}
    if kind == "touching":
        options = {"pitch": rng.uniform(1.95, 2.15), "jitter": 0.02}
    if "gaps" in kind:
        options["gaps"] = [[(rng.integers(2, n - 1), rng.choice([0.5, 1]))] for n in filled.shape]
    if kind == "rough":
        options |= {"jitter": 0.08, "bend": rng.uniform(-0.5, 0.5), "pitch": 3}
    if "lost row" in kind:
        filled[rng.integers(rows)] = False
    turns, mirrored, tilt = rng.integers(4), rng.random() < 0.5, rng.uniform(-10, 10)
    cores = plan_array(
        filled, rng, tilt=tilt, missing=0.1, torn=0.1, turns=turns, mirrored=mirrored, **options
    )
    corner = np.max([core.centre for core in cores], axis=0)
    crumbs = shapely.buffer(shapely.points(rng.random((6, 2)) * corner), rng.uniform(50, 120, 6))
    fit = fit_array(pieces_of(cores, *crumbs[: 6 * (kind == "rough")]), (1, 1), layout, NO_CHOICES)
    if not fit.sites:
        return Counter({"asked" if fit.placings else "no fit": 1})
    # For each position, how much of the tissue that it counts is its own, and how much another's.
    own, foreign = np.zeros((2, len(fit.sites.centres) + 1))
    indices = {(int(one.row), int(one.column)): index for index, one in enumerate(positions)}
    present = [core for core in cores if core.outline.area]
    for core in present:
        xy = core.centre + core.radius * SAMPLE
        owners = fit.sites.owners(xy[shapely.contains_xy(core.outline, xy)])
        index = indices[core.row, core.column]
        own[index] = np.sum(owners == index)
        np.add.at(foreign, owners[owners != index], 1)
    counted = np.flatnonzero(~(fit.sites.doubtful | fit.sites.missing)[: len(positions)])
    wrong = int(np.sum(foreign[counted] > own[counted]))
    mixed = int(np.sum(foreign[counted] > 0.1 * (own + foreign)[counted]))
    right = int(np.sum(own[counted] > 0)) - wrong
    return Counter(
        placed=1, right=right, wrong=wrong, over_a_tenth_mixed=mixed, unused=len(present) - right
    )


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if sys.argv[1:] else 200
    for kind in sys.argv[2:] or KINDS:
        began = time.process_time()
        total = sum((trial(kind, seed) for seed in range(seeds)), Counter())
        print(
            f"{kind}: {dict(total)}; {(time.process_time() - began) / seeds:.2f} s each", flush=True
        )
