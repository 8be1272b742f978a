"""Slides with marked nuclei, checked and cut into fields: the input of `evaluate` and `train`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely

from ki67dask.analysis.detect import plain_input
from ki67dask.analysis.prepare import LARGEST_BLOCK_PX, find_stains, read_slide
from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.nuclei.lazy import COARSEST_MPP
from ki67dask.nuclei.levels import Input, Restaining
from ki67dask.nuclei.marked_examples import MarkedField
from ki67dask.nuclei.targets import new_labels
from ki67dask.scoring.marks import Marks
from ki67dask.slides.opener import Slide
from ki67dask.slides.raster import Raster
from ki67dask.slides.region import Region
from ki67dask.slides.resampling import ANALYSIS_MPP
from ki67dask.slides.tissue import find_tissue
from ki67dask.stains.lazy import colour_histogram
from ki67dask.storage.locations import Location

# Some 30,000 nuclei. In a larger field, most have surely no mark, and would count as none.
MAX_FIELD_MM2 = 6.0
_CONTEXT_PX = 32


@dataclass(frozen=True)
class MarkedSlide:
    name: str
    patient: str
    slide: Slide
    region: Region | None
    marks: Marks  # those inside the region

    def boxes(self, image: Raster) -> list[Box]:
        """The parts of the image that hold the region, with some context. No two overlap."""
        if not self.region:
            return [image.bounds]
        area = self.region.in_pixels_of(image.scale).area
        boxes = shapely.get_parts(area)
        while True:
            envelopes = shapely.envelope(boxes)
            boxes = shapely.get_parts(
                shapely.union_all(shapely.buffer(envelopes, 1, join_style="mitre"))
            )
            if len(boxes) == len(envelopes):
                break
        corners = np.rint(shapely.bounds(boxes)).astype(int).tolist()
        clipped = [Box(*corner).clipped(image.bounds) for corner in sorted(corners)]
        return [box for box in clipped if not box.empty]


def marked_slide(
    name: str, patient: str, slide: Slide, region: Region | None, marks: Marks, points: Location
) -> MarkedSlide:
    """`points` is the file that the `marks` are from."""
    (width_um, height_um), bounds = slide.require_mpp(), slide.bounds
    if slide.header.colour != "rgb" or max(width_um, height_um) > COARSEST_MPP:
        raise UsageError(
            f"{slide.path} is not a colour image at {COARSEST_MPP} µm/px or finer; leave it out."
        )
    region = _marked_area(region, marks.region and marks.region.on(slide))
    whole = shapely.box(0, 0, bounds.width, bounds.height)
    if not shapely.intersects_xy(whole.buffer(2), *marks.points.xy.T).all():
        raise UsageError(
            f"{points} has marks outside {name}, which is {bounds.width} × {bounds.height} "
            "px; give x and y in its full-resolution pixels."
        )
    area_mm2 = (region.area & whole if region else whole).area * width_um * height_um / 1e6
    if not 0 < area_mm2 <= MAX_FIELD_MM2 * (10 if region else 1):
        raise UsageError(
            f"{name} has {area_mm2:.3g} mm² to be taken as fully marked; outline just the "
            "marked fields, and give that file in the manifest's roi column."
        )
    return MarkedSlide(
        name,
        patient,
        slide,
        region,
        marks.where(region.holds(*marks.points.xy.T)) if region else marks,
    )


def _marked_area(given: Region | None, own: Region | None) -> Region | None:
    """Where the manifest's region, of any class, overlaps the outlines in the marks' file."""
    given = given and given.with_apart()
    if not (given and own):
        return given or own
    return replace(given, area=given.area & own.area, classes=given.classes or own.classes)


def read_fields(marked: MarkedSlide, *, mpp: float, typed: bool = False) -> Iterator[MarkedField]:
    """A slide's marked fields, resampled as `score` would for a model of pixel size `mpp`."""
    read = read_slide(marked.slide, "ki67", None, mpp=ANALYSIS_MPP)
    image, tissue = read.pixels, find_tissue(read.survey)
    _, _, stains = find_stains(read.survey, tissue, mpp=image.mean_mpp)
    how: Input = Restaining(stains)
    if not typed:
        parts = list(map(tissue.part, tissue.blocks(LARGEST_BLOCK_PX)))
        how = plain_input(colour_histogram(image, parts), tissue.white)
    region = marked.region and marked.region.in_pixels_of(image.scale)
    centres, zoom = marked.marks.points.xy / image.scale, image.mean_mpp / mpp
    for box in marked.boxes(image):
        wide = box.grown(_CONTEXT_PX).clipped(image.bounds)
        known = np.zeros(wide.shape, np.uint8)
        known[box.within(wide)] = region.pixels(box) if region else 1
        own = ((centres >= (box.x0 - 1, box.y0 - 1)) & (centres <= (box.x1 + 1, box.y1 + 1))).all(1)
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
            marked.name,
            marked.patient,
            np.asarray(cv2.resize(image.read(wide), size, interpolation=cv2.INTER_CUBIC), np.uint8),
            stains,
            how,
            cv2.resize(known, size, interpolation=cv2.INTER_NEAREST) > 0,
            marks,
        )
