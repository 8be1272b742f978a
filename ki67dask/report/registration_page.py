"""One pair's report: a self-contained HTML file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ki67dask.geometry import Box
from ki67dask.registration.transform import CONFIDENT, Transform
from ki67dask.report import registration_pictures as pictures
from ki67dask.report.html import render
from ki67dask.report.pictures import image_url
from ki67dask.report.registration_pictures import Picture
from ki67dask.storage.files import replace_text
from ki67dask.storage.locations import Location

_MAP_PX = 400  # The maps are smooth, and are enlarged to fit the picture.


@dataclass(frozen=True, eq=False)
class Views:
    """What the report shows. Boxes are in the fixed slide's full-resolution pixels."""

    fixed: Picture  # the whole slide
    moving: Picture
    fixed_scale: tuple[float, float]  # the (x, y) size of those pixels, in the source's
    moving_scale: tuple[float, float]
    fixed_section: Picture | None = None  # `section_box`; None if nothing could be aligned
    moving_warped: Picture | None = None  # the moving slide on the same pixels
    section_box: Box | None = None
    details: Sequence[tuple[Box, Picture, Picture]] = ()  # close-ups: fixed, then warped
    transform: Transform | None = None  # the best attempt, if the registration failed


def write_registration_report(path: Location, record: dict[str, Any], views: Views) -> None:
    """`record` is what goes in registration.json."""
    slides = [
        _slide(views.fixed, views.fixed_scale, record, ""),
        _slide(views.moving, views.moving_scale, record, "moving_"),
    ]
    page = render(
        "registration.html",
        record=record,
        slides=slides,
        figures=_figures(views),
        confident=CONFIDENT,
    )
    replace_text(path, page)


def _slide(
    rgb: Picture, scale: tuple[float, float], record: dict[str, Any], prefix: str
) -> dict[str, Any]:
    """Its sections, each with its number, and the part of them that each fit is of."""
    height, width = rgb.shape[:2]
    sections = record[f"{prefix}sections"]
    radius = max(width, height) / max(45, 9 * math.sqrt(len(sections)))

    def placed(ring: list[list[int]]) -> dict[str, Any]:
        outline = np.array(ring, float).reshape(-1, 2) / scale
        # On the outline, since the middle of one piece may lie in another.
        corner = outline[outline.sum(axis=1).argmin()]
        x, y = corner.clip(radius, (width - radius, height - radius)).round(1).tolist()
        return {"points": _svg_points(outline), "x": x, "y": y}

    return {
        "width": width,
        "height": height,
        "radius": round(radius, 1),
        "image": image_url(rgb),
        "sections": [section | placed(section["outline"]) for section in sections],
        "fragments": [
            {"points": _svg_points(np.reshape(fit[f"{prefix}outline"], (-1, 2)) / scale)} | fit
            for fit in record["fragments"]
        ],
    }


def _figures(views: Views) -> dict[str, Any]:
    fixed, warped, box = views.fixed_section, views.moving_warped, views.section_box
    if fixed is None or warped is None or box is None:
        return {}
    figures = {
        "box": box,
        "overlay": image_url(pictures.overlay(fixed, warped)),
        "checkerboard": image_url(pictures.checkerboard(fixed, warped)),
        "details": [
            {"box": place, "images": [*map(image_url, (*pair, pictures.overlay(*pair)))]}
            for place, *pair in views.details
        ],
    }
    return figures | (_maps(views.transform, fixed, box) if views.transform else {})


def _maps(transform: Transform, fixed: Picture, box: Box) -> dict[str, Any]:
    shape = tuple(max(1, round(side * _MAP_PX / max(box.shape))) for side in box.shape)
    points = pictures.centres(box, shape)
    inside, mpp = transform.covers(points), transform.fixed.mpp
    if not inside.any():
        return {}
    bend = np.linalg.norm(transform.shifts_at(points), axis=-1) * (mpp or 1)
    most, confidence = bend[inside].max(), transform.confidence_at(points)
    top = max(1.0, float(np.ceil(most)))
    return {
        "deformation": {
            "image": image_url(pictures.tinted(fixed, bend / top, inside, cv2.COLORMAP_SUMMER)),
            "legend": pictures.legend(cv2.COLORMAP_SUMMER),
            "lines": [_svg_points(line) for line in pictures.bent_grid(transform, box)],
            "median": np.median(bend[inside]),
            "most": most,
            "top": top,
            "unit": "µm" if mpp else "px",
        },
        "confidence": {
            "image": image_url(pictures.tinted(fixed, confidence, inside, cv2.COLORMAP_CIVIDIS)),
            "legend": pictures.legend(cv2.COLORMAP_CIVIDIS),
        },
    }


def _svg_points(points: ArrayLike) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in np.asarray(points).tolist())
