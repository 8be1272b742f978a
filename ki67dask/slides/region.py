"""A region of interest, from a file of outlines, in full-resolution pixels."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.affinity import affine_transform

from ki67dask.errors import SlideError, UsageError
from ki67dask.geometry import Box
from ki67dask.slides import drawn_on, features
from ki67dask.slides.annotation_files import QUPATH, Annotations, not_geojson, read_annotations
from ki67dask.slides.opener import Slide
from ki67dask.slides.points import points_in
from ki67dask.slides.tissue_classes import tumour_among
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import read_stamped, write_stamped

EVERYWHERE = shapely.box(-1e8, -1e8, 1e8, 1e8)
Named = tuple[tuple[str, shapely.Geometry], ...]


@dataclass(frozen=True)
class Region:
    area: shapely.Geometry
    sha256: str  # of its file
    classes: tuple[str, ...]  # of the annotations that it includes
    # Those annotations' areas by name, or else by class, minus the ignored areas.
    named: Named = ()
    apart: Named = ()  # the same, of the annotations beside the tumour, which it does not include
    path: Location | None = None
    program: str = QUPATH  # whose coordinates it is in, until it is put `on` a slide
    tags: frozenset[drawn_on.SlideTag] = frozenset()

    @property
    def fingerprint(self) -> str:
        """Of its file, and of what that was taken to mean."""
        digest = hashlib.sha256(self.sha256.encode() + self.area.wkb)
        for parts in self.named, self.apart:
            digest.update(repr([name for name, _ in parts]).encode())
        return digest.hexdigest()

    def on(self, slide: Slide) -> Region:
        """The region in the slide's pixels. Raises if it names another slide."""
        if self.tags and (other := drawn_on.other_slide(self.tags, drawn_on.hashes_of(slide))):
            raise SlideError(drawn_on.wrong_slide(self.path, other, slide.path))
        if self.program == QUPATH:
            return self
        drawn = self.area if self.classes else EVERYWHERE.difference(self.area)
        matrix = drawn_on.to_pixels(self.program, slide, drawn, self.path)
        moved = partial(affine_transform, matrix=matrix)
        named, apart = (tuple((n, moved(a)) for n, a in own) for own in (self.named, self.apart))
        return replace(self, area=moved(self.area), named=named, apart=apart, program=QUPATH)

    def with_apart(self) -> Region:
        """All that was outlined, whatever its class."""
        area = shapely.union_all([self.area, *(area for _, area in self.apart)])
        return replace(self, area=area, named=self.named + self.apart, apart=())

    def in_pixels_of(self, scale: tuple[float, float]) -> Region:
        """For an image whose pixels are (x, y) `scale` times as large; without its parts."""
        area = shapely.transform(self.area, lambda points: points / scale)
        return replace(self, area=area, named=(), apart=())

    def holds(self, x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.bool_]:
        return points_in(self.area, x, y)

    def touches(self, box: Box) -> bool:
        shapely.prepare(self.area)
        return bool(self.area.intersects(shapely.box(box.x0, box.y0, box.x1, box.y1)))

    def pixels(self, box: Box) -> NDArray[np.bool_]:
        """Whether the centre of each pixel of `box` is in the region."""
        if not self.touches(box):
            return np.zeros(box.shape, bool)
        if self.area.covers(shapely.box(box.x0, box.y0, box.x1, box.y1)):
            return np.ones(box.shape, bool)
        if max(box.shape) <= 32:
            y, x = np.mgrid[box.slices] + 0.5
            return self.holds(x, y)
        inside = np.empty(box.shape, bool)
        for part in box.tiles(max(box.shape) // 4):
            inside[part.within(box)] = self.pixels(part)
        return inside


@dataclass(frozen=True)
class Outline:
    feature: features.Feature
    area: shapely.Geometry

    @property
    def label(self) -> str:
        return features.class_of(self.feature) or features.name_of(self.feature)

    @property
    def name(self) -> str:
        return features.name_of(self.feature) or features.class_of(self.feature)


def outlines_in(annotations: Annotations, path: Location) -> list[Outline]:
    """The annotations and cores that enclose an area."""
    outlines = []
    try:
        for feature in features.each_shape(annotations.features):
            if features.kind_of(feature) in ("annotation", "core"):
                features.class_of(feature)  # Raises if it is malformed.
                parts = shapely.get_parts(features.valid_shape(feature["geometry"]))
                if areas := [part for part in parts if part.area]:
                    outlines.append(Outline(feature, shapely.union_all(areas)))
    except features.MALFORMED as error:
        raise not_geojson(path) from error
    return outlines


def read_region(path: Location) -> Region:
    """The region of a file. Put it `on` its slide before use."""
    return region_of(read_annotations(path), path)


def store_region(region: Region, path: Location) -> None:
    """Exactly, which GeoJSON would not be. It is in its slide's pixels already."""
    named, apart = ([(n, area.wkb_hex) for n, area in own] for own in (region.named, region.apart))
    facts = {"area": region.area.wkb_hex, "sha256": region.sha256, "classes": region.classes}
    write_stamped(path, facts | {"named": named, "apart": apart})


def stored_region(path: Location) -> Region:
    if not (own := read_stamped(path)):
        raise SlideError(f"{path} is missing or damaged; delete it, and score the slide again.")
    named, apart = (tuple((n, shapely.from_wkb(a)) for n, a in own[k]) for k in ("named", "apart"))
    return Region(shapely.from_wkb(own["area"]), own["sha256"], (*own["classes"],), named, apart)


def region_of(annotations: Annotations, path: Location) -> Region:
    """As `read_region`, for a file that is parsed already. `path` names it in errors."""
    return join_outlines(outlines_in(annotations, path), annotations, path)


def join_outlines(outlines: list[Outline], source: Annotations, path: Location) -> Region:
    """The tumour annotations; with none, all annotations; with none, the cores; or else everything.

    Ignored classes and missing cores are taken away.
    """
    if result := next((one for one in outlines if features.is_result(one.feature)), None):
        raise UsageError(
            f"{path} holds results of ki67dask (classed '{result.label}'), which are "
            "not a region to count in. In QuPath, give those that you want counted "
            "another class, such as Tumor, delete the rest, and export it again."
        )
    if not outlines:
        raise UsageError(
            f"{path} has no annotation that encloses an area; draw the region with the polygon, "
            "brush or rectangle tool, and export it again."
        )
    drawn, cores, ignored, missing = (list[Outline]() for _ in range(4))
    for one in outlines:
        is_core = features.kind_of(one.feature) == "core"
        if features.is_ignored(one.feature):
            (missing if is_core else ignored).append(one)
        else:
            (cores if is_core else drawn).append(one)
    holes = _union(ignored)
    if missing:  # The circles of neighbouring cores may overlap.
        holes = holes.union(_union(missing).difference(_union(cores)))
    tumour = tumour_among(one.label for one in drawn or cores)
    counted = [one for one in drawn or cores if not tumour or one.label in tumour]
    others = [one for one in drawn or cores if tumour and one.label not in tumour]
    area = _union(counted) if counted else EVERYWHERE
    area = area.difference(holes) if holes else area
    named = _by_name([(one.name, one.area) for one in counted], holes)
    if drawn:
        named += _by_name([(one.name, one.area.intersection(area)) for one in cores], holes)
    taken = {name for name, _ in named}
    titles = [f"{o.name} ({o.label})" if o.name in taken else o.name or "Unnamed" for o in others]
    apart = _by_name(list(zip(titles, (one.area for one in others), strict=True)), holes)
    classes = sorted({features.class_of(one.feature) or "unclassified" for one in counted})
    tags = drawn_on.tags_in(one.feature for one in outlines)
    return Region(area, source.sha256, tuple(classes), named, apart, path, source.program, tags)


def _union(outlines: list[Outline]) -> shapely.Geometry:
    return shapely.union_all([one.area for one in outlines])


def _by_name(areas: list[tuple[str, shapely.Geometry]], holes: shapely.Geometry) -> Named:
    groups: dict[str, list[shapely.Geometry]] = {}
    for name, area in areas:
        if name:
            groups.setdefault(name, []).append(area)
    joined = ((name, shapely.union_all(group)) for name, group in groups.items())
    return tuple((name, area.difference(holes) if holes else area) for name, area in joined)
