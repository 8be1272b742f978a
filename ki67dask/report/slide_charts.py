"""The charts of a slide's report, each as the URL of a picture."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.report.pictures import VIRIDIS, data_url
from ki67dask.report.svg import BLUE, GREEN, GREY, INK, ORANGE, Drawing, Plot, Style, ticks
from ki67dask.stains.palette import Cluster
from ki67dask.stains.patches import ENOUGH_COVER, PatchGrid

_RATIO = "brown / (brown + blue), %"
_BOLD: Style = {"stroke_width": 2}
_MAP_PX = 420, 350


def centroid_pie(clusters: Sequence[Cluster]) -> str:
    drawing, sizes = Drawing(330, 330), [sum(cluster.pixels.values()) for cluster in clusters]

    def on_circle(share: NDArray[np.floating], radius: float) -> NDArray[np.floating]:
        angle = 2 * np.pi * share
        return np.asarray(165 + radius * np.stack([np.sin(angle), -np.cos(angle)], axis=-1))

    edges = pairwise(np.cumsum([0, *sizes]) / sum(sizes))
    for cluster, (start, end) in zip(clusters, edges, strict=True):
        arc = on_circle(np.linspace(start, end, 2 + int(120 * (end - start))), 135)
        drawing.line([(165, 165), *arc, (165, 165)], "#555", fill=f"rgb{cluster.rgb}")
        if end - start > 0.015:  # Thin slices' labels would overlap; the table has them all.
            drawing.text(str(cluster.number), on_circle((start + end) / 2, 151))
    return drawing.url()


def patch_map(grid: PatchGrid, mpp: float) -> str:
    """The heat map of one patch size, and its histogram."""
    percent, enough = grid.percent, grid.cover >= ENOUGH_COVER
    stained, drawing = ~np.isnan(percent), Drawing(1100, 420)
    # Patches with few cells give extreme ratios, which must not set the colour scale.
    judged = percent[enough & stained] if (enough & stained).any() else percent[stained]
    top = _rounded_up(judged)
    opacity = np.where(enough, 255, 64) * stained
    size_mm = np.array(grid.bounds.shape[::-1]) * mpp / 1000
    heat = Plot(drawing, (70, 14), tuple(size_mm * min(_MAP_PX / size_mm)), tuple(size_mm))
    covered = heat.at(*np.array(percent.shape[::-1]) * grid.patch_px * mpp / 1000) - heat.corner
    _paint(heat, np.nan_to_num(percent) / top, opacity, covered)
    heat.draw_axes("mm", "")

    scale = Plot(drawing, (heat.at(*size_mm)[0] + 16, 14), (16, _MAP_PX[1]), (1, top))
    _paint(scale, np.linspace(1, 0, 256)[:, None], np.full((256, 1), 255), np.array(scale.size))
    for value in ticks(top, _MAP_PX[1]):
        beyond = "+" if value == top and (percent[stained] > top).any() else ""
        drawing.text(f"{value:g}{beyond}", scale.at(1.3, top - value), "start")
    drawing.text(_RATIO, scale.at(4.2, top / 2), turn=-90)

    edges = np.linspace(0, _rounded_up(percent[stained]), 21)
    full, every = (np.histogram(percent[own], edges)[0] for own in (stained & enough, stained))
    bars = Plot(drawing, (690, 364), (390, -350), (edges[-1], 1.25 * max(every.max(), 1)))
    for counts, colour in ((every, GREY), (full, BLUE)):
        drawing.line(bars.at(edges.repeat(2), np.pad(counts.repeat(2), 1)), "none", fill=colour)
    bars.draw_axes(_RATIO, "patches", whole="y")
    wide: Style = {"stroke_width": 10}
    bars.legend([(f"cell cover {ENOUGH_COVER:.0%} or more", BLUE, wide), ("less", GREY, wide)])
    return drawing.url()


def _rounded_up(percents: NDArray[np.floating]) -> float:
    return float(5 * np.ceil(percents.max(initial=5) / 5))


def _paint(
    plot: Plot,
    shares: NDArray[np.floating],
    opacity: NDArray[np.integer],
    size: NDArray[np.floating],
) -> None:
    """A grid of `size` on the page, from the plot's corner, cut off at the plot's edges."""
    x, y = (
        ((np.arange(max(1, round(side))) + 0.5) * count / whole).astype(int).clip(0, count - 1)
        for side, whole, count in zip(plot.size, size, shares.shape[::-1], strict=True)
    )
    bgr = VIRIDIS[(255 * shares.clip(0, 1)).astype(int), ::-1]
    bgra = np.dstack([bgr, opacity.astype(np.uint8)]).take(x, axis=1).take(y, axis=0)
    png = cv2.imencode(".png", bgra)[1].tobytes()
    (left, top), url = plot.corner, data_url(png, "png")
    plot.drawing.add("image", x=left, y=top, width=len(x), height=len(y), href=url)


def _line_plot(limits: tuple[float, float]) -> Plot:
    return Plot(Drawing(616, 374), (80, 316), (516, -302), limits)


def cutoff_curve(
    cutoffs: NDArray[np.floating], percent: NDArray[np.floating], index: float, chosen: float | None
) -> str:
    plot = _line_plot((end := max(cutoffs[-1], chosen or 0), top := 1.05 * max(*percent, index, 1)))
    lines: list[tuple[str, str, Style, NDArray[np.float64]]] = [
        ("index at this cut-off", ORANGE, _BOLD, plot.at(cutoffs, percent)),
        ("reported index", BLUE, {"stroke_dasharray": "6 4"}, plot.at([0, end], index)),
        *([] if chosen is None else [("your cut-off", INK, {}, plot.at(chosen, [0, top]))]),
    ]
    for _, colour, style, points in lines:
        plot.drawing.line(points, colour, **style)
    plot.draw_axes("least DAB optical density of a positive nucleus", "index, %")
    plot.legend(line[:3] for line in lines)
    return plot.drawing.url()


def elbow_plot(curves: Mapping[str, Sequence[float]]) -> str:
    plot = _line_plot((max(map(len, curves.values())), 1.05))
    looks = {
        "rgb": ("RGB", BLUE, "none"),
        "hsv": ("HSV", ORANGE, "7 3"),
        "lab": ("Lab", GREEN, "2 3"),
    }
    keys = [(*looks[space][:2], _BOLD | {"stroke_dasharray": looks[space][2]}) for space in curves]
    for (_, colour, style), left in zip(keys, curves.values(), strict=True):
        plot.drawing.line(plot.at(np.arange(1, len(left) + 1), left), colour, **style)
    plot.draw_axes("clusters (k)", "inertia, as a share of that at k = 1", whole="x")
    plot.legend(keys)
    return plot.drawing.url()
