"""A lossless, full-resolution OME-Zarr copy of a slide, written in parallel and resumable."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numcodecs
import numpy as np

from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.slides import ome_zarr
from ki67dask.slides.ome_zarr import ZarrFormat
from ki67dask.slides.opener import PARTITION_PX, Slide
from ki67dask.slides.raster import CHUNK_PX, level_bounds
from ki67dask.slides.resumable import SHARD_PX, ResumableStore
from ki67dask.storage.files import free_bytes
from ki67dask.storage.listing import files_below
from ki67dask.storage.locations import Location


@dataclass(frozen=True)
class Conversion:
    slide: Slide
    out: Location
    zarr_format: ZarrFormat = 3

    @property
    def store(self) -> ResumableStore:
        slide, header = self.slide, self.slide.header
        return ResumableStore(
            self.out,
            self.zarr_format,
            source=slide.path,
            kind="slide",
            identity={"source": slide.fingerprint},
            bounds=slide.bounds,
            mpp=slide.mpp,
            colour=header.colour,
            channels=header.channels,
            dtype=header.dtype,
            fill=int(np.iinfo(header.dtype).max),
        )

    def check_room(self) -> int:
        """The most bytes that the store needs. Raises if the disk has less free space."""
        header, bounds = self.slide.header, self.slide.bounds
        pixels = sum(box.width * box.height for box in level_bounds(bounds))
        needed = pixels * header.channels * np.dtype(header.dtype).itemsize
        free = free_bytes(self.out)
        if free is None:
            return int(needed)
        free += sum(size for size, _ in files_below(self.out).values())
        if needed > free and max(header.segment) <= PARTITION_PX:
            needed = round(needed * min(1, 1.25 * self._compressed_share()))
        if needed > free:
            raise UsageError(
                f"{self.out} needs about {needed / 1e9:.3g} GB, but {free / 1e9:.3g} GB is free "
                "there; free some space, or choose another disk."
            )
        return int(needed)

    def _compressed_share(self) -> float:
        """Compressed over raw size, in a sample. Most of a slide is glass, which shrinks a lot."""
        bounds, codec = self.slide.bounds, numcodecs.Blosc("zstd", **ome_zarr.BLOSC)
        corners = np.random.default_rng(0).integers(bounds.shape[::-1], size=(200, 2))
        raw = packed = 0
        with self.slide.reading() as reader:
            for x, y in corners.tolist():
                box = Box(x, y, x + CHUNK_PX // 2, y + CHUNK_PX // 2).clipped(bounds)
                planes = ome_zarr.planes_of(reader.read(box))
                raw, packed = raw + planes.nbytes, packed + len(codec.encode(planes))
        return packed / raw

    def run(self, note: Callable[[str], None] = lambda _: None) -> None:
        """Write what is still missing. Each shard, or chunk, has one writer."""
        slide, store = self.slide, self.store
        if not store.finished():
            # With the source's content hash, a registration accepts the copy in its place.
            with store.writing(note, copy_of=slide.content_hash):
                boxes = slide.partitions((SHARD_PX, SHARD_PX))
                # A task that covers a whole shard of level 1 writes that too, which saves reading
                # level 0 again.
                squares = [[box] for box in slide.bounds.tiles(2 * SHARD_PX)]
                both = boxes == squares and len(boxes) > 1
                copy = partial(_copy, slide, self.out, both)
                store.write(0, copy, boxes, also=[1] if both else [])
                slide.check_unchanged(every_file=True)
                store.write_lower_levels(slide.bounds, sparse=False)
        store.tidy()


def _copy(slide: Slide, out: Location, halved_too: bool, boxes: list[Box]) -> None:
    array = ome_zarr.open_level(out, 0, sparse=False)
    with slide.reading() as reader:
        for box in boxes:
            shards = list(box.tiles(SHARD_PX))
            above = box.coarser(2)
            halved = np.empty((array.shape[0], *above.shape), array.dtype)
            for shard, pixels in zip(shards, reader.read_parts(box, shards), strict=True):
                array[:, *shard.slices] = planes = ome_zarr.planes_of(pixels)
                if halved_too:
                    halved[:, *shard.coarser(2).within(above)] = ome_zarr.halve(planes)
            if halved_too:
                ome_zarr.open_level(out, 1, sparse=False)[:, *above.slices] = halved
