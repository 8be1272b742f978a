from dataclasses import replace

import cv2
import numpy as np
import pytest

import ki67dask
from ki67dask.cluster.tasks import computing_on
from ki67dask.registration.deform import Pairing
from ki67dask.registration.field import ShiftField
from ki67dask.registration.identity import Match
from ki67dask.registration.jigsaw import CONTINUOUS, join_parts
from ki67dask.registration.request import _find_tissue
from tests.registration.real_pairs import scatter

SIDE = 600
PLACES = np.random.default_rng(0).uniform(30, SIDE - 30, (400, 2))


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Four parts of a mottled square. Each has its true pose, and points on both slides."""
    folder, rng = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    mottle = cv2.GaussianBlur(rng.normal(size=(SIDE, SIDE)), (0, 0), 9)
    grey = np.uint8((130 + 25 * mottle / mottle.std()).clip(30, 210))
    cv2.imwrite(str(folder / "whole.png"), np.dstack([grey] * 3))
    there = scatter(folder / "whole.png", folder / "cut.png", 4, rng)(PLACES)
    with computing_on(None):
        cut = _find_tissue(ki67dask.open_slide(folder / "cut.png"), None, folder / "cut.ome.zarr")
    found = []
    for piece in cut.pieces:
        own = piece.holds(there[None], 1)[0] > 0
        pairing = Pairing(cut.density, piece, replace(cut.density, only=piece), piece)
        pose = ShiftField.plain(cv2.estimateAffinePartial2D(PLACES[own], there[own])[0])
        found.append((Match(pairing, pose, 0), PLACES[own], there[own]))
    return found


def moved(match, degrees, shift):
    change = cv2.getRotationMatrix2D(tuple(match.pairing.moving_piece.centre), degrees, 1)
    change[:, 2] += shift
    return replace(match, field=ShiftField.plain(change @ [*match.field.affine, (0, 0, 1)]))


def miss_px(matches, parts):
    misses = [m.field(a[None])[0] - b for m, (_, a, b) in zip(matches, parts, strict=True)]
    return np.linalg.norm(np.concatenate(misses), axis=1).mean()


def test_parts_that_are_each_a_little_off_are_nearer_the_truth_once_joined(parts):
    errors = (4, (6, 0)), (-4, (-6, 0)), (-4, (0, 0)), (4, (0, 0))
    rough = [moved(part[0], *error) for part, error in zip(parts, errors, strict=True)]
    joined, runs_on = zip(*join_parts(rough), strict=True)
    assert min(runs_on) > CONTINUOUS
    assert miss_px(joined, parts) < 0.6 * miss_px(rough, parts)


def test_a_part_that_is_upside_down_does_not_join(parts):
    wrong = moved(parts[0][0], 180, (0, 0))
    match, runs_on = join_parts([wrong, *(part[0] for part in parts[1:])])[0]
    assert runs_on < CONTINUOUS
    assert match is wrong
