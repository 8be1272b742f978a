"""The picture of `he predict`. Matplotlib takes longer to draw it than a biopsy takes to call."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ki67dask.he.calls import Calls
from ki67dask.report.pictures import encode, write_text
from ki67dask.report.svg import BLUE, ORANGE, ticks
from ki67dask.slides.section import Section

_PANEL_PX = np.array([520, 760])  # the most, across and down
_MARGIN_PX, _KEY_PX = 36, 300
# Not white in the middle, which would look like a patch with no call.
_RAMP = np.array([list(bytes.fromhex(colour[1:])) for colour in (BLUE, "#f0e442", ORANGE)])


def heat_map(section: Section, calls: Calls) -> bytes:
    """A PNG of the slide, and beside it the patches' scores over its grey image."""
    slide_px = np.array(section.slide.bounds.shape[::-1])
    size_mm = slide_px * section.slide.require_mpp() / 1000
    px_per_mm = min(_PANEL_PX / size_mm)
    width, height = size = (size_mm * px_per_mm).round().clip(1).astype(int).tolist()
    # Glass that was left out gets its colour back.
    rgb = np.minimum(section.overview.rgb, np.uint8(max(section.glass)))
    plain = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    columns, rows = (
        ((np.arange(side) + 0.5) * whole / side // patch).astype(int).clip(0, count - 1)
        for side, whole, patch, count in zip(
            size, slide_px, calls.size_px, calls.logits.shape[::-1], strict=True
        )
    )
    scores = expit(calls.logits[rows][:, columns])
    grey = (0.74 * plain.mean(axis=2, keepdims=True) + 74).clip(0, 255)
    heat = np.where(np.isnan(scores[..., None]), grey, _colours(np.nan_to_num(scores)))

    step, top, bottom = max(width, _KEY_PX) + _MARGIN_PX, _MARGIN_PX, _MARGIN_PX + height
    sheet = np.full((bottom + 90, 2 * step + _MARGIN_PX, 3), 255, np.uint8)
    left, right = _MARGIN_PX, _MARGIN_PX + step
    for x, title, panel in ((left, "H&E", plain), (right, "Patch calls; grey has none", heat)):
        sheet[top:bottom, x : x + width] = panel
        cv2.rectangle(sheet, (x - 1, top - 1), (x + width, bottom), (0, 0, 0))
        write_text(sheet, title, x, top - 10)
    bar_mm = ticks(_KEY_PX / px_per_mm, _KEY_PX)[1]
    sheet[bottom + 22 : bottom + 26, left : left + round(bar_mm * px_per_mm)] = 0
    write_text(sheet, f"{bar_mm:g} mm", left, bottom + 48)
    sheet[bottom + 14 : bottom + 30, right : right + _KEY_PX] = _colours(np.linspace(0, 1, _KEY_PX))
    for word, share in (("low", 0), ("unsure", 0.5), ("high", 1)):
        write_text(sheet, word, right + round(share * _KEY_PX), bottom + 48, anchor=share)
    write_text(sheet, "The classifier's call, not a Ki67 index", right, bottom + 72)
    return encode(sheet, "png")


def _colours(scores: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.stack([np.interp(scores, (0, 0.5, 1), levels) for levels in _RAMP.T], axis=-1)
