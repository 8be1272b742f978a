"""The pages of `regions`: one to review and mark each slide, and the cohort's list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.optics import Rgb
from ki67dask.regions.finding import Regions
from ki67dask.regions.segmentation import Mask
from ki67dask.report.html import render
from ki67dask.report.pictures import draw_region, image_url
from ki67dask.report.qupath import TUMOUR_PROPERTIES
from ki67dask.slides.region import Region

DENSE_IS_NOT_TUMOUR = (
    "Dense is not always tumour: folds are dense too, and so is lymphoid tissue, which is known "
    "only at 1.1 µm a pixel or finer. Review the outline before any use."
)
VERDICTS = {
    "over": "Over-expressed in the tumour",
    "under": "Under-expressed in the tumour",
    "no_difference": "No difference",
}


@dataclass(frozen=True)
class Review:
    found: Regions
    marked: Mask | None
    overview: NDArray[np.uint8]
    segmented: NDArray[np.uint8]  # a picture, of the same size
    white: Rgb
    region: Region | None
    tag: dict[str, str]  # names the slide, in the marks that the page saves


def review_page(row: dict[str, Any], review: Review | None, *, has_roi: bool) -> str:
    """A self-contained HTML file. `row` is the slide's row of regions.csv."""
    return render(
        "regions.html",
        row=row,
        has_roi=has_roi,
        caution=DENSE_IS_NOT_TUMOUR,
        data=review and _data(row, review),
        pictures=review and _pictures(review),
        scripts=["regions_outline.js", "regions.js"],
    )


def regions_index(rows: Sequence[dict[str, Any]]) -> str:
    return render("regions_cohort.html", rows=rows, verdicts=VERDICTS, caution=DENSE_IS_NOT_TUMOUR)


def _data(row: dict[str, Any], review: Review) -> dict[str, Any]:
    found, grid = review.found, review.found.grid
    marked = np.zeros(grid.shape, bool) if review.marked is None else review.marked
    # A digit a window: the sum of 1 for tissue, 2 for tumour and 4 for marked.
    states = np.isfinite(found.density) + 2 * found.tumour + 4 * marked + ord("0")
    return {
        "width": grid.bounds.width,
        "height": grid.bounds.height,
        "windowPx": grid.window_px,
        "states": states.astype(np.uint8).tobytes().decode(),
        "split": bool(found.tumour.any()),
        "marker": found.comparison and vars(found.comparison),
        "verdicts": VERDICTS,
        "properties": TUMOUR_PROPERTIES | {"metadata": review.tag},
        "slide": row["slide"],
    }


def _pictures(review: Review) -> list[str]:
    original = review.overview.copy()
    # Glass that was left out gets its colour back.
    original[cv2.inRange(original, np.full(3, 255), np.full(3, 255)) > 0] = np.minimum(
        review.white, 255
    )
    pictures = original, review.segmented.copy()
    if review.region:
        for picture in pictures:
            draw_region(picture, review.region, review.found.grid.bounds)
    return [image_url(rgb, quality=85) for rgb in pictures]
