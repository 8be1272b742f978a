"""The ways in which a map can lie on a grid.

Any core may be lost, so an empty place says nothing. What rules a placing out is a core where the
map has none.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import runs_of
from ki67dask.tma.discs import LEAST_COVER, Discs, Points
from ki67dask.tma.grid import Grid
from ki67dask.tma.layout import ORIENTATIONS, ArrayMap, Position

MOST_PLACINGS = 16  # that are offered
_MOST_MATCHINGS = 200  # of one axis
_SURE_COVER = 0.35  # A smaller fragment may have drifted, and counts for less than a core.
_SLACK = 0.25  # of the pitch
_WORDS = (
    "The map's first row is at the top, and its first column on the left",
    "The map's first row is on the right, and its first column at the top",
    "The map's first row is at the bottom, and its first column on the right",
    "The map's first row is on the left, and its first column at the bottom",
    "The map's first row is at the top, and its first column on the right",
    "The map's first row is on the right, and its first column at the bottom",
    "The map's first row is at the bottom, and its first column on the left",
    "The map's first row is on the left, and its first column at the top",
)


@dataclass(frozen=True, eq=False)
class Placing:
    name: str
    description: str
    places: Points  # of the map's positions
    owners: NDArray[np.intp]  # for each disc, the index of its position, or -1


@dataclass(frozen=True)
class _Axis:
    """The map's rows or columns that have cores, in the order in which they lie on the slide."""

    kind: str
    names: list[str]
    blocks: NDArray[np.intp]  # It changes at each gap.
    of_position: NDArray[np.intp]

    @classmethod
    def of(cls, kind: str, names: Sequence[str], used: list[str], *, reverse: bool) -> "_Axis":
        names = names[::-1] if reverse else names
        filled = np.isin(names, used)
        kept = [name for name, has_core in zip(names, filled, strict=True) if has_core]
        return cls(
            kind, kept, np.cumsum(~filled, dtype=int)[filled], np.array(list(map(kept.index, used)))
        )


@dataclass(frozen=True, eq=False)
class _Fit:
    orientation: int
    axes: tuple[_Axis, _Axis]
    matches: tuple[NDArray[np.intp], NDArray[np.intp]]  # each line's index in its axis, or -1
    owners: NDArray[np.intp]
    on_blanks: float  # cores
    outside: float
    closed_gaps: int

    @property
    def cost(self) -> float:
        return self.on_blanks + self.outside + self.closed_gaps


def find_placings(discs: Discs, grid: Grid, layout: ArrayMap) -> tuple[list[Placing], bool]:
    """The placings that cannot be ruled out, best first, and whether the best agrees with the map.

    Where the slide and the map disagree a little, the best must lead by more.
    """
    weights = _evidence(discs, grid)
    fits, complete = _fits(grid, layout, weights)
    if not fits:
        return [], False
    best = fits[0]
    limit = best.cost + 0.99 + best.outside + 2 * best.on_blanks
    agrees = complete and best.on_blanks + best.outside <= max(1.5, 0.08 * weights.sum())
    kept: list[_Fit] = []
    for fit in (fit for fit in fits if fit.cost < limit):
        placed = fit.owners >= 0
        # One that only leaves out a few cores of a better one gives none to another patient.
        if not any((other.owners == fit.owners)[placed & (weights > 0)].all() for other in kept):
            kept.append(fit)
        if len(kept) == 8 * MOST_PLACINGS:
            break
    return [_placing(fit, grid) for fit in kept], agrees


def chosen_among(placings: Sequence[Placing], name: str) -> list[Placing]:
    """The placing of this name, or else all of this orientation."""
    starts = f"{name}-no-", f"{name}-extra-"
    exact = [one for one in placings if one.name == name]
    return exact or [one for one in placings if one.name.startswith(starts)]


def numbered(discs: Discs, grid: Grid) -> tuple[ArrayMap, Placing]:
    """A map with no patients, numbered from the top left. A gap of whole pitches is lost lines."""
    weights, numbers = _evidence(discs, grid), []
    for axis, lines in enumerate(grid.lines):
        real = np.bincount(grid.nodes[:, axis], weights, len(lines)) >= 0.99
        steps = np.diff(lines[real]) / grid.pitch[axis]
        steps = np.where(np.abs(steps - steps.round()) < _SLACK, steps.round(), 1)
        numbers.append(np.full(len(lines), -1))
        numbers[axis][real] = np.concatenate([[0], steps.cumsum()])
    columns, rows = (tuple(str(n + 1) for n in range(own.max() + 1)) for own in numbers)
    positions = tuple(Position(row=row, column=column) for row in rows for column in columns)
    layout = ArrayMap(rows=rows, columns=columns, positions=positions)
    axes, matches = _axes(layout, 0), (numbers[0], numbers[1])
    owners = _table(axes)[tuple(matches[axis][grid.nodes[:, axis]] for axis in (0, 1))]
    return layout, _placing(_Fit(0, axes, matches, owners, 0, 0, 0), grid)


def _evidence(discs: Discs, grid: Grid) -> NDArray[np.float64]:
    """How surely each disc shows that its place has a core. Only the fullest in a place counts."""
    weights = ((discs.cover - LEAST_COVER) / (_SURE_COVER - LEAST_COVER)).clip(0, 1) * grid.on_grid
    order = np.argsort(-weights, kind="stable")
    fullest = order[np.unique(grid.nodes[order], axis=0, return_index=True)[1]]
    return np.where(np.isin(np.arange(len(weights)), fullest), weights, 0)


def _axes(layout: ArrayMap, orientation: int) -> tuple[_Axis, _Axis]:
    """What runs along x, and along y."""
    mirrored, turns = divmod(orientation, 4)
    used = layout.positions
    rows = _Axis.of("row", layout.rows, [one.row for one in used], reverse=turns in (1, 2))
    reverse = (turns > 1) != bool(mirrored)
    columns = _Axis.of("column", layout.columns, [one.column for one in used], reverse=reverse)
    return (rows, columns) if turns % 2 else (columns, rows)


def _table(axes: tuple[_Axis, _Axis]) -> NDArray[np.intp]:
    """The position at each pair of lines, or -1. Its last row and column are outside the map."""
    table = np.full([len(axis.names) + 1 for axis in axes], -1)
    table[axes[0].of_position, axes[1].of_position] = np.arange(len(axes[0].of_position))
    return table


def _fits(grid: Grid, layout: ArrayMap, weights: NDArray[np.float64]) -> tuple[list[_Fit], bool]:
    """The better fits, best first, and whether all were tried."""
    fits, complete, spare = [], True, max(3, 0.15 * weights.sum())
    for orientation in range(len(ORIENTATIONS)):
        axes, ways = _axes(layout, orientation), []
        for axis, lines in enumerate(grid.lines):
            cores = np.bincount(grid.nodes[:, axis], weights, len(lines)).astype(float)
            # If every other line is lost, the pitch seems double.
            pitch = grid.pitch[axis] / max(1, int(grid.pitch[axis] / grid.pitch.min() + 0.3))
            found = _matchings(lines / pitch, cores, axes[axis].blocks, spare)
            ways.append(list(islice(found, _MOST_MATCHINGS)))
            complete &= len(ways[axis]) < _MOST_MATCHINGS
        table = _table(axes)
        for across, closed_across in ways[0]:
            for down, closed_down in ways[1]:
                x, y = across[grid.nodes[:, 0]], down[grid.nodes[:, 1]]
                owners, inside = table[x, y], (x >= 0) & (y >= 0)
                strays = weights[inside & (owners < 0)].sum(), weights[~inside].sum()
                closed = closed_across + closed_down
                fits.append(_Fit(orientation, axes, (across, down), owners, *strays, closed))
    return sorted(fits, key=lambda fit: round(fit.cost, 6)), complete


def _matchings(
    lines: NDArray[np.float64], cores: NDArray[np.float64], blocks: NDArray[np.intp], spare: float
) -> Iterator[tuple[NDArray[np.intp], int]]:
    """Each way to give the slide's `lines` to the map's, and how many of the map's gaps it closes.

    A wide step may be a gap between blocks, or lost lines if they have room. Lines with up to
    `spare` cores in all may be left out of the map.
    """

    def extend(
        given: list[int], last: int, closed: int, spare: float
    ) -> Iterator[tuple[NDArray[np.intp], int]]:
        line = len(given)
        if line == len(lines):
            if last >= 0:
                yield np.array(given), closed
            return
        start = given[last] + 1 if last >= 0 else 0
        step = lines[line] - lines[last] if last >= 0 else np.inf
        room = int(min(max(1, step + _SLACK), len(blocks) - start))
        for index in reversed(range(start, start + room)):
            # The lines that follow must fit in the rest of the map, or be spared.
            over = len(lines) - line - len(blocks) + index
            if np.sort(cores[line + 1 :])[: max(0, over)].sum() <= spare:
                gap = last >= 0 and blocks[index] != blocks[start - 1]
                shut = gap and step < index - start + 1 + _SLACK
                yield from extend([*given, index], line, closed + int(shut), spare)
        at_edge = last < 0 or start == len(blocks) or cores[line:].sum() <= spare
        if cores[line] <= spare and (at_edge or cores[line] < 1.5):
            yield from extend([*given, -1], last, closed, spare - cores[line])

    return extend([], -1, 0, spare)


def _placing(fit: _Fit, grid: Grid) -> Placing:
    name, notes, places = ORIENTATIONS[fit.orientation], [_WORDS[fit.orientation]], []
    for axis, match, lines, pitch in zip(
        fit.axes, fit.matches, grid.lines, grid.pitch, strict=True
    ):
        indices, seen = np.arange(len(axis.names)), match[match >= 0]
        beyond = indices - indices.clip(seen[0], seen[-1])
        places.append(
            (np.interp(indices, seen, lines[match >= 0]) + beyond * pitch)[axis.of_position]
        )
        runs = zip(*runs_of(~np.isin(indices, seen)[None])[1:], strict=True)
        ends = ((axis.names[start], axis.names[end - 1]) for start, end in runs)
        if lost := [" to ".join(dict.fromkeys(pair)) for pair in ends]:
            name += f"-no-{axis.kind}-{'-'.join(lost)}"
            notes.append(f"the slide lacks {axis.kind} {', '.join(lost)}")
        if extra := [str(line + 1) for line in np.flatnonzero(match < 0)]:
            side = "left" if lines is grid.lines[0] else "top"
            name += f"-extra-{axis.kind}-{'-'.join(extra)}"
            notes.append(
                f"the map lacks the slide's {axis.kind} {', '.join(extra)} from the {side}"
            )
    if strays := round(fit.on_blanks):
        notes.append(f"{strays} of the map's blank positions would have a core")
    xy = grid.frame.on_slide(np.column_stack(places))
    return Placing(
        re.sub(r"[()]", "_", name.lower().replace(" ", "-")), "; ".join(notes) + ".", xy, fit.owners
    )
