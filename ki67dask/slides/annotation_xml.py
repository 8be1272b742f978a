"""The XML of ASAP, ImageScope, NDP.view and ImageJ's Cell Counter, as GeoJSON features."""

import re
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from shapely.affinity import scale

from ki67dask.slides.features import Feature, new_feature, valid_shape

ASAP, IMAGESCOPE, NDP_VIEW, CELL_COUNTER = "ASAP", "ImageScope", "NDP.view", "Cell Counter"
_DEFAULT_NAME = re.compile(r"None|(Layer|Annotation( Group)?) \d+")


def _asap(root: Element) -> Iterator[Feature]:
    for one in root.iterfind("Annotations/Annotation"):
        corners = sorted(one.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
        if (kind := one.attrib["Type"]) in ("Polygon", "Rectangle", "Spline"):
            name = _chosen(one.get("Name"))
            group = _chosen(one.get("PartOfGroup"))
            yield new_feature(_polygon(list(map(_xy, corners))), group or name, name)
        elif kind not in ("Dot", "PointSet", "Measurement", "None"):
            raise ValueError(f"it has a shape of the unknown type {kind!r}")


def _imagescope(root: Element) -> Iterator[Feature]:
    for layer in root.iterfind("Annotation"):
        if layer.get("Type") == "3":  # the result of an analysis
            continue
        shapes = [(one, _imagescope_area(one)) for one in layer.iter("Region")]
        drawn = [(one, area) for one, area in shapes if area and one.get("NegativeROA") != "1"]
        # The negative pen cuts holes in its own layer only.
        holes = shapely.union_all([area for one, area in shapes if one.get("NegativeROA") == "1"])
        for one, area in drawn:
            name = _chosen(one.get("Text"))
            yield new_feature(area.difference(holes), _chosen(layer.get("Name")) or name, name)
        if holes and not drawn:
            yield new_feature(holes, "Ignore*")


def _imagescope_area(region: Element) -> shapely.Geometry:
    kind, corners = region.get("Type", "0"), list(map(_xy, region.iterfind("Vertices/*")))
    if kind in ("3", "4", "5"):  # an arrow, a ruler or a counter
        return shapely.Polygon()
    if kind not in ("0", "1", "2"):
        raise ValueError(f"it has a shape of the unknown type {kind!r}")
    if kind == "0" or len(corners) != 2:
        return _polygon(corners)
    (x0, y0), (x1, y1) = corners  # opposite corners, of a rectangle or round an ellipse
    if kind == "1":
        return _polygon([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    return _ellipse((x0 + x1) / 2, (y0 + y1) / 2, abs(x1 - x0) / 2, abs(y1 - y0) / 2)


def _ndp_view(root: Element) -> Iterator[Feature]:
    """In µm from the centre of the glass slide."""

    def micrometres(element: Element, *tags: str) -> list[float]:
        return [_number(element.findtext(tag, "")) / 1000 for tag in tags]

    for view in root.iterfind("ndpviewstate"):
        if (unit := view.findtext("coordformat", "nanometers")) != "nanometers":
            raise ValueError(f"its coordinates are in {unit!r}")
        for one in view.iterfind("annotation"):
            corners = [(x, y) for x, y in (micrometres(p, "x", "y") for p in one.iter("point"))]
            if one.get("type") == "circle":
                area = _ellipse(*micrometres(one, "x", "y", "radius", "radius"))
            elif len(corners) > 2 and (one.findtext("closed") != "0" or _nearly_closed(corners)):
                area = _polygon(corners)
            else:  # a pin, an arrow, a ruler or a line
                continue
            yield new_feature(area, _chosen(view.findtext("title")))


def _nearly_closed(corners: list[tuple[float, float]]) -> bool:
    """People outline with the line tool too."""
    gap = np.hypot(*np.subtract(corners[0], corners[-1]))
    return bool(gap < shapely.LineString(corners).length / 10)


def _cell_counter(root: Element) -> Iterator[Feature]:
    for counter in root.iter("Marker_Type"):
        # A marker names a pixel, whose centre is half a pixel further.
        points = [
            [_number(marker.findtext(tag, "")) + 0.5 for tag in ("MarkerX", "MarkerY")]
            for marker in counter.iter("Marker")
        ]
        if points:
            name = counter.findtext("Name") or f"Type {counter.findtext('Type')}"
            yield new_feature(shapely.MultiPoint(points), name)


def _chosen(name: str | None) -> str:
    """A name, unless the program made it up."""
    return "" if not name or _DEFAULT_NAME.fullmatch(name) else name.strip()


def _number(text: str) -> float:
    return float(text.replace(",", "."))  # ASAP writes the decimal mark of the user's language.


def _xy(vertex: Element) -> tuple[float, float]:
    return _number(vertex.get("X", "")), _number(vertex.get("Y", ""))


def _polygon(corners: list[tuple[float, float]]) -> shapely.Geometry:
    return valid_shape({"type": "Polygon", "coordinates": [corners] if corners else []})


def _ellipse(x: float, y: float, across: float, down: float) -> shapely.Geometry:
    return scale(shapely.Point(x, y).buffer(1, quad_segs=64), across, down)


# By the file's root element: the program, and its reader.
READERS: dict[str, tuple[str, Callable[[Element], Iterator[Feature]]]] = {
    "ASAP_Annotations": (ASAP, _asap),
    "Annotations": (IMAGESCOPE, _imagescope),
    "annotations": (NDP_VIEW, _ndp_view),
    "CellCounter_Marker_File": (CELL_COUNTER, _cell_counter),
}
