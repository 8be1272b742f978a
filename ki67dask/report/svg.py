"""Small charts as SVG. Matplotlib takes longer to draw one than a photograph takes to score."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ki67dask.report.html import render
from ki67dask.report.pictures import data_url

Style = dict[str, Any]  # attributes of a line
BLUE, ORANGE, GREEN, GREY, INK = "#0072b2", "#d55e00", "#009e73", "#b8b8b8", "#1c1c1c"


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    parts: list[dict[str, Any]] = field(default_factory=list)

    def add(self, tag: str, text: str = "", **attributes: object) -> None:
        named = {
            name.replace("_", "-"): round(value, 1) if isinstance(value, float) else value
            for name, value in attributes.items()
        }
        self.parts.append({"tag": tag, "text": text, "attributes": named})

    def text(self, text: str, at: ArrayLike, anchor: str = "middle", turn: int = 0) -> None:
        x, y = np.asarray(at)
        place = f"translate({x:.1f} {y:.1f}) rotate({turn})"
        self.add("text", text, transform=place, dy=5, text_anchor=anchor, fill=INK)

    def line(self, points: ArrayLike, colour: str = INK, **style: Any) -> None:
        listed = " ".join(f"{x:.1f},{y:.1f}" for x, y in np.asarray(points))
        self.add("polyline", points=listed, stroke=colour, **{"fill": "none"} | style)

    def url(self) -> str:
        return data_url(render("chart.svg", **vars(self)).encode(), "svg+xml")


@dataclass(frozen=True)
class Plot:
    """A box of a drawing, whose axes run from 0 to `limits`."""

    drawing: Drawing
    corner: tuple[float, float]  # where both are 0
    size: tuple[float, float]  # A height below 0 makes y run up the page.
    limits: tuple[float, float]

    def at(self, x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
        points = np.stack(np.broadcast_arrays(x, y), axis=-1)
        return np.asarray(self.corner + points * np.divide(self.size, self.limits))

    def draw_axes(self, x_label: str, y_label: str, *, whole: str = "") -> None:
        """`whole` names the axes that count something."""
        drawing, (left, top), (width, height) = self.drawing, self.corner, self.size
        top, bottom = sorted((top, top + height))
        drawing.line([(left, top), (left, bottom), (left + width, bottom)])
        for value in ticks(self.limits[0], width, whole="x" in whole):
            x = self.at(value, 0)[0]
            drawing.line([(x, bottom), (x, bottom + 5)])
            drawing.text(f"{value:,g}", (x, bottom + 16))
        for value in ticks(self.limits[1], bottom - top, whole="y" in whole):
            y = self.at(0, value)[1]
            drawing.line([(left - 5, y), (left, y)])
            drawing.text(f"{value:,g}", (left - 8, y), "end")
        drawing.text(x_label, (left + width / 2, bottom + 38))
        drawing.text(y_label, (left - 56, (top + bottom) / 2), turn=-90)

    def legend(self, keys: Iterable[tuple[str, str, Style]]) -> None:
        """At the top right: each key's text, and the colour and style of its line."""
        right, top = self.at(*self.limits)
        for row, (text, colour, style) in enumerate(keys):
            y = top + 10 + 20 * row
            self.drawing.line([(right - 28, y), (right, y)], colour, **style)
            self.drawing.text(text, (right - 36, y), "end")


def ticks(limit: float, length_px: float, *, whole: bool = False) -> Sequence[float]:
    """Round values from 0 to `limit`, with room for their labels."""
    least = max(limit * 45 / max(length_px, 45), 1 if whole else 0)
    power = 10 ** math.floor(math.log10(least))
    step = power * next(factor for factor in (1, 2, 5, 10) if factor * power >= least)
    return [step * number for number in range(int(limit / step + 1e-9) + 1)]
