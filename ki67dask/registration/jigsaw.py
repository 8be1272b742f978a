"""The parts of a torn section, moved until their edges meet.

A part alone is posed less surely than its section. Parts whose edges meet are one section again,
and share one pose. Only their own poses say how far they slide along a straight seam.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ki67dask.registration.density import Density, blurred, grid_points, interpolated
from ki67dask.registration.field import ShiftField
from ki67dask.registration.identity import Match
from ki67dask.registration.pieces import Piece, polygons_of

Points = NDArray[np.complex128]  # x + iy, so that a turn is a product
_POINTS = 300  # round each part
_FAR, _NEAR = 0.08, 0.012  # of a part's width: edges are drawn together, and meet
_OWN_POSE = 0.004  # its weight at each point, beside an edge that meets
_SHORTEST_SEAM = 0.1  # of a part's outline
CONTINUOUS = 0.4  # the correlation of the stain on the two sides of a seam


@dataclass(frozen=True, eq=False)
class _Edge:
    points: Points
    normals: Points  # outwards
    stain: NDArray[np.float32]  # just inside


def join_parts(matches: Sequence[Match]) -> list[tuple[Match, float]]:
    """Each match, and how well its tissue runs on into its neighbours', from -1 to 1.

    Those that reach `CONTINUOUS` are given their joint pose.
    """
    slides = [m.pairing.fixed if m.pairing.fixed.only else m.pairing.moving for m in matches]
    edges = list(map(_edge, slides))
    size = float(np.mean([slide.only.size for slide in slides if slide.only]))
    poses = [m.field.affine if m.pairing.fixed.only else m.field.inverse_affine for m in matches]
    own = np.array([edge.points for edge in edges])
    there = np.array(
        [_rows(points) @ pose.T @ (1, 1j) for points, pose in zip(own, poses, strict=True)]
    )
    wanted = there / np.mean([ShiftField.plain(pose).scale for pose in poses])
    if np.linalg.det(poses[0][:, :2]) < 0:
        wanted = wanted.conj()
    laid, seams = _lay_together(edges, wanted, size)
    stain = np.array([edge.stain for edge in edges]).ravel()
    runs_on = np.array(
        [_correlation(*stain[seams[:, (seams // _POINTS == n)[0]]]) for n in range(len(own))]
    )
    if (joined := runs_on >= CONTINUOUS).sum() < 2:
        return list(zip(matches, runs_on.tolist(), strict=True))
    placed = _rows(laid) @ _affine(laid[joined], there[joined]).T @ (1, 1j)

    def moved(n: int) -> Match:
        ends = (own[n], placed[n]) if matches[n].pairing.fixed.only else (placed[n], own[n])
        return replace(matches[n], field=ShiftField.plain(_affine(*ends)))

    return [(moved(n) if joined[n] else m, float(runs_on[n])) for n, m in enumerate(matches)]


def _lay_together(
    edges: Sequence[_Edge], posed: Points, size: float
) -> tuple[Points, NDArray[np.intp]]:
    """The edges, each turned and shifted from about `posed` to close the seams; and the seams."""
    own, wanted = np.array([edge.points - edge.points.mean() for edge in edges]), posed
    angles, centres = np.angle((posed * own.conj()).sum(1)), posed.mean(1)
    for within in size * np.geomspace(_FAR, _NEAR, 16):
        turns = np.exp(1j * angles)[:, None]
        laid, normals = centres[:, None] + turns * own, turns * [edge.normals for edge in edges]
        seams = _seams(laid, normals, within)
        steps = _steps(laid, normals, seams, within, wanted)
        angles, centres = angles + steps[:, 0], centres + steps[:, 1:] @ (1, 1j)
        wanted = np.asarray(_rows(posed) @ _affine(posed, laid).T @ (1, 1j), complex)
    return laid, seams


@lru_cache(maxsize=16)
def _edge(slide: Density) -> _Edge:
    assert slide.only
    part, px = slide.only, slide.only.size / 200
    ring = shapely.orient_polygons(max(polygons_of([part.shape]), key=shapely.area)).exterior
    places = shapely.line_interpolate_point(ring, np.arange(_POINTS) / _POINTS, normalized=True)
    points = shapely.get_coordinates(places) @ (1, 1j)
    normals = np.exp(1j * np.angle(np.roll(points, -3) - np.roll(points, 3))) / 1j
    origin, box = part.view(px)
    stain = slide.sample(grid_points(origin, px, box), px)
    known = np.isfinite(stain) * Piece((), part.shape.buffer(-2 * px)).mask(origin, px, box)
    smooth = blurred(np.nan_to_num(stain) * known, 3) / (blurred(known, 3) + 1e-6)
    along = interpolated(smooth, (_rows(points - px * normals)[None, :, :2] - origin) / px - 0.5)
    return _Edge(points, normals, along[0])


def _seams(laid: Points, normals: Points, within: float) -> NDArray[np.intp]:
    """(2, n) flat indices of points, and of the point that faces each on another part."""
    places, facing = _rows(laid).reshape(-1, 3), normals.ravel()
    parts, found = np.arange(laid.size) // _POINTS, []
    for part in range(len(laid)):
        own, others = np.flatnonzero(parts == part), np.flatnonzero(parts != part)
        apart, nearest = KDTree(places[others]).query(places[own])
        opposed = (facing[own] * facing[others[nearest]].conj()).real < -0.8
        found.append(np.stack([own, others[nearest]])[:, opposed & (apart < 1.5 * within)])
    return np.concatenate(found, axis=1)


def _steps(
    laid: Points, normals: Points, seams: NDArray[np.intp], within: float, wanted: Points
) -> NDArray[np.float64]:
    """A turn and a shift for each part, by least squares, that close the seams."""
    motions = np.zeros((*laid.shape, len(laid), 3), complex)
    for n, points in enumerate(laid):
        motions[n, :, n] = 0, 1, 1j
        motions[n, :, n, 0] = 1j * (points - points.mean())
    each, places, (one, other) = motions.reshape(laid.size, -1), laid.ravel(), seams
    across = normals.ravel()[one].conj()
    gaps = ((places[other] - places[one]) * across).real
    closing = ((each[one] - each[other]) * across[:, None]).real
    weighted = closing.T / (1 + (2 * gaps / within) ** 2) ** 2
    system = weighted @ closing + _OWN_POSE * (each.conj().T @ each).real
    pull = weighted @ gaps + _OWN_POSE * (each.conj().T @ (wanted.ravel() - places)).real
    return np.asarray(np.linalg.solve(system, pull).reshape(-1, 3), float)


def _correlation(one: NDArray[np.float32], other: NDArray[np.float32]) -> float:
    if len(one) < _SHORTEST_SEAM * _POINTS:
        return 0
    one, other = one - one.mean(), other - other.mean()
    return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-6))


def _rows(points: Points) -> NDArray[np.float64]:
    return np.stack([points.real, points.imag, np.ones(points.shape)], -1)


def _affine(start: Points, end: Points) -> NDArray[np.float64]:
    """The (2, 3) map that fits best."""
    return np.asarray(np.linalg.lstsq(_rows(start.ravel()), _rows(end.ravel())[:, :2])[0].T, float)
