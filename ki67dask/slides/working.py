"""The working pyramid: a slide at the analysis resolution, in 8-bit RGB, without its glass.

It is made from full resolution in one pass, never from the file's own lower levels. So damage
anywhere is found, and a converted slide scores exactly as its source does.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.pool import Pool
from ki67dask.geometry import Box
from ki67dask.slides import ome_zarr
from ki67dask.slides.header import Pixels
from ki67dask.slides.ome_zarr import CHUNK_PX
from ki67dask.slides.opener import Slide
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.shading import Shading
from ki67dask.slides.survey import Survey, survey_chunk, survey_whitened
from ki67dask.slides.unscanned import unscanned
from ki67dask.storage.files import move, remove
from ki67dask.storage.locations import Location

ANALYSIS_MPP = 0.5
_FILES_BYTES = 2**15  # for each chunk and level: padding, metadata, folders and part-filled blocks


@dataclass(frozen=True)
class Resampling:
    """Each chunk of the pyramid is the average of a whole number of source pixels."""

    source_px: tuple[int, int]  # the width and height of a chunk in the source

    @classmethod
    def for_pixel_size(cls, mpp: tuple[float, float], finest: float = ANALYSIS_MPP) -> "Resampling":
        wanted = max(finest, min(mpp))

        def side(own: float) -> int:
            factor = wanted / own
            # A whole factor is faster and sharper, and 3% makes no difference to the count.
            whole = round(factor)
            return (
                CHUNK_PX * whole
                if abs(factor - whole) < 0.03 * factor
                else round(CHUNK_PX * factor)
            )

        return cls((side(mpp[0]), side(mpp[1])))

    @property
    def scale(self) -> tuple[float, float]:
        return self.source_px[0] / CHUNK_PX, self.source_px[1] / CHUNK_PX

    def to_working(self, box: Box) -> Box:
        """For a box that starts on the chunk grid."""

        def end(source: int, side: int) -> int:
            chunks, rest = divmod(source, side)
            return chunks * CHUNK_PX + (rest and max(1, round(rest * CHUNK_PX / side)))

        width, height = self.source_px
        return Box(end(box.x0, width), end(box.y0, height), end(box.x1, width), end(box.y1, height))

    def to_source(self, chunk: Box) -> Box:
        width, height = self.source_px
        x, y = chunk.x0 // CHUNK_PX * width, chunk.y0 // CHUNK_PX * height
        return Box(x, y, x + width, y + height)


def write_working_pyramid(
    slide: Slide,
    path: Location,
    pool: Pool,
    resampling: Resampling | None = None,
    *,
    shading: Shading | None = None,
) -> tuple[Pyramid, Survey]:
    """Write the pyramid of an RGB or greyscale slide at `path`, and survey it on the way.

    With a `resampling` of the caller's, the slide needs no pixel size.
    """
    resampling, mpp = resampling or Resampling.for_pixel_size(slide.require_mpp()), slide.mpp
    scale, bounds = resampling.scale, resampling.to_working(slide.bounds)
    pyramid = Pyramid(path, bounds, mpp and (mpp[0] * scale[0], mpp[1] * scale[1]), scale)
    group = ome_zarr.open_group(path, "w-", 3)
    group.update_attributes(ome_zarr.stamp("working", complete=False))
    ome_zarr.create_levels(group, bounds, channels=3, dtype="uint8", fill=255, codec="lz4")

    full = 255
    if slide.header.dtype != "uint8":
        (full,) = pool.run("Finding the bit depth", full_scale, [slide])
    survey, written = Survey(bounds), []
    task = partial(_read_slide, slide, resampling, shading, path, full)
    for part, chunks in pool.map("Reading the slide", task, slide.pieces(resampling.source_px)):
        survey.add(part)
        written += chunks
    ome_zarr.write_lower_levels(path, bounds, written, pool)
    ome = ome_zarr.ome_attributes(
        3,
        multiscales=ome_zarr.multiscales(bounds, pyramid.mpp, "working pyramid"),
        omero=ome_zarr.omero(ome_zarr.RGB_CHANNELS, "uint8"),
    )
    group.update_attributes(
        ome | ome_zarr.stamp("working", complete=True, mpp=pyramid.mpp, scale=scale)
    )
    return pyramid, survey


def working_bytes(slide: Slide) -> int:
    """The most that a slide's working pyramid and class map can take on disk.

    It is reached by noise from edge to edge. A slide that cannot be scored takes none.
    """
    if not slide.mpp or slide.header.colour != "rgb":
        return 0
    levels = ome_zarr.level_bounds(Resampling.for_pixel_size(slide.mpp).to_working(slide.bounds))
    pixels = sum(box.width * box.height for box in levels)
    chunks = sum(math.prod(box.coarser(CHUNK_PX).shape) for box in levels)
    return 4 * pixels + _FILES_BYTES * (chunks + len(levels))


def detach_labels(store: Location, name: str, target: Location) -> None:
    """Move the label image `name` out of `store`, to stand alone at the absent `target`."""
    move(store / "labels" / name, target)
    image = ome_zarr.open_group(target, "r+", 3)
    ome: Any = image.attrs["ome"]
    ome["image-label"].pop("source", None)
    image.update_attributes({"ome": ome})
    labels = ome_zarr.open_group(store / "labels", "r+", 3)
    listed: Any = labels.attrs["ome"]
    if others := [other for other in listed["labels"] if other != name]:
        labels.update_attributes(ome_zarr.ome_attributes(3, labels=others))
    else:
        remove(store / "labels")


def full_scale(slide: Slide) -> int:
    """The file's white. Of 16 bits, its camera may have filled only 8, 10, 12 or 14."""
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
    return next((2**bits - 1 for bits in (8, 10, 12, 14) if 0 < brightest < 2**bits), 65535)


def to_eight_bits(pixels: Pixels, full: int) -> NDArray[np.uint8]:
    scaled = pixels if pixels.dtype == np.uint8 else cv2.convertScaleAbs(pixels, alpha=255 / full)
    return np.asarray(scaled, np.uint8)


def _read_slide(
    slide: Slide,
    resampling: Resampling,
    shading: Shading | None,
    path: Location,
    full: int,
    pieces: list[Box],
) -> tuple[Survey, list[Box]]:
    array = ome_zarr.open_level(path, 0, sparse=False)
    whole = Box(pieces[0].x0, pieces[0].y0, pieces[-1].x1, pieces[-1].y1)
    survey, written = Survey(resampling.to_working(whole)), []
    with slide.reading() as reader:
        for piece in pieces:
            chunks = list(resampling.to_working(piece).tiles(CHUNK_PX))
            sources = [resampling.to_source(chunk).clipped(piece) for chunk in chunks]
            for chunk, pixels in zip(chunks, reader.read_parts(piece, sources), strict=True):
                rgb = _working_pixels(pixels, chunk, full)
                black = unscanned(rgb)
                rgb = shading.corrected(rgb, chunk) if shading else rgb
                if black is None:
                    part = survey_chunk(rgb, chunk)
                else:
                    part = survey_whitened(rgb, black, chunk)
                survey.add(part)
                if not part.bare:
                    array[:, *chunk.slices] = ome_zarr.planes_of(rgb)
                    written.append(chunk)
    return survey, written


def _working_pixels(source: Pixels, chunk: Box, full: int) -> NDArray[np.uint8]:
    pixels = to_eight_bits(source, full)
    size = (chunk.width, chunk.height)
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return np.asarray(small if small.ndim == 3 else cv2.merge([small] * 3), np.uint8)
