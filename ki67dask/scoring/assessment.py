"""A slide's figures from its nuclei: for the whole, and for each piece and named region."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.scoring.grades import FEWEST_TO_GRADE, GUIDELINES, Grade, stored
from ki67dask.scoring.hot_spots import Spot, find_spots
from ki67dask.scoring.index import FEWEST_NUCLEI, Count
from ki67dask.slides.pieces import TissuePiece

HOT_SPOTS = 5
WIDEST_UM = 800  # the radius of a hot spot of up to 2,000 nuclei: within a field at ×10
FIGURE_COLUMNS = (
    *("positive", "negative", "ki67_percent", "ci_low", "ci_high"),
    *("hotspot_percent", "hotspot_positive", "hotspot_cells", "hotspot_ci_low", "hotspot_ci_high"),
    *("grade", "grade_spans"),
)


@dataclass(frozen=True)
class Rules:
    mpp: tuple[float, float]  # of the source
    hotspot_cells: int
    guideline: str | None


@dataclass(frozen=True)
class HotSpot:
    count: Count
    outline: shapely.Geometry  # in the source's pixels
    pieces: tuple[int, ...]  # the numbers of the pieces that its nuclei are on


@dataclass(frozen=True)
class Figures:
    count: Count
    hot_spots: tuple[HotSpot, ...]  # best first
    grade: Grade | None

    def columns(self) -> dict[str, Any]:
        """The figures, by their column names in the tables."""
        row: dict[str, Any] = dict.fromkeys(FIGURE_COLUMNS)
        row |= {"positive": self.count.positive, "negative": self.count.negative}
        if self.count.total >= FEWEST_NUCLEI:
            row |= zip(("ki67_percent", "ci_low", "ci_high"), _percents(self.count), strict=True)
        if self.hot_spots:
            best = self.hot_spots[0].count
            names = "hotspot_percent", "hotspot_ci_low", "hotspot_ci_high"
            row |= zip(names, _percents(best), strict=True)
            row |= {"hotspot_positive": best.positive, "hotspot_cells": best.total}
        if self.grade:
            row |= {"grade": self.grade.name, "grade_spans": self.grade.spans}
        return row


def _percents(count: Count) -> list[float]:
    return [stored(value) for value in (100 * count.positive / count.total, *count.interval)]


@dataclass(frozen=True)
class Part:
    kind: str  # "piece" or "region"
    name: str
    outline: shapely.Geometry
    area_mm2: float
    figures: Figures
    apart: bool = False  # kept out of the slide's figures


@dataclass(frozen=True)
class Assessment:
    whole: Figures
    parts: tuple[Part, ...]
    with_apart: Figures  # what `whole` would be with the pieces that were set apart

    @property
    def grade_depends_on_apart(self) -> bool:
        one, other = self.whole.grade, self.with_apart.grade
        return bool(one and other and one.name != other.name)


def assess(
    table: NDArray[np.void],
    pieces: Sequence[TissuePiece],
    regions: Mapping[str, shapely.Geometry],
    rules: Rules,
    *,
    apart: Collection[int] = (),
) -> Assessment:
    """Score the nuclei in `table` (x, y, positive), whose order does not matter.

    The pieces whose numbers are in `apart` get their own figures, and count in no others.
    """
    nuclei = _Nuclei.of(table, pieces)
    outlines = {piece.number: piece.outline for piece in pieces}
    everything, in_pieces = _score(nuclei, outlines, rules, HOT_SPOTS)
    parts = []
    for piece in pieces:
        if piece.number in in_pieces:
            figures = in_pieces[piece.number]
        else:
            near = nuclei.in_y_range(piece.outline)
            figures = _score(near.where(near.piece == piece.number), outlines, rules, 1)[0]
        name, is_apart = f"Piece {piece.number}", piece.number in apart
        parts.append(Part("piece", name, piece.outline, piece.area_mm2, figures, is_apart))
    whole = everything
    if apart:
        nuclei = nuclei.where(~np.isin(nuclei.piece, list(apart)))
        whole = _score(nuclei, outlines, rules, HOT_SPOTS)[0]
    parts += [_region(nuclei, *region, outlines, rules) for region in regions.items()]
    return Assessment(whole, tuple(parts), everything)


def assess_apart(
    table: NDArray[np.void],
    pieces: Sequence[TissuePiece],
    regions: Mapping[str, shapely.Geometry],
    rules: Rules,
) -> list[Part]:
    """Score regions that are no part of the slide's figures."""
    nuclei, outlines = _Nuclei.of(table, pieces), {piece.number: piece.outline for piece in pieces}
    return [replace(_region(nuclei, *one, outlines, rules), apart=True) for one in regions.items()]


def _region(
    nuclei: _Nuclei,
    name: str,
    outline: shapely.Geometry,
    pieces: Mapping[int, shapely.Geometry],
    rules: Rules,
) -> Part:
    near = nuclei.in_y_range(outline)
    figures = _score(near.where(near.inside(outline)), pieces, rules, 1)[0]
    return Part("region", name, outline, outline.area * rules.mpp[0] * rules.mpp[1] / 1e6, figures)


def grade_of(table: NDArray[np.void], pieces: Sequence[TissuePiece], rules: Rules) -> Grade | None:
    """The grade that `assess` gives the whole, at less cost."""
    nuclei, guideline = _Nuclei.of(table, pieces), GUIDELINES[rules.guideline or ""]
    if not guideline.by_hot_spot:
        return guideline.grade(nuclei.count)
    return _score(nuclei, {piece.number: piece.outline for piece in pieces}, rules, 1)[0].grade


def grade_note(assessment: Assessment, guideline: str, where: str) -> str:
    """Why there is no grade, or that a piece too small for a hot spot of its own grades higher."""
    whole, rule = assessment.whole, GUIDELINES[guideline]
    if rule.by_hot_spot and not whole.hot_spots and whole.count.total >= FEWEST_TO_GRADE:
        return (
            f"No grade, since the nuclei are too scattered for a hot spot: "
            f"no {FEWEST_TO_GRADE} lie within a field {2 * WIDEST_UM / 1000:g} mm across."
        )
    if not whole.grade and whole.count.total >= FEWEST_TO_GRADE:
        return (
            "No grade, since it depends on whether the suspected control is counted; draw a --roi "
            "round the tumour."
        )
    if not whole.grade:
        return f"A grade needs {FEWEST_TO_GRADE} nuclei, and there are {whole.count.total} {where}."
    above = rule.names[rule.names.index(whole.grade.name) + 1 :] if rule.by_hot_spot else ()
    higher = [
        f"{part.name} ({grade.name})"
        for part in assessment.parts
        if (grade := part.figures.grade) and grade.name in above and not part.apart
    ]
    more = f", and {len(higher) - 3} more" if len(higher) > 3 else ""
    return f"Higher when graded alone: {', '.join(higher[:3])}{more}." if higher else ""


@dataclass(frozen=True)
class _Nuclei:
    """Nuclei sorted by y, so that those near an outline are a slice."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    positive: NDArray[np.bool_]
    piece: NDArray[np.int32]

    @classmethod
    def of(cls, table: NDArray[np.void], pieces: Sequence[TissuePiece]) -> _Nuclei:
        x, y, positive = table["x"], table["y"], table["positive"]
        nuclei = cls(x, y, positive, np.zeros(len(x), np.int32)).where(np.lexsort((positive, x, y)))
        for piece in pieces:
            near = nuclei.in_y_range(piece.outline)
            near.piece[near.inside(piece.outline)] = piece.number
        return nuclei

    def where(self, rows: NDArray[np.bool_] | NDArray[np.intp] | slice) -> _Nuclei:
        return _Nuclei(self.x[rows], self.y[rows], self.positive[rows], self.piece[rows])

    def in_y_range(self, outline: shapely.Geometry) -> _Nuclei:
        """A view of the nuclei between the outline's top and bottom."""
        _, top, _, bottom = outline.bounds
        return self.where(slice(self.y.searchsorted(top), self.y.searchsorted(bottom, "right")))

    def inside(self, outline: shapely.Geometry) -> NDArray[np.bool_]:
        left, _, right, _ = outline.bounds
        shapely.prepare(outline)
        inside: NDArray[np.bool_] = (self.x >= left) & (self.x <= right)
        rows = np.flatnonzero(inside)
        inside[rows] = shapely.intersects_xy(outline, self.x[rows], self.y[rows])
        return inside

    @property
    def count(self) -> Count:
        positive = int(np.count_nonzero(self.positive))
        return Count(positive, len(self.x) - positive)


def _score(
    nuclei: _Nuclei, outlines: Mapping[int, shapely.Geometry], rules: Rules, top: int
) -> tuple[Figures, dict[int, Figures]]:
    """The figures of all `nuclei`, and of each piece in which the search found a hot spot."""

    def hot_spot(members: _Nuclei, piece: int = 0) -> HotSpot:
        hull = shapely.linestrings(members.x, members.y).convex_hull
        # The margin keeps the outermost nuclei inside once coordinates are rounded.
        outline = hull.buffer(0.02, join_style="mitre")
        return HotSpot(
            members.count,
            outline.intersection(outlines[piece]) if piece else outline,
            tuple(number for number in np.unique(members.piece).tolist() if number),
        )

    def figures(count: Count, hot_spots: list[HotSpot]) -> Figures:
        grade = None
        guideline = GUIDELINES.get(rules.guideline or "")
        if guideline and (hot_spots or not guideline.by_hot_spot):
            grade = guideline.grade(hot_spots[0].count if guideline.by_hot_spot else count)
        return Figures(count, tuple(hot_spots), grade)

    def to_hot_spot(spot: Spot) -> HotSpot:
        return hot_spot(nuclei.where(spot.members), spot.piece)

    count, cells = nuclei.count, rules.hotspot_cells
    xy = np.column_stack([nuclei.x * rules.mpp[0], nuclei.y * rules.mpp[1]])
    widest = WIDEST_UM * max(1, cells / 2000) ** 0.5
    if count.total < FEWEST_TO_GRADE:
        return figures(count, []), {}
    if count.total <= cells and shapely.minimum_bounding_radius(shapely.linestrings(xy)) <= widest:
        return figures(count, [hot_spot(nuclei)]), {}
    # A sparse tumour may have no compact field of `cells` nuclei, so try again with fewer.
    spots: list[Spot] = []
    in_pieces: dict[int, Spot] = {}
    while True:
        if cells < count.total:
            spots, in_pieces = find_spots(
                xy, nuclei.positive, nuclei.piece, cells=cells, top=top, widest=widest
            )
        if spots or cells == FEWEST_TO_GRADE:
            break
        cells = max(cells // 2, FEWEST_TO_GRADE)
    totals = np.bincount(nuclei.piece)
    positives = np.bincount(nuclei.piece[nuclei.positive], minlength=len(totals))
    return figures(count, list(map(to_hot_spot, spots))), {
        n: figures(Count(int(positives[n]), int(totals[n] - positives[n])), [to_hot_spot(spot)])
        for n, spot in in_pieces.items()
    }
