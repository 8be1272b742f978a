"""Fit rows and columns to the cores. They may be tilted, stretched, bent and unevenly spaced."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ki67dask.tma.discs import Discs, Points

FEWEST_CORES, MOST_CORES = 3, 2500
OFF_GRID = 0.36  # of the pitch: a core further than this from its place could be a neighbour's
_CLOSEST_LINES, _FURTHEST_FRAGMENT = 0.68, 2.6  # pitches


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates in which columns and rows are straight, and along the axes."""

    origin: NDArray[np.float64]
    turn: NDArray[np.float64]
    size: float
    bend: NDArray[np.float64]  # for each axis, the weights of `_terms`

    def straightened(self, xy: Points) -> Points:
        turned = (xy - self.origin) @ self.turn
        return turned - self._shift(turned)

    def on_slide(self, straight: Points) -> Points:
        turned = straight
        for _ in range(8):
            turned = straight + self._shift(turned)
        return turned @ self.turn.T + self.origin

    def _shift(self, turned: Points) -> Points:
        return np.column_stack([_terms(turned / self.size, a) @ self.bend[a] for a in (0, 1)])


@dataclass(frozen=True, eq=False)
class Grid:
    """Pairs are for x, then y: columns, then rows."""

    frame: Frame
    pitch: NDArray[np.float64]
    lines: tuple[NDArray[np.float64], NDArray[np.float64]]  # that have a core, in `frame`
    nodes: NDArray[np.intp]  # for each disc, its nearest column and row
    on_grid: NDArray[np.bool_]  # for each disc


def fit_grid(discs: Discs) -> Grid | None:
    """None unless nearly all whole cores stand in rows and columns."""
    sure = discs.whole if discs.whole.mean() >= 0.5 and discs.whole.sum() > 5 else discs.cover > 0.3
    if not FEWEST_CORES <= sure.sum() <= MOST_CORES:
        return None
    frame, pitch = _fit_frame(discs.centres[sure])
    straight = frame.straightened(discs.centres)
    lines = [_lines(straight[:, axis], discs.cover, sure, pitch[axis]) for axis in (0, 1)]
    apart = [np.abs(straight[:, axis, None] - lines[axis]) / pitch[axis] for axis in (0, 1)]
    nodes = np.column_stack([one.argmin(axis=1) for one in apart])
    off = np.hypot(*(one.min(axis=1) for one in apart))
    crowded = sure.sum() - len(np.unique(nodes[sure], axis=0))
    if (off[sure] > OFF_GRID).sum() + crowded > max(1, 0.1 * sure.sum()):
        return None
    if np.median(off[sure]) > OFF_GRID / 2:
        return None
    return Grid(frame, pitch, (lines[0], lines[1]), nodes, off <= OFF_GRID)


def _terms(points: Points, axis: int) -> NDArray[np.float64]:
    """How a line's place on `axis` may change along it: by a slant, a fan and a curve."""
    own, along = points[:, axis].clip(-1.5, 1.5), points[:, 1 - axis].clip(-1.5, 1.5)
    return np.column_stack([along, along * own, along**2, along**3, along**2 * own])


def _fit_frame(centres: Points) -> tuple[Frame, NDArray[np.float64]]:
    steps = centres[None] - centres[:, None]
    lengths = np.linalg.norm(steps, axis=2) + np.diag(np.full(len(centres), np.inf))
    nearest = float(np.median(lengths.min(axis=1)))
    near = steps[lengths < 1.2 * nearest]
    # Four times the angle is the same for all four directions of a grid.
    tilt = np.angle(np.exp(4j * np.arctan2(near[:, 1], near[:, 0])).sum()) / 4
    turn = np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])
    origin = centres.mean(axis=0)
    turned = (centres - origin) @ turn
    size = float(np.abs(turned).max())
    frame, pitch = Frame(origin, turn, size, np.zeros((2, 5))), np.full(2, nearest)
    for reach in (1.6, 3.2, 6.4, np.inf):  # pitches along a line, as the frame improves
        straight = frame.straightened(centres)
        steps = straight[None] - straight[:, None]
        for axis in (0, 1):
            along, across = steps[..., axis], np.abs(steps[..., 1 - axis])
            in_line = (along > 0.5 * nearest) & (across < 0.33 * nearest)
            ahead = np.where(in_line, along, np.inf).min(axis=1)
            if len(ahead := ahead[np.isfinite(ahead)]):
                # In a sparse array, most steps may be over gaps and lost cores.
                usual = nearest if ahead.min() < 1.2 * nearest else np.quantile(ahead, 0.25)
                pitch[axis] = np.median(ahead[ahead < 1.35 * min(usual, np.quantile(ahead, 0.25))])
            first, second = np.nonzero(in_line & (along < reach * pitch[axis]))
            terms = _terms(turned / size, 1 - axis)
            design = terms[second] - terms[first]
            drift = turned[second, 1 - axis] - turned[first, 1 - axis]
            # A few cores cannot show a curve.
            ridge = np.diag([1e-3, *[1.0 if len(centres) < 20 else 0.1] * 4])
            frame.bend[1 - axis] = np.linalg.solve(design.T @ design + ridge, design.T @ drift)
    return frame, pitch


def _lines(
    places: NDArray[np.float64], cover: NDArray[np.float64], sure: NDArray[np.bool_], pitch: float
) -> NDArray[np.float64]:
    """Where the cores bunch on one axis. A fragment makes a line only where whole cores do not."""
    lines: list[float] = []
    outside = np.maximum(places[sure].min() - places, places - places[sure].max())
    for chosen in (sure, ~sure & (outside < _FURTHEST_FRAGMENT * pitch)):
        own, weights = places[chosen], cover[chosen]
        closeness = np.exp(-0.5 * ((own[:, None] - own) / (0.15 * pitch)) ** 2)
        for place in own[np.argsort(-closeness @ weights, kind="stable")]:
            near = np.abs(own - place) < 0.3 * pitch
            middle = float(np.average(own[near], weights=weights[near]))
            if all(abs(middle - line) > _CLOSEST_LINES * pitch for line in lines):
                lines.append(middle)
    return np.sort(lines)
