"""How often a microarray's cores go to the right patients: python -m benchmarks.arrays [KIND ...].

Arrays are put together from outlines, so this tries the grid and the placing. The outlines are
discs or, with --cores, those that are found in real cores. `array_scores.py` starts from pixels.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import shapely
from scipy.signal import correlate2d
from shapely import affinity

import ki67dask
from ki67dask.analysis.measurements import load_measurements
from ki67dask.tma.discs import outlines_in_um
from ki67dask.tma.fit import fit_array
from ki67dask.tma.layout import NO_CHOICES, ArrayMap, Position
from tests.rendering.array import pieces_of, plan_array

SAMPLE = np.mgrid[-1:1:25j, -1:1:25j].reshape(2, -1).T
KINDS = (
    *("plain", "all missing", "all torn", "touching", "rough", "small", "gaps", "mapped gaps"),
    *("lost corner", "lost row", "gaps and lost row", "one blank", "two blanks", "no blank"),
    *("orientation core", "no map", "no map, touching"),
)


def draw_map(kind, rng):
    """Which positions have a core. Three are blank, unless the kind says otherwise."""
    low, high = ((3, 4), (5, 7)) if kind == "small" else ((4, 5), (13, 17))
    rows, columns = rng.integers(low, high)
    filled = np.ones((rows, columns), bool)
    blanks = [(0, 0), (0, 1), (rng.integers(1, rows - 1), rng.integers(columns))]
    count = {"one blank": 1, "two blanks": 2, "no blank": 0, "orientation core": 0}.get(kind, 3)
    for blank in blanks[:count]:
        filled[blank] = False
    if kind == "orientation core":
        filled = np.pad(filled, ((0, 0), (rng.integers(1, 3), 0)))
        filled[0, 0] = True
    if kind == "mapped gaps":
        filled = np.insert(np.insert(filled, rows // 2, False, 0), columns // 2, False, 1)
    return filled


def draw_array(kind, filled, rng, **given):
    """A fifth of the cores are missing or torn, and the slide lies any way round."""
    options = {"pitch": rng.uniform(2.3, 3.5), "stretch": rng.uniform(0.92, 1.1)}
    if "touching" in kind:
        options = {"pitch": rng.uniform(1.95, 2.15), "jitter": 0.02}
    if kind.startswith("gaps"):
        options["gaps"] = [[(rng.integers(2, n - 1), rng.choice([0.5, 1]))] for n in filled.shape]
    if kind == "rough":
        options |= {"jitter": 0.08, "bend": rng.uniform(-0.5, 0.5), "pitch": 3}
    if "no map" not in kind:
        options |= {"turns": rng.integers(4), "mirrored": rng.random() < 0.5}
    left = filled.copy()
    if "lost row" in kind:
        left[rng.integers(len(left))] = False
    if kind == "lost corner":
        corner = left[:: rng.choice([-1, 1]), :: rng.choice([-1, 1])]
        corner[np.indices(left.shape).sum(axis=0) < 3] = False
    missing = {"all missing": 0.2, "all torn": 0}.get(kind, 0.1)
    options |= {"tilt": rng.uniform(-10, 10), "missing": missing, "torn": 0.2 - missing}
    return plan_array(left, rng, **options | given)


def placings_that_fit(filled, cores):
    """By the true rows and columns, and so with no doubt whether a space is a gap or a lost row."""
    places = np.array([(core.row, core.column) for core in cores])
    seen = np.zeros(np.ptp(places, axis=0) + 1, int)
    seen[tuple((places - places.min(axis=0)).T)] = 1
    ways = [np.rot90(side, turns) for side in (seen, seen.T) for turns in range(4)]
    return sum(np.sum(correlate2d(filled.astype(int), way) == len(cores)) for way in ways)


def trial(kind, seed, shapes):
    rng = np.random.default_rng(seed)
    filled = draw_map(kind, rng)
    cores = [core for core in draw_array(kind, filled, rng) if core.outline.area]
    for core in cores if shapes else ():
        shape = affinity.rotate(shapes[rng.integers(len(shapes))], rng.uniform(0, 360), (0, 0))
        shape = affinity.affine_transform(shape, [core.radius, 0, 0, core.radius, *core.centre])
        core.outline = core.outline.intersection(shape)
    names = [str(n + 1) for n in range(20)]
    positions = [
        Position(row=names[r], column=names[c], patient="p") for r, c in np.argwhere(filled)
    ]
    layout = ArrayMap(
        rows=names[: len(filled)], columns=names[: filled.shape[1]], positions=positions
    )
    corner = np.max([core.centre for core in cores], axis=0)
    crumbs = shapely.buffer(shapely.points(rng.random((6, 2)) * corner), rng.uniform(50, 120, 6))
    pieces = pieces_of(cores, *crumbs[: 6 * (kind == "rough")])
    fit = fit_array(pieces, (1, 1), None if "no map" in kind else layout, NO_CHOICES)
    several = placings_that_fit(filled, cores) > 1
    if not (fit and fit.sites):
        asked = "asked" if several else "asked_though_one_fits"
        return Counter({asked if fit and fit.placings else "no_fit": 1})
    if "no map" in kind:
        top, left = np.min([(core.row, core.column) for core in cores], axis=0)
        return judge(fit, cores, top, left)
    return judge(fit, cores, 0, 0) + Counter(placed_though_several_fit=int(several))


def judge(fit, cores, top, left):
    """For each position, how much of the tissue that it counts is its own, and another's."""
    positions = fit.layout.positions
    own, foreign = np.zeros((2, len(fit.sites.centres) + 1))
    indices = {(int(one.row) - 1, int(one.column) - 1): n for n, one in enumerate(positions)}
    for core in cores:
        xy = core.centre + core.radius * SAMPLE
        owners = fit.sites.owners(xy[shapely.contains_xy(core.outline, xy)])
        index = indices.get((core.row - top, core.column - left), -1)
        own[index] = np.sum(owners == index)
        np.add.at(foreign, owners[owners != index], 1)
    counted = np.flatnonzero(~(fit.sites.doubtful | fit.sites.missing)[: len(positions)])
    right = int(np.sum(own[counted] > foreign[counted]))
    return Counter(
        placed=1,
        cores_right=right,
        cores_wrong=int(np.sum(foreign[counted] > own[counted])),
        cores_over_a_tenth_mixed=int(np.sum(foreign[counted] > 0.1 * (own + foreign)[counted])),
        cores_unused=len(cores) - right,
        with_a_core_unused=int(right < len(cores)),
    )


def real_shapes(manifest):
    """The tissue of each image, centred, and scaled so that its hull is a disc of radius 1."""
    shapes = []
    with tempfile.TemporaryDirectory() as out:
        scores = ki67dask.score(manifest, out, settings=ki67dask.Settings(method="pixels"))
        for row in scores.itertuples():
            pieces = load_measurements(Path(out) / row.folder).pieces
            tissue = shapely.union_all(outlines_in_um(pieces, row.mpp)).simplify(6)
            middle, size = tissue.convex_hull.centroid, (np.pi / tissue.convex_hull.area) ** 0.5
            centred = affinity.translate(tissue, -middle.x, -middle.y)
            shapes.append(affinity.scale(centred, size, size, origin=(0, 0)))
    return shapes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, metavar="KIND")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--cores", type=Path, help="a manifest of images of single cores")
    given = parser.parse_args()
    shapes = real_shapes(given.cores) if given.cores else []
    for kind in given.kinds:
        began = time.process_time()
        total = sum((trial(kind, seed, shapes) for seed in range(given.seeds)), Counter())
        print(f"{kind}: {dict(total)}; {time.process_time() - began:.0f} CPU s", flush=True)
