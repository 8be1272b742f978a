"""A slide's figures from its nuclei: for the whole, and for each piece and named region."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.scoring.grades import FEWEST_TO_GRADE, GUIDELINES, Grade, stored
from ki67dask.scoring.hot_spots import Spot, find_focus, find_spots
from ki67dask.scoring.index import FEWEST_NUCLEI, Count
from ki67dask.scoring.intensity import CUTOFFS, INTENSITY_COLUMNS, Intensity, levels
from ki67dask.slides.pieces import TissuePiece
from ki67dask.wording import first_few

HOT_SPOTS = 5
WIDEST_UM = 800  # the radius of a hot spot of up to 2,000 nuclei: within a field at ×10
FIGURE_COLUMNS = (
    *("positive", "negative", "ki67_percent", "ci_low", "ci_high"),
    *("hotspot_percent", "hotspot_positive", "hotspot_cells", "hotspot_ci_low", "hotspot_ci_high"),
    *("grade", "grade_spans", *INTENSITY_COLUMNS),
)


@dataclass(frozen=True)
class Rules:
    mpp: tuple[float, float]  # of the source
    hotspot_cells: int
    guideline: str | None
    cutoffs: tuple[float, float] = CUTOFFS  # of moderate and strong DAB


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
    intensity: Intensity | None = None

    def columns(self) -> dict[str, Any]:
        """The figures, by their column names in the tables."""
        row: dict[str, Any] = dict.fromkeys(FIGURE_COLUMNS)
        row |= {"positive": self.count.positive, "negative": self.count.negative}
        if self.count.total >= FEWEST_NUCLEI:
            row |= zip(("ki67_percent", "ci_low", "ci_high"), _percents(self.count), strict=True)
            row |= self.intensity.columns() if self.intensity else {}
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


def places_of(nuclei: NDArray[np.void], chosen: NDArray[np.bool_]) -> NDArray[np.void]:
    """Only the fields of the `chosen` records that `assess` reads, which take half the memory."""
    fields = [(name, nuclei.dtype[name]) for name in ("x", "y", "positive", "dab_od")]
    places = np.empty(np.count_nonzero(chosen), fields)
    for name, _ in fields:
        places[name] = nuclei[name][chosen]
    return places


def assess(
    table: NDArray[np.void],
    pieces: Sequence[TissuePiece],
    regions: Mapping[str, shapely.Geometry],
    rules: Rules,
    *,
    apart: Collection[int] = (),
) -> Assessment:
    """Score the nuclei in `table` (x, y, positive, and any dab_od), whose order does not matter.

    The pieces whose numbers are in `apart` get their own figures, and count in no others.
    """
    nuclei = _Nuclei.of(table, pieces, rules)
    outlines = {piece.number: piece.outline for piece in pieces}
    everything, in_pieces = _score(nuclei, outlines, rules, HOT_SPOTS)
    parts = []
    for piece in pieces:
        if piece.number in in_pieces:
            figures = in_pieces[piece.number]
        else:
            figures = _score(nuclei.on_piece(piece.number, piece.outline), outlines, rules, 1)[0]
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
    nuclei = _Nuclei.of(table, pieces, rules)
    outlines = {piece.number: piece.outline for piece in pieces}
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
    nuclei, guideline = _Nuclei.of(table, pieces, rules), GUIDELINES[rules.guideline or ""]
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
    return f"Higher when graded alone: {first_few(higher, 3)}." if higher else ""


@dataclass(frozen=True)
class _Nuclei:
    """Nuclei sorted by y, so that those near an outline are a slice."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    positive: NDArray[np.bool_]
    piece: NDArray[np.int32]
    level: NDArray[np.uint8] | None  # of DAB, from 0 to 3

    @classmethod
    def of(cls, table: NDArray[np.void], pieces: Sequence[TissuePiece], rules: Rules) -> _Nuclei:
        x, y, positive = table["x"], table["y"], table["positive"]
        has_dab = "dab_od" in (table.dtype.names or ())
        level = levels(positive, table["dab_od"], rules.cutoffs) if has_dab else None
        nuclei = cls(x, y, positive, np.zeros(len(x), np.int32), level)
        nuclei = nuclei.where(np.lexsort((positive, x, y)))
        for piece in pieces:
            near = nuclei.in_y_range(piece.outline)
            near.piece[near.inside(piece.outline)] = piece.number
        return nuclei

    def where(self, rows: NDArray[np.bool_] | NDArray[np.intp] | slice) -> _Nuclei:
        level = None if self.level is None else self.level[rows]
        return _Nuclei(self.x[rows], self.y[rows], self.positive[rows], self.piece[rows], level)

    def on_piece(self, number: int, outline: shapely.Geometry) -> _Nuclei:
        near = self.in_y_range(outline)
        return near.where(near.piece == number)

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
        return Count.of(self.positive)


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

    def figures(own: _Nuclei, hot_spots: list[HotSpot]) -> Figures:
        count, grade = own.count, None
        guideline = GUIDELINES.get(rules.guideline or "")
        if guideline and (hot_spots or not guideline.by_hot_spot):
            grade = guideline.grade(hot_spots[0].count if guideline.by_hot_spot else count)
        intensity = None if own.level is None else Intensity.of(own.level)
        return Figures(count, tuple(hot_spots), grade, intensity)

    def to_hot_spot(spot: Spot) -> HotSpot:
        return hot_spot(nuclei.where(spot.members), spot.piece)

    count, cells = nuclei.count, rules.hotspot_cells
    xy = np.column_stack([nuclei.x * rules.mpp[0], nuclei.y * rules.mpp[1]])
    widest = WIDEST_UM * max(1, cells / 2000) ** 0.5
    if count.total < FEWEST_TO_GRADE:
        return figures(nuclei, []), {}
    if count.total <= cells and shapely.minimum_bounding_radius(shapely.linestrings(xy)) <= widest:
        focus = find_focus(xy, nuclei.positive)
        return figures(nuclei, [to_hot_spot(focus) if focus else hot_spot(nuclei)]), {}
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
    return figures(nuclei, list(map(to_hot_spot, spots))), {
        n: figures(nuclei.on_piece(n, outlines[n]), [to_hot_spot(spot)])
        for n, spot in in_pieces.items()
    }
