"""Time and memory of hot spots and part scores on made-up nuclei, and how near the search comes.

python benchmarks/hot_spots.py [--nuclei N] [--cores N] [--seeds N] [--misses] [--focus]
"""

import argparse
import math
import resource
import time

import numpy as np
import shapely

from ki67dask.scoring import hot_spots
from ki67dask.scoring.assessment import Rules, assess
from ki67dask.slides.pieces import TissuePiece

SPACING_PX = 40  # 10 µm


def tumour(
    nuclei: int, cores: int, seed: int, *, focus: bool
) -> tuple[np.recarray, list[TissuePiece]]:
    """Round cores in a grid, with one stray nucleus on the glass.

    1.5% of the nuclei are positive; or with a `focus`, 7% of 500 neighbours and 1% of the rest.
    """
    rng = np.random.default_rng(seed)
    radius = SPACING_PX * math.sqrt(nuclei / cores / math.pi)
    middles = radius * (1.2 + 2.4 * np.array(np.divmod(np.arange(cores), math.isqrt(cores)))).T
    offsets = 0.999 * radius * np.sqrt(rng.random(nuclei)) * np.exp(2j * np.pi * rng.random(nuclei))
    places = (middles @ (1, 1j))[rng.integers(cores, size=nuclei)] + offsets
    places[0] = 0
    share = np.full(nuclei, 0.01 if focus else 0.015)
    if focus:
        share[np.argpartition(abs(places - places[1]), 500)[:500]] = 0.07
    positive = rng.random(nuclei) < share
    pieces = [
        TissuePiece(number, shapely.Point(middle).buffer(radius, 256), 0)
        for number, middle in enumerate(middles, 1)
    ]
    return np.rec.fromarrays([places.real, places.imag, positive], names="x, y, positive"), pieces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nuclei", type=int, default=5_000_000)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--misses", action="store_true", help="also try every centre (slow)")
    parser.add_argument("--focus", action="store_true", help="500 nuclei at 7%% in a 1%% tumour")
    given, rules = parser.parse_args(), Rules((0.25, 0.25), 2000, "net")
    for seed in range(given.seeds):
        table, pieces = tumour(given.nuclei, given.cores, seed, focus=given.focus)
        began = time.process_time()
        whole = assess(table, pieces, {}, rules).whole
        assert whole.grade
        found = [spot.count.positive for spot in whole.hot_spots]
        seconds, size = time.process_time() - began, whole.hot_spots[0].count.total
        print(f"{seconds:.1f} s of CPU; {whole.grade.name} in {size}; positives {found}")
        if given.misses:
            usual, hot_spots.CENTRES_TRIED = hot_spots.CENTRES_TRIED, given.nuclei
            spots = assess(table, pieces, {}, rules).whole.hot_spots
            hot_spots.CENTRES_TRIED = usual
            print(f"  from every centre: {[spot.count.positive for spot in spots]}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    main()
