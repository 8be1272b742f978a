"""The report's pictures of the slide: thumbnail, recoloured image and full-resolution crops."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from ki67dask.analysis.measurements import Measurements
from ki67dask.analysis.summary import Summary
from ki67dask.geometry import Box, scattered_rank
from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.scoring.nuclei_table import to_table
from ki67dask.slides.ome_zarr import open_level
from ki67dask.slides.opener import Slide
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.region import Region
from ki67dask.slides.resampling import to_eight_bits
from ki67dask.slides.working import full_scale
from ki67dask.stains.class_map import CLASS_RGB

OVERVIEW_PX = 900
ARRAY_PX = 1600
THUMBNAIL_PX = 192
CROP_UM = 110
CROPS = 6
TISSUE_RGB = (0, 158, 115)
TUMOUR_RGB = (200, 0, 0)
MOST_LABELS = 24  # only the pieces with the most nuclei are labelled
HOT_SPOT_RGB = (230, 159, 0)
REGION_RGB = (204, 0, 160)
FLAG_RGB = (213, 94, 0)
FLAG_PX, FLAG_UM = 560, 200
VIRIDIS = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], cv2.COLORMAP_VIRIDIS)[0, :, ::-1]
_BAND_PX = 2048
_CENTRES_TRIED = 64


@dataclass(frozen=True)
class Crop:
    box: Box  # in the source's pixels
    image: str
    nuclei: list[dict[str, Any]]  # x and y in the crop, label and cell_type
    left_out: list[dict[str, Any]]


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def encode(rgb: NDArray[Any], kind: str, *options: int) -> bytes:
    return cv2.imencode(f".{kind}", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def write_text(rgb: NDArray[np.uint8], text: str, x: int, y: int, *, anchor: float = 0) -> None:
    """In black. `anchor` is the share of the text's width that lies to the left of `x`."""
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.48
    x -= round(anchor * cv2.getTextSize(text, *font, 1)[0][0])
    cv2.putText(rgb, text, (x, y), *font, (0, 0, 0), 1, cv2.LINE_AA)


def image_url(rgb: NDArray[Any], *, quality: int = 88) -> str:
    return data_url(encode(rgb, "jpeg", cv2.IMWRITE_JPEG_QUALITY, quality), "jpeg")


@dataclass(frozen=True)
class Source:
    """The slide's file, open once for all of a report's crops."""

    slide: Slide
    reader: Any
    white: int

    def read(self, box: Box, zoom: float = 1) -> NDArray[np.uint8]:
        """A large box is read a band at a time."""
        bands = []
        for y in range(box.y0, box.y1, _BAND_PX):
            band = Box(box.x0, y, box.x1, y + _BAND_PX).clipped(box)
            top, bottom = (round((edge - box.y0) * zoom) for edge in (band.y0, band.y1))
            size = max(1, round(box.width * zoom)), max(1, bottom - top)
            rgb = to_eight_bits(self.reader.read(band), self.white)
            bands.append(_resized(rgb, size))
        return np.concatenate(bands)

    def field(self, x: float, y: float, side_um: float) -> Box:
        """The square centred on a point, shifted if need be to lie inside the slide."""
        bounds = self.slide.bounds
        width, height = (min(round(side_um / mpp), 1024) for mpp in self.slide.require_mpp())
        x0 = max(0, min(round(x - width / 2), bounds.width - width))
        y0 = max(0, min(round(y - height / 2), bounds.height - height))
        return Box(x0, y0, x0 + width, y0 + height).clipped(bounds)


@contextmanager
def open_source(slide: Slide) -> Iterator[Source]:
    white = full_scale(slide)
    with slide.reading() as reader:
        yield Source(slide, reader, white)


def _resized(rgb: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Averaging by a fraction is slow, so it halves while it can, and interpolates the rest."""
    while rgb.shape[1] >= 2 * size[0] and rgb.shape[0] >= 2 * size[1]:
        rgb = cv2.resize(rgb, None, None, 0.5, 0.5, cv2.INTER_AREA)
    return cv2.resize(rgb, size)


def _overview(measured: Measurements, side_px: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The slide with its longer side at `side_px`, and its zoom from the source's pixels."""
    # Glass that was left out gets its colour back.
    glass = np.full(measured.overview.rgb.shape[1:], measured.facts.glass, np.uint8)
    rgb = np.minimum(measured.overview.rgb, glass)
    zoom = side_px / max(rgb.shape[:2])
    view = _resized(rgb, (max(1, round(rgb.shape[1] * zoom)), max(1, round(len(rgb) * zoom))))
    return view, zoom / 2**measured.overview.level / np.array(measured.raster.scale)


def thumbnail_jpeg(measured: Measurements) -> bytes:
    return encode(_overview(measured, THUMBNAIL_PX)[0], "jpeg")


def array_view(measured: Measurements, array: dict[str, Any]) -> tuple[str, list[int]]:
    """The whole slide, and the x, y, width and height round an array's record in its pixels."""
    view, from_source = _overview(measured, ARRAY_PX)
    places = [xy for one in array["placings"] for xy in one["places"].values()] + array["found"]
    places = places or [[0, 0], view.shape[1::-1] / from_source]
    first, margin = np.min(places, axis=0), 1.5 * (array["radius"] or 0)
    box = np.append(first - margin, np.ptp(places, axis=0) + 2 * margin)
    return image_url(view, quality=80), box.astype(int).tolist()


def _rings(area: shapely.Geometry) -> list[NDArray[np.float64]]:
    return list(map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(area))))


def _draw(
    view: NDArray[Any], rings: list[NDArray[Any]], colour: tuple[int, int, int], width: int = 2
) -> None:
    points = [np.rint(ring.clip(-1e6, 1e6)).astype(np.int32) for ring in rings]
    cv2.polylines(view, points, True, colour, width, cv2.LINE_AA)


def _label(view: NDArray[Any], text: str, at: NDArray[Any], colour: tuple[int, int, int]) -> None:
    (width, height), _ = cv2.getTextSize(text, 0, 0.75, 2)
    size = np.array([width + 6, height + 10])
    x, y = np.clip(at - size / 2, 0, view.shape[1::-1] - size).astype(int).tolist()
    cv2.rectangle(view, (x, y), (x + width + 6, y + height + 10), colour, cv2.FILLED)
    cv2.putText(view, text, (x + 3, y + height + 4), 0, 0.75, (0, 0, 0), 2, cv2.LINE_AA)


def outlined(measured: Measurements, summary: Summary, crops: list[Crop]) -> str:
    """The slide with its pieces, region, tumour and hot spots outlined, and crops numbered."""
    view, from_source = _overview(measured, OVERVIEW_PX)
    size, region, assessment = view.shape[1::-1], summary.scope.region, summary.assessment

    def readable(area: shapely.Geometry) -> list[NDArray[Any]]:
        """Its rings in the view's pixels, without those too small to see."""
        rings = (ring * from_source for ring in _rings(area))
        return [ring for ring in rings if np.ptp(ring, axis=0).max() > 10]

    tissue = [ring for piece in measured.pieces for ring in readable(piece.outline)]
    _draw(view, tissue, TISSUE_RGB, 1)
    if assessment and summary.tumour_area:
        _draw(view, readable(summary.tumour_area), TUMOUR_RGB)
    if region:
        _draw(view, [ring * from_source for ring in _rings(region.area)], REGION_RGB)
    for number, crop in enumerate(crops, 1):
        x0, y0, x1, y1 = crop.box.x0, crop.box.y0, crop.box.x1, crop.box.y1
        corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]) * from_source
        _draw(view, [corners], (0, 0, 0))
        x, y = np.minimum(corners[0], np.subtract(size, 26)).astype(int).tolist()
        cv2.rectangle(view, (x, y), (x + 22, y + 26), (0, 0, 0), cv2.FILLED)
        cv2.putText(view, str(number), (x + 4, y + 21), 0, 0.75, (255,) * 3, 2, cv2.LINE_AA)
    if assessment:
        parts = [part for part in assessment.parts if part.kind == "piece"]
        least = max(FEWEST_NUCLEI, *sorted(p.figures.count.total for p in parts)[-MOST_LABELS:][:1])
        for number, piece in enumerate(parts if len(parts) > 1 and not summary.array else [], 1):
            if piece.figures.count.total >= least:
                corners = shapely.get_coordinates(piece.outline)
                at = corners[corners.sum(axis=1).argmin()] * from_source
                _label(view, f"P{number}", at, (170, 230, 210))
        for rank, spot in enumerate(assessment.whole.hot_spots, 1):
            _draw(view, [ring * from_source for ring in _rings(spot.outline)], HOT_SPOT_RGB)
            at = shapely.get_coordinates(spot.outline.centroid)[0] * from_source
            _label(view, f"H{rank}", at, HOT_SPOT_RGB)
    return image_url(view)


def draw_region(picture: NDArray[np.uint8], region: Region, bounds: Box) -> None:
    """Outline it on a picture of the whole slide."""
    scale = np.divide(picture.shape[1::-1], (bounds.width, bounds.height))
    _draw(picture, [ring * scale for ring in _rings(region.area)], REGION_RGB)


def hot_spot(source: Source, outline: shapely.Geometry, counted: NDArray[np.void]) -> str:
    """A hot spot with its outline, and a ring on each of its positive nuclei."""
    mpp = source.slide.tabled_mpp or 1
    box = Box(*map(int, outline.bounds)).grown(round(20 / mpp)).clipped(source.slide.bounds)
    view = source.read(box, zoom := OVERVIEW_PX / max(box.shape))

    def placed(xy: NDArray[np.float64]) -> NDArray[np.int32]:
        return np.array(((xy - (box.x0, box.y0)) * zoom).round(), np.int32)

    xy = np.column_stack([counted["x"], counted["y"]])[counted["positive"]]
    shapely.prepare(outline)
    radius = max(2, round(6 / mpp * zoom))
    for centre in placed(xy[shapely.intersects_xy(outline, xy)]).tolist():
        cv2.circle(view, centre, radius, (255, 225, 0), 2 if radius > 5 else 1, cv2.LINE_AA)
    _draw(view, list(map(placed, _rings(outline))), HOT_SPOT_RGB, 4)
    return image_url(view)


def flagged(
    source: Source, measured: Measurements, place: shapely.Geometry
) -> tuple[str, str, tuple[int, int]]:
    """An overview with the flagged area, a close-up of its largest part, and that one's centre."""
    view, from_source = _overview(measured, FLAG_PX)
    parts = [part for part in shapely.get_parts(place) if part.area]
    rings = [ring for part in parts for ring in _rings(part)]
    x, y = map(round, max(parts, key=lambda part: part.area).point_on_surface().coords[0])
    box = source.field(x, y, FLAG_UM)
    near = source.read(box, closer := FLAG_PX / max(box.shape))
    for picture, corner, factor in ((view, (0, 0), from_source), (near, (box.x0, box.y0), closer)):
        lines = [(ring - corner) * factor for ring in rings]
        _draw(picture, lines, (255, 255, 255), 4)
        _draw(picture, lines, FLAG_RGB)
    corners = np.array([(box.x0, box.y0), (box.x1, box.y1)]) * from_source
    first, last = corners.round().astype(int).tolist()
    cv2.rectangle(view, first, last, (0, 0, 0), 2)
    return image_url(view), image_url(near), (x, y)


def recoloured(classes: Pyramid, level: int) -> str:
    image, png = Image.fromarray(open_level(classes.path, level, "r")[0]), BytesIO()
    image.putpalette(bytes(np.ravel(CLASS_RGB).tolist()))
    image.save(png, "png", compress_level=1)
    return data_url(png.getvalue(), "png")


def crops(source: Source, counted: NDArray[np.void], nuclei: NDArray[np.void]) -> list[Crop]:
    """Up to `CROPS` fields that do not overlap, round `counted` nuclei of any class."""
    boxes: list[Box] = []
    for centre in counted[np.argsort(scattered_rank(counted["x"], counted["y"]))[:_CENTRES_TRIED]]:
        box = source.field(centre["x"], centre["y"], CROP_UM)
        if len(boxes) < CROPS and all(box.clipped(other).empty for other in boxes):
            boxes.append(box)

    def crop(box: Box) -> Crop:
        x, y = nuclei["x"], nuclei["y"]
        inside = nuclei[(x >= box.x0) & (x < box.x1) & (y >= box.y0) & (y < box.y1)]
        inside["x"] -= box.x0
        inside["y"] -= box.y0
        own = to_table(inside[inside["reason"] == 0]).to_pylist()
        others = to_table(inside[inside["reason"] > 0], with_reason=True).to_pylist()
        return Crop(box, image_url(source.read(box)), own, others)

    if boxes:
        source.reader.prefetch(boxes)
    return [crop(box) for box in sorted(boxes, key=lambda box: (box.y0, box.x0))]
