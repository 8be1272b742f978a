"""Slides with marked nuclei, checked and cut into fields: the input of `evaluate` and `train`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import shapely

from ki67dask.cluster.pool import Pool
from ki67dask.errors import SlideError, UsageError
from ki67dask.geometry import Box
from ki67dask.nuclei.graph import COARSEST_MPP
from ki67dask.nuclei.levels import Restaining
from ki67dask.nuclei.marked_examples import MarkedField
from ki67dask.nuclei.targets import new_labels
from ki67dask.scoring.marks import Marks, read_marks
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.region import Region, read_region
from ki67dask.slides.tissue import find_tissue
from ki67dask.stains.graph import colour_histogram
from ki67dask.workflows.inputs import Entry, gather
from ki67dask.workflows.preparing import find_staining, plain_input, write_even_pyramid

# Some 30,000 nuclei. In a larger field, most have surely no mark, and would count as none.
MAX_FIELD_MM2 = 6.0
_CONTEXT_PX = 32


@dataclass(frozen=True)
class MarkedSlide:
    entry: Entry
    slide: Slide
    region: Region | None
    marks: Marks  # those inside the region

    def boxes(self, pyramid: Pyramid) -> list[Box]:
        """The parts of the pyramid that hold the region, with some context. No two overlap."""
        if not self.region:
            return [pyramid.bounds]
        area = self.region.in_pixels_of(pyramid.scale).area
        boxes = shapely.get_parts(area)
        while True:
            envelopes = shapely.envelope(boxes)
            boxes = shapely.get_parts(
                shapely.union_all(shapely.buffer(envelopes, 1, join_style="mitre"))
            )
            if len(boxes) == len(envelopes):
                break
        corners = np.rint(shapely.bounds(boxes)).astype(int).tolist()
        clipped = [Box(*corner).clipped(pyramid.bounds) for corner in sorted(corners)]
        return [box for box in clipped if not box.empty]


def open_marked(manifest: Path, points: Path, *, mpp: float | None) -> list[MarkedSlide]:
    entries = gather([manifest], mpp=mpp)
    marks = read_marks(points, [entry.name for entry in entries])
    try:
        return [_checked(entry, marks[entry.name], points) for entry in entries]
    except SlideError as error:
        raise UsageError(str(error)) from error


def _checked(entry: Entry, marks: Marks, points: Path) -> MarkedSlide:
    slide = open_slide(entry.path, mpp=entry.mpp)
    (width_um, height_um), bounds = slide.require_mpp(), slide.bounds
    if slide.header.colour != "rgb" or max(width_um, height_um) > COARSEST_MPP:
        raise UsageError(
            f"{entry.path} is not a colour image at {COARSEST_MPP} µm/px or finer; leave it out."
        )
    region = read_region(entry.roi) if entry.roi else None
    whole = shapely.box(0, 0, bounds.width, bounds.height)
    if not shapely.intersects_xy(whole.buffer(2), *marks.points.xy.T).all():
        raise UsageError(
            f"{points} has marks outside {entry.name}, which is {bounds.width} × {bounds.height} "
            "px; give x and y in its full-resolution pixels."
        )
    area_mm2 = (region.area & whole if region else whole).area * width_um * height_um / 1e6
    if not 0 < area_mm2 <= MAX_FIELD_MM2 * (10 if region else 1):
        raise UsageError(
            f"{entry.name} has {area_mm2:.3g} mm² to be taken as fully marked; outline just the "
            "marked fields, and give that file in the manifest's roi column."
        )
    return MarkedSlide(
        entry, slide, region, marks.where(region.holds(*marks.points.xy.T)) if region else marks
    )


def read_fields(
    marked: MarkedSlide, pool: Pool, *, mpp: float, typed: bool = False
) -> Iterator[MarkedField]:
    """A slide's marked fields, resampled as `score` would for a model of pixel size `mpp`."""
    with TemporaryDirectory(prefix="ki67dask-") as scratch:
        pyramid, survey = write_even_pyramid(marked.slide, Path(scratch) / "pyramid", pool)
        tissue = find_tissue(survey)
        stains = find_staining(survey, tissue, mpp=pyramid.mean_mpp).stains
        how = (
            Restaining(stains)
            if typed
            else plain_input(colour_histogram(pyramid, tissue, pool, block_px=4096), tissue)
        )
        region = marked.region and marked.region.in_pixels_of(pyramid.scale)
        centres, zoom = marked.marks.points.xy / pyramid.scale, pyramid.mean_mpp / mpp
        for box in marked.boxes(pyramid):
            wide = box.grown(_CONTEXT_PX).clipped(pyramid.bounds)
            known = np.zeros(wide.shape, np.uint8)
            known[box.within(wide)] = region.pixels(box) if region else 1
            own = (
                (centres >= (box.x0 - 1, box.y0 - 1)) & (centres <= (box.x1 + 1, box.y1 + 1))
            ).all(1)
            size = (round(wide.width * zoom), round(wide.height * zoom))
            marks = new_labels(int(own.sum()))
            marks["x"], marks["y"] = (
                (centres[own] - (wide.x0, wide.y0)) * size / (wide.width, wide.height)
            ).T
            marks["positive"], marks["types"] = (
                marked.marks.points.positive[own],
                marked.marks.types[own],
            )
            yield MarkedField(
                marked.entry.name,
                marked.entry.patient,
                np.asarray(
                    cv2.resize(pyramid.read(wide), size, interpolation=cv2.INTER_CUBIC), np.uint8
                ),
                stains,
                how,
                cv2.resize(known, size, interpolation=cv2.INTER_NEAREST) > 0,
                marks,
            )
