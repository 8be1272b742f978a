"""A field with the detector's mistakes drawn on it."""

import cv2
import numpy as np

from ki67dask.geometry import Box
from ki67dask.report.pictures import encode
from ki67dask.scoring.matching import Comparison
from ki67dask.slides.working import WorkingImage

_ZOOM = 2
_COLOURS = {True: (230, 90, 0), False: (0, 60, 200)}
_LEGEND = "dot: detected   ring: matches no mark   cross: missed mark   orange +, blue -"


def overlay_jpeg(image: WorkingImage, box: Box, comparison: Comparison) -> bytes:
    view = cv2.resize(image.read(box), None, None, _ZOOM, _ZOOM, cv2.INTER_CUBIC)
    extra, missed = comparison.mistakes()
    for points, kind in ((comparison.detected, "dot"), (extra, "ring"), (missed, "cross")):
        places = np.rint((points.xy / np.array(image.mpp) - (box.x0, box.y0)) * _ZOOM)
        for place, positive in zip(places.astype(int).tolist(), points.positive, strict=True):
            colour = _COLOURS[bool(positive)]
            if kind == "cross":
                cv2.drawMarker(view, place, colour, cv2.MARKER_TILTED_CROSS, 13, 2, cv2.LINE_AA)
            else:
                radius, thickness = (2, cv2.FILLED) if kind == "dot" else (12, 2)
                cv2.circle(view, place, radius, colour, thickness, cv2.LINE_AA)
    wider = max(0, 640 - view.shape[1])
    view = cv2.copyMakeBorder(view, 26, 0, 0, wider, cv2.BORDER_CONSTANT, value=(255,) * 3)
    cv2.putText(view, _LEGEND, (6, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0,) * 3, 1, cv2.LINE_AA)
    return encode(view, "jpeg")
