"""From one tile's network output to its nuclei: their stains, shapes and likely types."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree
from scipy.special import softmax

from ki67dask.cell_types import CellType
from ki67dask.nuclei import details
from ki67dask.nuclei.heat import PEAK, peaks_of, total_and_lead
from ki67dask.nuclei.sorting import add_neighbours
from ki67dask.optics import Stains, optical_density

_MEASURES = (
    "dab_od",
    "haematoxylin_od",
    "area_um2",
    "elongation",
    "angle",
    "around_tumour",
    "around_size",
)
# `chances` are the network's, for each `CellType`; `sorting` decides the `cell_type`. A plain
# network finds tumour alone, and gives no shape (NaN).
NUCLEUS = np.dtype(
    [
        *PEAK.descr,
        *((name, np.float32) for name in _MEASURES),
        ("chances", np.float32, (3,)),
        ("cell_type", np.uint8),
    ]
)
PLAIN_RADIUS_UM = 2.5  # inside all but the smallest nuclei
_INNER = 0.75  # of a nucleus's ellipse; its stains are measured within this
_SAME_NUCLEUS = 0.85  # of the ellipse; a weaker peak within this is part of the same nucleus
_STRONG_DAB, _NO_DEPOSIT = 0.35, -2.0  # an optical density, and a logit
# A peak must reach this share of its nearest neighbours' mean. Those beyond `_NEAR_UM` count as 0.
_LEAST_SHARE, _NEAREST, _NEAR_UM = 0.55, 4, 12.0
# Points that fill a disc evenly, as a sunflower's seeds do.
_SEEDS = np.arange(32) + 0.5
_DISC = np.sqrt(_SEEDS / len(_SEEDS)) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * _SEEDS)


@dataclass(frozen=True)
class TileOutput:
    """All that is needed of the network's output for a tile. A plain network gives only peaks."""

    peaks: NDArray[np.void]
    details: NDArray[np.float32] | None = None  # (n, `details.COUNT`), at the peaks
    areas: NDArray[np.bool_] | None = None  # (2, y / 4, x / 4): stray DAB, and pigment


def describe_nuclei(
    rgb: NDArray[np.uint8],
    output: NDArray[np.float32],
    stains: Stains,
    *,
    threshold: float,
    mpp: float,
) -> NDArray[np.void]:
    """The `NUCLEUS` records of a (y, x, 3) image, in its pixels, from the network's `output`."""
    planes = details.unpack(output[2]) if len(output) > 2 else output[2:]
    found = read_output(*total_and_lead(output[:2]), planes, threshold=threshold)
    return measure_peaks(rgb, found, stains, mpp=mpp)


def read_output(
    total: NDArray[np.float32],
    lead: NDArray[np.float32],
    planes: NDArray[np.float32],
    *,
    threshold: float,
) -> TileOutput:
    """From the parts of `details.split_squares`. A plain network has no `planes` of details."""
    peaks = peaks_of(total, lead, threshold=threshold)
    if not len(planes):
        return TileOutput(peaks)
    predicted = details.details_at(planes, peaks["x"], peaks["y"]) if len(peaks) else None
    return TileOutput(peaks, predicted, planes[details.AREAS] > 0)


def measure_peaks(
    rgb: NDArray[np.uint8], output: TileOutput, stains: Stains, *, mpp: float
) -> NDArray[np.void]:
    nuclei, predicted = np.zeros(len(output.peaks), NUCLEUS), output.details
    nuclei[list(PEAK.names or ())] = output.peaks
    if not len(nuclei):
        return nuclei
    if predicted is not None:
        radius, elongation, angle = details.decode_ellipse(predicted[:, details.ELLIPSE])
        nuclei["area_um2"] = np.pi * (radius * mpp) ** 2
        nuclei["elongation"], nuclei["angle"] = elongation, angle
        nuclei["chances"] = softmax(predicted[:, details.TYPES], axis=1)
        single = ~_second_peaks(nuclei, radius)
        single[single] = ~_weaker_than_neighbours(nuclei[single], mpp)
        nuclei, radius = nuclei[single], radius[single]
        stretch, turn = np.sqrt(nuclei["elongation"])[:, None], np.exp(1j * nuclei["angle"])
        ellipses = _DISC.real * stretch + 1j * _DISC.imag / stretch
        offsets = ellipses * (_INNER * radius * turn)[:, None]
    else:
        nuclei["area_um2"] = nuclei["elongation"] = nuclei["angle"] = np.nan
        nuclei["chances"][:, CellType.TUMOUR] = 1
        offsets = _DISC * PLAIN_RADIUS_UM / mpp
    places = (nuclei["x"] + 1j * nuclei["y"])[:, None] + offsets
    rows = places.imag.astype(int).clip(0, rgb.shape[0] - 1)
    columns = places.real.astype(int).clip(0, rgb.shape[1] - 1)
    table = optical_density(np.arange(256)[:, None, None], stains.white).astype(np.float32)
    density = cv2.LUT(rgb.reshape(-1, 3).take(rows * rgb.shape[1] + columns, axis=0), table)
    amounts = np.maximum(density.mean(axis=1) @ stains.unmixing, 0)
    nuclei["haematoxylin_od"], nuclei["dab_od"] = amounts.T
    if predicted is not None:  # Strong DAB makes a nucleus positive, unless it is a deposit.
        brown = nuclei["dab_od"] > np.maximum(nuclei["haematoxylin_od"], _STRONG_DAB)
        nuclei["positive"] |= brown & (
            predicted[single][:, details.AREAS].max(axis=1) < _NO_DEPOSIT
        )
    add_neighbours(nuclei, rgb.shape, mpp=mpp)
    return nuclei


def _weaker_than_neighbours(nuclei: NDArray[np.void], mpp: float) -> NDArray[np.bool_]:
    """A weak peak among strong ones is seldom a nucleus. Where all are pale, all are weak."""
    xy, confidence = np.column_stack([nuclei["x"], nuclei["y"]]), nuclei["confidence"]
    nearest = cKDTree(xy).query(xy, _NEAREST + 1, distance_upper_bound=_NEAR_UM / mpp)[1][:, 1:]
    return np.asarray(confidence < _LEAST_SHARE * np.append(confidence, 0)[nearest].mean(axis=1))


def _second_peaks(nuclei: NDArray[np.void], radius_px: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Which are second peaks on a large or a long nucleus."""
    xy, stretch = np.column_stack([nuclei["x"], nuclei["y"]]), np.sqrt(nuclei["elongation"])
    reach = _SAME_NUCLEUS * radius_px
    pairs = cKDTree(xy).query_pairs(min((reach * stretch).max(), 24), output_type="ndarray")
    weaker_first = nuclei["confidence"][pairs[:, 0]] < nuclei["confidence"][pairs[:, 1]]
    stronger, weaker = np.where(weaker_first[:, None], pairs[:, ::-1], pairs).T
    offset = (xy[weaker] - xy[stronger]) @ [1, 1j] * np.exp(-1j * nuclei["angle"][stronger])
    distance = np.hypot(offset.real / stretch[stronger], offset.imag * stretch[stronger])
    repeated = np.zeros(len(nuclei), bool)
    repeated[weaker[distance < reach[stronger]]] = True
    return repeated
