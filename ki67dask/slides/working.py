"""The working image: a slide at the analysis resolution, in 8-bit RGB, without its glass.

It is made from full resolution, never from the file's own lower levels. So damage anywhere is
found, and a converted slide scores exactly as its source does.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.tasks import map_tasks
from ki67dask.geometry import Box
from ki67dask.slides import ome_zarr
from ki67dask.slides.cells import CELL_PX, CellGrid
from ki67dask.slides.eyepiece import Eyepiece
from ki67dask.slides.glass import brightest_colour
from ki67dask.slides.opener import Slide
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.raster import CHUNK_PX, Raster, level_bounds
from ki67dask.slides.resampling import Resampling
from ki67dask.slides.scratch import ScratchImage, write_chunk
from ki67dask.slides.shading import Shading
from ki67dask.slides.survey import Survey, survey_chunk, survey_whitened
from ki67dask.slides.unscanned import unscanned
from ki67dask.storage.files import make_folder
from ki67dask.storage.locations import Location

OVERVIEW_PX = 1400
# A survey takes about 40 bytes a cell while it is filtered. A larger one leaves out the glass.
MOST_CELLS = 2**23
_FILES_BYTES = 2**15  # for each chunk and level: padding, metadata, folders and part-filled blocks


@dataclass(frozen=True, eq=False)
class WorkingImage(Raster):
    """It is made from the slide's file at each read. A stored copy is quicker to read again."""

    slide: Slide
    resampling: Resampling
    white: int  # the sample value of white in the file
    shading: Shading | None = None
    marked: NDArray[np.bool_] | None = None  # the chunks that are not bare glass, once known
    eyepiece: Eyepiece | None = None
    plain: NDArray[np.bool_] | None = None  # those that are known to have no unscanned black

    @classmethod
    def of(cls, slide: Slide, resampling: Resampling | None = None) -> "WorkingImage":
        """For an RGB or greyscale slide. With a `resampling`, no pixel size is needed."""
        resampling = resampling or Resampling.for_pixel_size(slide.require_mpp())
        raster = resampling.raster_of(slide.header, slide.mpp)
        return cls(raster.bounds, raster.mpp, raster.scale, slide, resampling, full_scale(slide))

    def read(self, box: Box) -> NDArray[np.uint8]:
        """(y, x, 3) pixels; white outside the image, and on bare glass."""
        pixels = np.full((*box.shape, 3), 255, np.uint8)
        chunks = [
            chunk.clipped(box)
            if self._is_plain(chunk) and self.resampling.can_cut(chunk, self.slide.bounds)
            else chunk
            for chunk in self.chunks_under(box, self.marked)
        ]
        if chunks:
            with self.slide.reading() as reader:
                for chunk, rgb, black in self.read_chunks(reader, chunks):
                    if black is not None:
                        rgb[black] = 255
                    both = chunk.clipped(box)
                    pixels[both.within(box)] = rgb[both.within(chunk)]
        return pixels

    def _is_plain(self, chunk: Box) -> bool:
        if self.plain is None or self.shading:
            return False
        return bool(self.plain[chunk.coarser(CHUNK_PX).slices].all())

    def as_scanned(self) -> Iterator[tuple[Box, NDArray[np.uint8]]]:
        """Each chunk, with nothing corrected or turned to white."""
        chunks = list(self.bounds.tiles(CHUNK_PX))
        with self.slide.reading() as reader:
            yield from zip(chunks, self.resampling.read(reader, chunks, self.white), strict=True)

    def read_chunks(
        self, reader: Any, chunks: Sequence[Box]
    ) -> Iterator[tuple[Box, NDArray[np.uint8], NDArray[np.bool_] | None]]:
        """Each chunk, its pixels, and which of them were never scanned."""
        parts = self.resampling.read(reader, chunks, self.white)
        for chunk, rgb in zip(chunks, parts, strict=True):
            black = None if self._is_plain(chunk) else unscanned(rgb)
            field = self.eyepiece
            if field and (outside := field.distances(chunk) > field.radius).any():
                rgb[outside] = 0
                black = outside if black is None else black | outside
            yield chunk, self.shading.corrected(rgb, chunk) if self.shading else rgb, black


PixelSource = WorkingImage | Pyramid | ScratchImage


@dataclass(frozen=True, eq=False)
class Overview:
    rgb: NDArray[np.uint8]  # white where there is only glass
    level: int  # Each pixel stands for 2 ** level each way.


@dataclass(frozen=True, eq=False)
class Surveyed:
    pixels: PixelSource
    marked: NDArray[np.bool_]  # as a `WorkingImage` has it
    survey: Survey
    overview: Overview


def survey_slide(
    image: WorkingImage,
    store: Location | None = None,
    *,
    keep: bool = True,
    overview_px: int = OVERVIEW_PX,
) -> Surveyed:
    """Read a slide once. A `store` gets a pyramid to `keep`, or else a `ScratchImage`."""
    bounds, level = image.bounds, min(image.level_within(overview_px)[0], 9)
    if store and keep:
        group = ome_zarr.open_group(store, "w-", 3)
        group.update_attributes(ome_zarr.stamp("working", complete=False))
        ome_zarr.create_levels(
            group, level_bounds(bounds), channels=3, dtype="uint8", fill=255, codec="lz4"
        )
    elif store:
        make_folder(store)
    huge = math.prod(bounds.coarser(CELL_PX).shape) > MOST_CELLS
    survey = Survey(CellGrid.of(Box(0, 0, 0, 0) if huge else bounds))
    overview = Overview(np.full((*bounds.coarser(2**level).shape, 3), 255, np.uint8), level)
    marked, chunks, kept = np.zeros(bounds.coarser(CHUNK_PX).shape, bool), list[Box](), []
    plain = np.ones_like(marked)
    task = partial(_read_slide, image, store, keep, level, huge)
    sources = image.slide.partitions(image.resampling.source_px)
    for whole, parts, pictures, whitened in map_tasks("Reading the slide", task, sources):
        survey.add(whole)
        kept += parts
        chunks += pictures
        for chunk, picture in pictures.items():
            overview.rgb[chunk.coarser(2**level).slices] = picture
            marked[chunk.coarser(CHUNK_PX).slices] = True
        for chunk in whitened:
            plain[chunk.coarser(CHUNK_PX).slices] = False
    image.slide.check_unchanged(every_file=True)
    if huge:
        survey = survey.on_grid(CellGrid.around(chunks, bounds), brightest_colour(survey), kept)
    if not store:
        return Surveyed(replace(image, marked=marked, plain=plain), marked, survey, overview)
    if not keep:
        scratch = ScratchImage(bounds, image.mpp, image.scale, store, marked)
        return Surveyed(scratch, marked, survey, overview)
    ome_zarr.write_lower_levels(store, bounds, chunks)
    shown = ome_zarr.omero(ome_zarr.RGB_CHANNELS, "uint8")
    ome = ome_zarr.ome_attributes(3, "working pyramid", bounds, image.mpp, omero=shown)
    stamp = ome_zarr.stamp("working", complete=True, mpp=image.mpp, scale=image.scale)
    group.update_attributes(ome | stamp)
    return Surveyed(Pyramid(bounds, image.mpp, image.scale, store), marked, survey, overview)


def _read_slide(
    image: WorkingImage,
    store: Location | None,
    keep: bool,
    level: int,
    huge: bool,
    sources: list[Box],
) -> tuple[Survey, list[Survey], dict[Box, NDArray[Any]], list[Box]]:
    """The survey of `sources`, pictures of their chunks but for bare glass, and the whitened ones.

    For a `huge` slide, that survey has only totals, and each such chunk has a survey of its own.
    """
    array = ome_zarr.open_level(store, 0, sparse=False) if store and keep else None
    box = Box(0, 0, 0, 0) if huge else image.resampling.to_working(Box.around(sources))
    whole, parts, pictures, whitened = Survey(CellGrid.of(box)), [], {}, []
    with image.slide.reading(check=False) as reader:
        for source in sources:
            chunks = list(image.resampling.to_working(source).tiles(CHUNK_PX))
            for chunk, rgb, black in image.read_chunks(reader, chunks):
                if black is None:
                    part = survey_chunk(rgb, chunk)
                else:
                    part = survey_whitened(rgb, black, chunk)
                    whitened.append(chunk)
                whole.add(part)
                if part.bare:
                    continue
                if huge:
                    parts.append(part)
                if array is not None:
                    array[:, *chunk.slices] = ome_zarr.planes_of(rgb)
                elif store:
                    write_chunk(store, chunk, rgb, smooth=part.textured.mean() < 0.3)
                for _ in range(level):
                    half = Box.of_shape(rgb.shape).coarser(2).shape[::-1]
                    rgb = np.asarray(cv2.resize(rgb, half), np.uint8)
                pictures[chunk] = rgb
    return whole, parts, pictures, whitened


def working_bytes(slide: Slide) -> int:
    """The most that a slide's working pyramid and class map can take on disk.

    It is reached by noise from edge to edge. A slide that cannot be scored takes none.
    """
    if not slide.mpp or slide.header.colour != "rgb":
        return 0
    levels = level_bounds(Resampling.for_pixel_size(slide.mpp).to_working(slide.bounds))
    pixels = sum(box.width * box.height for box in levels)
    chunks = sum(math.prod(box.coarser(CHUNK_PX).shape) for box in levels)
    return 4 * pixels + _FILES_BYTES * (chunks + len(levels))


def full_scale(slide: Slide) -> int:
    """The sample value of white. A camera may use only 8, 10, 12 or 14 of a file's 16 bits."""
    if slide.header.dtype == "uint8":
        return 255
    bounds, counts = slide.bounds, np.zeros(2**16, np.int64)
    with slide.reading() as reader:
        for y in np.linspace(0, max(bounds.height - 256, 0), 9, dtype=int).tolist():
            for x in np.linspace(0, max(bounds.width - 256, 0), 9, dtype=int).tolist():
                samples = reader.read(Box(x, y, x + 256, y + 256).clipped(bounds))
                counts += np.bincount(samples.ravel(), minlength=2**16)
    # 65535 is also what absent tiles are filled with, and a few stray pixels say nothing.
    below = counts[:-1].cumsum()
    brightest = np.searchsorted(below, 0.99 * below[-1])
    full = next((2**bits - 1 for bits in (8, 10, 12, 14) if 0 < brightest < 2**bits), 65535)
    # Scientific cameras are exposed well short of their range, and have the bits to spare.
    dim = slide.header.colour == "rgb" and 255 < brightest < 0.6 * full
    return round(int(brightest) / 0.9) if dim else full
