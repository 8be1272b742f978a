"""Cut the kept patches from their slides: all on H&E, and a few with their place on Ki67."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ki67dask.analysis.he_labels import box_round
from ki67dask.cluster.tasks import run_tasks
from ki67dask.geometry import Box
from ki67dask.he.dataset import SHARD, create_patches, write_patches
from ki67dask.registration.transform import Transform, read_transform
from ki67dask.slides.opener import Slide
from ki67dask.slides.resampling import to_eight_bits
from ki67dask.slides.unscanned import unscanned
from ki67dask.slides.working import full_scale
from ki67dask.storage.locations import Location

Picture = NDArray[np.uint8]


@dataclass(frozen=True)
class PairSlides:
    """A pair whose patches were measured."""

    he: Slide
    ki67: Slide
    transform: Location
    fingerprint: str  # of all that its measurements depend on


def store_patches(
    path: Location, table: pd.DataFrame, sources: Mapping[str, PairSlides], *, patch_px: int
) -> None:
    """Write the array of `table`'s patches, a shard to a task."""
    create_patches(path, len(table), patch_px)
    shards = []
    for start in range(0, len(table), SHARD):
        pairs = table[start : start + SHARD].groupby("pair", sort=False)
        shards.append((start, [(sources[name].he, _boxes(rows)) for name, rows in pairs]))
    run_tasks("Storing patches", partial(_store_shard, path, patch_px), shards)


def _store_shard(
    path: Location, patch_px: int, shard: tuple[int, list[tuple[Slide, list[Box]]]]
) -> None:
    start, parts = shard
    patches = [_resized(rgb, patch_px) for slide, boxes in parts for rgb in _read(slide, boxes)]
    for patch in patches:
        if (black := unscanned(patch)) is not None:  # as a working pyramid would show it
            patch[black] = 255
    write_patches(path, start, np.stack(patches))


def side_by_side(
    table: pd.DataFrame, sources: Mapping[str, PairSlides], *, side_px: int
) -> dict[Any, tuple[Picture, Picture]]:
    """By row of `table`: the H&E patch, and the Ki67 slide warped to lie as it does."""
    jobs, order = [], []
    for name, rows in table.groupby("pair"):
        source, boxes = sources[name], _boxes(rows)
        transform = read_transform(source.transform)
        jobs.append((source, boxes, [transform.part(box) for box in boxes]))
        order += rows.index.tolist()
    parts = run_tasks("Drawing the contact sheet", partial(_cut_both, side_px), jobs)
    return dict(zip(order, (both for part in parts for both in part), strict=True))


def _cut_both(
    side_px: int, job: tuple[PairSlides, list[Box], list[Transform]]
) -> list[tuple[Picture, Picture]]:
    source, boxes, transforms = job
    # Sampled finely and then averaged, so that nuclei are not skipped.
    fine, zoom = 3 * side_px, 12
    steps = (np.arange(-1, fine // zoom + 2) + 0.5) * zoom / fine
    maps, places = [], []
    for box, transform in zip(boxes, transforms, strict=True):
        grid = np.dstack(np.meshgrid(box.x0 + steps * box.width, box.y0 + steps * box.height))
        zoomed = cv2.resize(transform.to_moving(grid), None, None, zoom, zoom)
        points = np.asarray(zoomed[zoom : zoom + fine, zoom : zoom + fine], float)
        places.append(place := box_round(points).clipped(source.ki67.bounds))
        maps.append((points - (place.x0 + 0.5, place.y0 + 0.5)).astype(np.float32))
    warped = [
        _resized(cv2.remap(rgb, at, None, cv2.INTER_LINEAR), side_px)
        for rgb, at in zip(_read(source.ki67, places), maps, strict=True)
    ]
    own = [_resized(cv2.resize(rgb, (fine, fine)), side_px) for rgb in _read(source.he, boxes)]
    return list(zip(own, warped, strict=True))


def _boxes(rows: pd.DataFrame) -> list[Box]:
    edges = np.column_stack([rows.x, rows.y, rows.x + rows.width, rows.y + rows.height])
    return [Box(*box) for box in np.rint(edges).astype(int).tolist()]


def _read(slide: Slide, boxes: list[Box]) -> Iterator[Picture]:
    full = full_scale(slide)
    with slide.reading() as reader:
        for box in boxes:
            yield to_eight_bits(reader.read(box.clipped(slide.bounds)), full)


def _resized(rgb: NDArray[Any], side_px: int) -> Picture:
    return np.asarray(cv2.resize(rgb, (side_px, side_px), interpolation=cv2.INTER_AREA), np.uint8)
