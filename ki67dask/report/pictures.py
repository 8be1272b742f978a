"""The report's pictures of the slide: thumbnail, recoloured image and full-resolution crops."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.scoring.assessment import Assessment
from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.slides.ome_zarr import open_level
from ki67dask.slides.opener import Slide
from ki67dask.slides.pieces import TissuePiece
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.region import Region
from ki67dask.slides.tissue import Tissue
from ki67dask.slides.working import full_scale, to_eight_bits
from ki67dask.stains.graph import CLASS_RGB, class_map_path
from ki67dask.storage.locations import Location

OVERVIEW_PX = 900
THUMBNAIL_PX = 192
CROP_UM = 110
CROPS = 6
TISSUE_RGB = (0, 158, 115)
TUMOUR_RGB = (200, 0, 0)
MOST_LABELS = 24  # of pieces; the largest have them
HOT_SPOT_RGB = (230, 159, 0)
REGION_RGB = (204, 0, 160)
FLAG_RGB = (213, 94, 0)
FLAG_PX, FLAG_UM = 560, 200


@dataclass(frozen=True)
class Crop:
    box: Box  # in the source's pixels
    image: str
    nuclei: list[dict[str, Any]]  # x and y in the crop, label and cell_type
    left_out: list[dict[str, Any]]


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def encoded(rgb: NDArray[Any], kind: str = "jpeg") -> str:
    options = [cv2.IMWRITE_JPEG_QUALITY, 88] if kind == "jpeg" else [cv2.IMWRITE_PNG_COMPRESSION, 6]
    return data_url(cv2.imencode(f".{kind}", rgb[..., ::-1], options)[1].tobytes(), kind)


def _overview_level(pyramid: Pyramid) -> tuple[int, Box]:
    return pyramid.level_within(1.5 * OVERVIEW_PX)


def _overview(pyramid: Pyramid, tissue: Tissue, side_px: int) -> tuple[NDArray[Any], float]:
    """The slide with its longer side at `side_px`, and its zoom from the pyramid's pixels."""
    level, box = _overview_level(pyramid)
    # Glass that was left out of the pyramid gets its colour back.
    rgb = np.minimum(pyramid.read(box, level), np.array(tissue.white, np.uint8))
    zoom = side_px / max(box.shape)
    size = (max(1, round(box.width * zoom)), max(1, round(box.height * zoom)))
    view = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)
    return view, zoom / 2**level


def thumbnail_jpeg(pyramid: Pyramid, tissue: Tissue) -> bytes:
    return cv2.imencode(".jpg", _overview(pyramid, tissue, THUMBNAIL_PX)[0][..., ::-1])[1].tobytes()


def _rings(area: shapely.Geometry) -> list[NDArray[np.float64]]:
    return list(map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(area))))


def _label(view: NDArray[Any], text: str, at: NDArray[Any], colour: tuple[int, int, int]) -> None:
    (width, height), _ = cv2.getTextSize(text, 0, 0.75, 2)
    size = np.array([width + 6, height + 10])
    x, y = np.clip(at - size / 2, 0, view.shape[1::-1] - size).astype(int).tolist()
    cv2.rectangle(view, (x, y), (x + width + 6, y + height + 10), colour, cv2.FILLED)
    cv2.putText(view, text, (x + 3, y + height + 4), 0, 0.75, (0, 0, 0), 2, cv2.LINE_AA)


def outlined(
    pyramid: Pyramid,
    tissue: Tissue,
    region: Region | None,
    crops: list[Crop],
    pieces: Sequence[TissuePiece],
    assessment: Assessment | None,
    tumour: shapely.Geometry | None,
) -> str:
    """The slide with its pieces, `region`, tumour and hot spots outlined, and crops numbered."""
    view, zoom = _overview(pyramid, tissue, OVERVIEW_PX)
    size = view.shape[1::-1]
    from_source = zoom / np.array(pyramid.scale)

    def draw(outlines: list[NDArray[Any]], colour: tuple[int, int, int], width: int = 2) -> None:
        points = [np.rint(outline.clip(-1e6, 1e6)).astype(np.int32) for outline in outlines]
        cv2.polylines(view, points, True, colour, width, cv2.LINE_AA)

    def readable(area: shapely.Geometry) -> list[NDArray[Any]]:
        """Its rings on the view, without those that would be only a blot."""
        rings = (ring * from_source for ring in _rings(area))
        return [ring for ring in rings if np.ptp(ring, axis=0).max() > 10]

    draw([ring for piece in pieces for ring in readable(piece.outline)], TISSUE_RGB, 1)
    if tumour:
        draw(readable(tumour), TUMOUR_RGB)
    if region:
        draw([ring * from_source for ring in _rings(region.area)], REGION_RGB)
    for number, crop in enumerate(crops, 1):
        x0, y0, x1, y1 = crop.box.x0, crop.box.y0, crop.box.x1, crop.box.y1
        corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]) * from_source
        draw([corners], (0, 0, 0))
        x, y = np.minimum(corners[0], np.subtract(size, 26)).astype(int).tolist()
        cv2.rectangle(view, (x, y), (x + 22, y + 26), (0, 0, 0), cv2.FILLED)
        cv2.putText(view, str(number), (x + 4, y + 21), 0, 0.75, (255,) * 3, 2, cv2.LINE_AA)
    if assessment:
        parts = [part for part in assessment.parts if part.kind == "piece"]
        least = max(FEWEST_NUCLEI, *sorted(p.figures.count.total for p in parts)[-MOST_LABELS:][:1])
        for number, piece in enumerate(parts if len(parts) > 1 else [], 1):
            if piece.figures.count.total >= least:
                corners = shapely.get_coordinates(piece.outline)
                at = corners[corners.sum(axis=1).argmin()] * from_source
                _label(view, f"P{number}", at, (170, 230, 210))
        for rank, spot in enumerate(assessment.whole.hot_spots, 1):
            draw([ring * from_source for ring in _rings(spot.outline)], HOT_SPOT_RGB)
            at = shapely.get_coordinates(spot.outline.centroid)[0] * from_source
            _label(view, f"H{rank}", at, HOT_SPOT_RGB)
    return encoded(view)


def hot_spot(pyramid: Pyramid, tissue: Tissue, outline: shapely.Geometry, counted: Location) -> str:
    """A hot spot with its outline, and a ring on each of its positive nuclei."""
    x0, y0, x1, y1 = (np.array(outline.bounds) / np.tile(pyramid.scale, 2)).astype(int).tolist()
    box = Box(x0, y0, x1, y1).grown(40).clipped(pyramid.bounds)
    level = min(max(0, int(np.log2(max(box.shape) / OVERVIEW_PX))), pyramid.level_count - 1)
    box = box.coarser(2**level)
    corner = box.x0, box.y0
    rgb = np.minimum(pyramid.read(box, level), np.array(tissue.white, np.uint8))
    zoom = OVERVIEW_PX / max(box.shape)
    size = (max(1, round(box.width * zoom)), max(1, round(box.height * zoom)))
    view = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)

    def placed(xy: NDArray[np.float64]) -> NDArray[np.int32]:
        return np.array(((xy / pyramid.scale / 2**level - corner) * zoom).round(), np.int32)

    with counted.open("rb") as file:
        table = pq.read_table(file, columns=["x", "y"], filters=pc.field("label") == "positive")
    xy = np.column_stack([table["x"], table["y"]])
    shapely.prepare(outline)
    radius = max(2, round(6 / pyramid.mean_mpp / 2**level * zoom))
    for centre in placed(xy[shapely.intersects_xy(outline, xy)]).tolist():
        cv2.circle(view, centre, radius, (255, 225, 0), 2 if radius > 5 else 1, cv2.LINE_AA)
    cv2.polylines(view, list(map(placed, _rings(outline))), True, HOT_SPOT_RGB, 4, cv2.LINE_AA)
    return encoded(view)


def flagged(
    slide: Slide, pyramid: Pyramid, tissue: Tissue, place: shapely.Geometry
) -> tuple[str, str, tuple[int, int]]:
    """A flag's place on the slide; a field of the source in its largest part; and where that is."""
    view, zoom = _overview(pyramid, tissue, FLAG_PX)
    from_source, bounds = zoom / np.array(pyramid.scale), slide.bounds
    parts = [part for part in shapely.get_parts(place) if part.area]
    rings = [ring for part in parts for ring in _rings(part)]
    x, y = map(round, max(parts, key=lambda part: part.area).point_on_surface().coords[0])
    width, height = (min(round(FLAG_UM / mpp), 1024) for mpp in slide.require_mpp())
    x0 = max(0, min(x - width // 2, bounds.width - width))
    y0 = max(0, min(y - height // 2, bounds.height - height))
    box = Box(x0, y0, x0 + width, y0 + height).clipped(bounds)
    with slide.reading() as reader:
        pixels = reader.read(box)
    near = to_eight_bits(pixels, full_scale(slide))
    closer = FLAG_PX / max(box.shape)
    near = np.asarray(cv2.resize(near, None, None, closer, closer, cv2.INTER_AREA), np.uint8)
    for picture, corner, factor in ((view, (0, 0), from_source), (near, (x0, y0), closer)):
        lines = [np.rint((ring - corner) * factor).astype(np.int32) for ring in rings]
        cv2.polylines(picture, lines, True, (255, 255, 255), 4, cv2.LINE_AA)
        cv2.polylines(picture, lines, True, FLAG_RGB, 2, cv2.LINE_AA)
    corners = np.array([(box.x0, box.y0), (box.x1, box.y1)]) * from_source
    first, last = corners.round().astype(int).tolist()
    cv2.rectangle(view, first, last, (0, 0, 0), 2)
    return encoded(view), encoded(near), (x, y)


def recoloured(pyramid: Pyramid) -> str:
    classes = open_level(class_map_path(pyramid), _overview_level(pyramid)[0], "r")[0]
    return encoded(np.array(CLASS_RGB, np.uint8)[classes], "png")


def crops(
    slide: Slide, centres: NDArray[np.floating], counted: Location, left_out: Location
) -> list[Crop]:
    """Up to `CROPS` fields round the first of `centres` that do not overlap, from the source."""
    bounds = slide.bounds
    width, height = (min(round(CROP_UM / mpp), 1024) for mpp in slide.require_mpp())
    boxes: list[Box] = []
    for x, y in centres:
        x0 = max(0, min(round(x - width / 2), bounds.width - width))
        y0 = max(0, min(round(y - height / 2), bounds.height - height))
        box = Box(x0, y0, x0 + width, y0 + height).clipped(bounds)
        if len(boxes) < CROPS and all(box.clipped(other).empty for other in boxes):
            boxes.append(box)

    def nuclei(path: Location, box: Box) -> list[dict[str, Any]]:
        x, y = pc.field("x"), pc.field("y")
        inside = (x >= box.x0) & (x < box.x1) & (y >= box.y0) & (y < box.y1)
        with path.open("rb") as file:
            columns = ["x", "y", "label", "cell_type", *(["reason"] if path == left_out else [])]
            rows = pq.read_table(file, columns=columns, filters=inside).to_pylist()
        return [row | {"x": row["x"] - box.x0, "y": row["y"] - box.y0} for row in rows]

    full = full_scale(slide)
    with slide.reading() as reader:
        return [
            Crop(
                box,
                encoded(to_eight_bits(reader.read(box), full)),
                nuclei(counted, box),
                nuclei(left_out, box),
            )
            for box in sorted(boxes, key=lambda box: (box.y0, box.x0))
        ]
