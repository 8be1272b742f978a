"""Microarrays with known truth: where the cores lie, their outlines, and a picture."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import shapely
from shapely import affinity

from ki67dask.slides.pieces import TissuePiece
from tests.scenes import render
from tests.slides.writers import svs


@dataclass
class PlannedCore:
    row: int  # of the map, from 0
    column: int
    centre: np.ndarray  # µm
    radius: float
    outline: shapely.Geometry  # empty if the core is lost


def plan_array(
    filled,
    rng,
    *,
    radius=300.0,
    pitch=2.7,
    tilt=0.0,
    stretch=1.0,
    bend=0.0,
    jitter=0.04,
    gaps=((), ()),
    missing=0.0,
    torn=0.0,
    turns=0,
    mirrored=False,
):
    """A core for each true cell of `filled`. `gaps` are (line, pitches before it), rows first."""
    places = np.argwhere(filled).astype(float)
    for axis in (0, 1):
        for line, width in gaps[axis]:
            places[:, axis] += width * (np.argwhere(filled)[:, axis] >= line)
    xy = places[:, ::-1] - places.mean(axis=0)[::-1]
    xy[:, 1] += bend * (xy[:, 0] / max(1, np.abs(xy[:, 0]).max())) ** 2
    xy = (xy * (stretch, 1) + rng.normal(0, jitter, xy.shape)) * pitch * radius
    angle = np.radians(tilt + 90 * turns)
    xy[:, 0] *= -1 if mirrored else 1
    xy = xy @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    xy += 2 * radius - xy.min(axis=0)
    cores = []
    for (row, column), centre, fate in zip(np.argwhere(filled), xy, rng.random(len(xy))):  # noqa: B905
        own = radius * rng.uniform(0.94, 1.02)
        outline = shapely.Point(0, 0).buffer(own)
        if fate < missing:
            outline = shapely.Polygon()
        elif fate < missing + torn:
            outline = affinity.rotate(_torn(outline, own, rng), rng.uniform(0, 360), (0, 0))
        cores.append(PlannedCore(row, column, centre, own, affinity.translate(outline, *centre)))
    return cores


def _torn(disc, radius, rng):
    """Part of it is lost, or a crack runs through it."""
    cut = rng.uniform(-0.35, 0.4) * radius
    end = radius if rng.random() < 0.6 else cut + rng.uniform(0.2, 0.4) * radius
    return disc.difference(shapely.box(cut, -radius, end, radius))


def pieces_of(cores, *others):
    """With pixels of 1 µm. Cores that touch are left as one piece."""
    tissue = shapely.union_all([*(core.outline for core in cores), *others])
    parts = shapely.get_parts(tissue.buffer(25, 4).buffer(-25, 4))
    return [TissuePiece(n, part, part.area / 1e6) for n, part in enumerate(parts, 1)]


def paint_array(cores, pictures, *, mpp=0.5, glass=(243, 242, 244)):
    """Each core is cut from the middle of its picture."""
    size = np.max([core.centre + 2 * core.radius for core in cores], axis=0) / mpp
    rgb = np.full((int(size[1]), int(size[0]), 3), glass, np.uint8)
    for core, picture in zip(cores, pictures, strict=True):
        corner = (core.centre / mpp - np.array(picture.shape[1::-1]) / 2).astype(int)
        mask = np.zeros(picture.shape[:2], np.uint8)
        for part in shapely.get_parts(core.outline) if core.outline.area else ():
            cv2.fillPoly(mask, [(shapely.get_coordinates(part) / mpp - corner).astype(np.int32)], 1)
        rgb[corner[1] :, corner[0] :][: len(mask), : mask.shape[1]][mask > 0] = picture[mask > 0]
    return rgb


def save_array(path, shares, **options):
    """A small slide. Each cell of `shares` is a core's index from 0 to 1, "stroma", or None."""
    filled = np.array([[share is not None for share in row] for row in shares])
    cores = plan_array(filled, np.random.default_rng(0), radius=115, **options)
    pictures = [_picture(shares[core.row][core.column]) for core in cores]
    svs(path, paint_array(cores, pictures))
    return cores


@cache
def _picture(share):
    look = (
        {"tumour_cover": 0} if share == "stroma" else {"tumour_cover": 1, "positive_share": share}
    )
    return render((480, 480), gap_cover=0, **look).rgb
