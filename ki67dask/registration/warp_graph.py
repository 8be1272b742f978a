"""Warp a slide or its class map into an OME-Zarr pyramid, a shard to a task."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from ki67dask.geometry import Box
from ki67dask.registration.placement import DirectedTransform
from ki67dask.registration.points import Side
from ki67dask.registration.transform import Transform, read_transform, write_transform
from ki67dask.registration.warping import WarpSource, shrunk, warp_box
from ki67dask.slides import ome_zarr
from ki67dask.slides.ome_zarr import ZarrFormat
from ki67dask.slides.opener import Slide
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.raster import CHUNK_PX
from ki67dask.slides.resumable import SHARD_PX, ResumableStore, shards
from ki67dask.storage.files import make_folder
from ki67dask.storage.listing import files_below
from ki67dask.storage.locations import Location

_LARGEST_TILE_PX = 1024  # A larger piece of a file would be decoded for too many boxes.


@dataclass(frozen=True, eq=False)
class Warping:
    source: Slide | Pyramid  # A pyramid is a class map.
    directed: DirectedTransform
    out: Location
    zarr_format: ZarrFormat = 3

    @cached_property
    def store(self) -> ResumableStore:
        source, frame = self.source, self.directed.frame(self.directed.to)
        own: dict[str, Any]
        if isinstance(source, Slide):
            header, kind, fingerprint = source.header, "warped", source.fingerprint
            own = {"colour": header.colour, "channels": header.channels, "dtype": header.dtype}
            own["fill"] = 0 if header.colour == "fluorescence" else int(np.iinfo(header.dtype).max)
        else:
            stamps = sorted((str(file), stamp) for file, stamp in files_below(source.path).items())
            kind, fingerprint = "classes", hashlib.sha256(repr(stamps).encode()).hexdigest()
            ome: Any = ome_zarr.open_group(source.path, "r").attrs["ome"]
            own = {"colour": "greyscale", "channels": 1, "dtype": "uint8", "fill": 0}
            own["legend"] = ome["image-label"]
        made = {"transform": _digest(self.directed.transform), "to": self.directed.to}
        return ResumableStore(
            self.out,
            self.zarr_format,
            source=source.path,
            kind=kind,
            identity=made | {"source": fingerprint},
            bounds=Box(0, 0, frame.width, frame.height),
            mpp=(frame.mpp, frame.mpp) if frame.mpp else None,
            **own,
        )

    def run(self, note: Callable[[str], None] = lambda _: None) -> None:
        """Write what is still missing. Nothing is written off the registered section."""
        store, to = self.store, self.directed.to
        if not store.finished():
            with store.writing(note):
                make_folder(store.scratch)
                write_transform(self.directed.transform, store.scratch / "transform")
                task = partial(_warp_shard, self._readable(), store, to)
                box = self._section_box(to).clipped(store.bounds)
                store.write(0, task, shards(box, store.bounds))
                store.write_lower_levels(box, sparse=True)
        store.tidy()

    def _section_box(self, side: Side) -> Box:
        """With room for what is blended in at the edge."""
        boxes = [fragment.bounds(side) for fragment in self.directed.transform.fragments]
        corners = np.array([(box.x0, box.y0, box.x1, box.y1) for box in boxes])
        box = Box(*corners.min(axis=0)[:2].tolist(), *corners.max(axis=0)[2:].tolist())
        return box.grown(math.ceil(16 * max(1, self.directed.stretches[1])))

    def _readable(self) -> Slide | Pyramid:
        """The source; or a copy in small chunks, if it is stored in large ones or is much finer.

        The copy keeps two pixels or more to each new one, for the warp's own filter to work on.
        """
        slide, factor = self.source, max(1, int(self.directed.stretches[0] / 2))
        if isinstance(slide, Pyramid):
            return slide
        if factor == 1 and max(slide.header.segment) <= _LARGEST_TILE_PX:
            return slide
        store, bounds = self.store, slide.bounds.coarser(factor)
        copy = Pyramid(bounds, None, (factor, factor), store.scratch / "source")
        chunk = max(1, min(CHUNK_PX, SHARD_PX // factor))
        ome_zarr.open_group(copy.path, "a", 3).require_array(
            "0",
            shape=(store.channels, *bounds.shape),
            dtype=store.dtype,
            chunks=(store.channels, chunk, chunk),
            fill_value=store.fill,
            compressors={"name": "blosc", "configuration": {"cname": "lz4"}},
        )
        unit = chunk * factor
        needed = self._section_box(self.directed.start).coarser(unit).finer(unit)
        tasks = ([box.clipped(needed) for box in task] for task in slide.partitions((unit, unit)))
        pieces = [own for task in tasks if (own := [box for box in task if not box.empty])]
        store.write("Reading the slide", partial(_copy, slide, copy), pieces)
        return copy


def _digest(transform: Transform) -> str:
    steps = [fragment.step_px for fragment in transform.fragments]
    digest = hashlib.sha256(repr((transform.fixed, transform.moving, *steps)).encode())
    for fragment in transform.fragments:
        for array in (fragment.affine, fragment.origin, fragment.shifts, fragment.section):
            digest.update(array.tobytes())
    return digest.hexdigest()


@lru_cache(maxsize=1)
def _transform(path: Location, digest: str) -> Transform:
    return read_transform(path)


def _copy(slide: Slide, copy: Pyramid, pieces: list[Box]) -> None:
    array, factor = ome_zarr.open_level(copy.path, 0), int(copy.scale[0])
    with slide.reading() as reader:
        for piece in pieces:
            array[:, *piece.coarser(factor).slices] = shrunk(reader.read(piece), factor)


@contextmanager
def _opened(source: Slide | Pyramid, store: ResumableStore) -> Iterator[WarpSource]:
    blank = np.full(store.channels, store.fill, store.dtype)
    if isinstance(source, Pyramid):
        yield WarpSource(source.read, source.bounds, source.scale, blank, store.legend is not None)
    else:
        with source.reading() as reader:
            yield WarpSource(reader.read, source.bounds, (1, 1), blank)


def _warp_shard(source: Slide | Pyramid, store: ResumableStore, to: Side, shard: Box) -> None:
    transform = _transform(store.scratch / "transform", store.identity["transform"])
    with _opened(source, store) as image:
        planes = warp_box(image, DirectedTransform(transform, to), shard)
    ome_zarr.open_level(store.out, 0)[:, *shard.slices] = planes
