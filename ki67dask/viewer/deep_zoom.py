"""A slide as JPEG tiles at every halving of its resolution, for display.

A tile comes straight from the file's nearest level if that takes little decoding. The others (the
overview of a file with one level, and all of a file that is not cut into tiles) are made once, in
the background, and kept in an unnamed temporary file. Until then they come from a preview.
"""

import math
import os
import tempfile
import threading
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, filterfalse
from multiprocessing.pool import ThreadPool
from typing import Any

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from ki67dask.errors import SlideError
from ki67dask.geometry import Box
from ki67dask.slides.header import Pixels
from ki67dask.slides.opener import Slide
from ki67dask.slides.resampling import to_eight_bits
from ki67dask.slides.working import full_scale

TILE_PX = 512
_DIRECT_PX = 2200  # the side of the most that is decoded while a viewer waits for one tile
_PREVIEW_PX = 2048
_UNREAD_GREY = 235
_THREADS = min(4, ((os.cpu_count() or 1) + 1) // 2)  # The browser needs cores too.


@dataclass(frozen=True)
class Tile:
    """A square of the grid from the slide's origin. Its pixels are 2**`zoom` of the source's."""

    zoom: int
    column: int
    row: int

    @property
    def step(self) -> float:
        return 2.0**self.zoom

    @property
    def area(self) -> Box:
        """In the source's pixels."""
        cell = Box(self.column, self.row, self.column + 1, self.row + 1)
        return cell.finer(round(TILE_PX * self.step))

    def size(self, bounds: Box) -> tuple[int, int]:
        """Its width and height, which the slide's far edges cut short."""
        part = self.area.clipped(bounds)
        return math.ceil(part.width / self.step), math.ceil(part.height / self.step)

    def centres(self, bounds: Box) -> list[NDArray[np.float64]]:
        """The x of each of its columns and the y of each row, in the source's pixels."""
        sides = zip((self.area.x0, self.area.y0), self.size(bounds), strict=True)
        return [start + (np.arange(count) + 0.5) * self.step for start, count in sides]


def top_zoom(bounds: Box) -> int:
    """The zoom at which one tile holds the slide."""
    return ((max(bounds.shape) - 1) // TILE_PX).bit_length()


class DeepZoom:
    """Any thread may ask for tiles. `thumbnail` is an RGB picture of the whole slide."""

    def __init__(self, slide: Slide, thumbnail: NDArray[np.uint8] | None = None) -> None:
        self.slide, self._bounds = slide, slide.bounds
        self.progress = 0.0  # 1 when no tile comes from the preview any more
        self.fault = ""
        self._white = full_scale(slide)
        self._untiled = max(slide.header.segment) > _DIRECT_PX
        self._idle: dict[int, list[Any]] = defaultdict(list)  # readers, by level
        self._factors = {0: 1.0} | ({} if self._untiled else self._lower_levels())
        self._lock, self._closed = threading.Lock(), False
        self._file = tempfile.TemporaryFile(prefix="ki67dask-")  # noqa: SIM115
        self._kept: dict[Tile, tuple[int, int]] = {}  # where in the file, and how long
        self._preview_step = max(1.0, max(self._bounds.shape) / _PREVIEW_PX)
        self._preview = cv2.resize(
            np.full((1, 1, 3), _UNREAD_GREY, np.uint8) if thumbnail is None else thumbnail,
            self._in_preview(self._bounds).shape[::-1],
        )
        self._maker = threading.Thread(target=self._make_all, daemon=True)
        self._maker.start()

    def wait(self, seconds: float | None = None) -> None:
        self._maker.join(seconds)

    def jpeg(self, tile: Tile) -> bytes:
        with self._lock:
            if place := self._kept.get(tile):
                self._file.seek(place[0])
                return self._file.read(place[1])
        if self._is_direct(tile.zoom):
            return encoded(self._read(tile))
        part = self._preview[self._in_preview(tile.area.clipped(self._bounds)).slices]
        return encoded(_resized(part, tile.size(self._bounds)))

    def rgb(self, box: Box, zoom: int) -> NDArray[np.uint8]:
        """A box of the picture at this zoom, in its own pixels."""
        joined = np.empty((*box.shape, 3), np.uint8)
        for part in box.tiles(TILE_PX):
            tile = Tile(zoom, part.x0 // TILE_PX, part.y0 // TILE_PX)
            direct = tile not in self._kept and self._is_direct(zoom)
            pixels = self._read(tile) if direct else simplejpeg.decode_jpeg(self.jpeg(tile))
            joined[part.within(box)] = pixels[part.within(tile.area.coarser(2**zoom))]
        return joined

    def close(self) -> None:
        with self._lock:
            self._closed, self._kept = True, {}
            self._file.close()
            for reader in chain.from_iterable(self._idle.values()):
                reader.close()
            self._idle.clear()

    def _lower_levels(self) -> dict[int, float]:
        """The file's levels that show the same area as its first, and how much coarser each is."""
        factors, whole = {}, np.array(self.slide.header.levels[0])
        for level, size in list(enumerate(self.slide.header.levels))[1:]:
            near = whole.max() / size[whole.argmax()]
            # Sizes are rounded, so a whole factor that fits them is the true one.
            for factor in (2.0 ** round(math.log2(near)), round(near), near):
                if np.abs(whole / factor - size).max() < 1.5:
                    try:
                        self._idle[level].append(self.slide.open_level(level))
                        factors[level] = float(factor)
                    except SlideError:
                        pass  # A finer level is used instead.
                    break
        return factors

    def _level_for(self, zoom: int) -> int:
        fine_enough = [n for n, factor in self._factors.items() if factor <= 1.05 * 2**zoom]
        return max(fine_enough, key=self._factors.__getitem__)

    def _is_direct(self, zoom: int) -> bool:
        side = min(TILE_PX << zoom, max(self._bounds.shape))
        return not self._untiled and side / self._factors[self._level_for(zoom)] <= _DIRECT_PX

    def _read(self, tile: Tile) -> NDArray[np.uint8]:
        level, area = self._level_for(tile.zoom), tile.area.clipped(self._bounds)
        factor, (width, height) = self._factors[level], self.slide.header.levels[level]
        box = _scaled(area, factor, Box(0, 0, width, height))
        with self._lock:
            reader = self._idle[level].pop() if self._idle[level] else None
        reader = reader or self.slide.open_level(level)
        try:
            return _resized(self._rgb(reader.read(box)), tile.size(self._bounds))
        finally:
            with self._lock:
                if self._closed:
                    reader.close()
                else:
                    self._idle[level].append(reader)

    def _rgb(self, pixels: Pixels) -> NDArray[np.uint8]:
        samples = np.atleast_3d(to_eight_bits(pixels, self._white))
        return samples[..., :3] if samples.shape[2] >= 3 else samples[..., [0, 0, 0]]

    def _in_preview(self, area: Box) -> Box:
        sides = (max(1, round(side / self._preview_step)) for side in self._bounds.shape[::-1])
        return _scaled(area, self._preview_step, Box(0, 0, *sides))

    def _make_all(self) -> None:
        try:
            if self._untiled:
                self._cut_into_tiles()
            for zoom in filterfalse(self._is_direct, range(1, top_zoom(self._bounds) + 1)):
                cells = self._bounds.coarser(TILE_PX << zoom).tiles(1)
                with ThreadPool(_THREADS) as threads:  # They are daemons: Python may end at once.
                    tiles = (Tile(zoom, cell.x0, cell.y0) for cell in cells)
                    list(threads.imap(self._join_children, tiles))
        except (SlideError, OSError) as error:
            self.fault = f"Only a preview of part of this slide can be shown: {error}"
        finally:
            self.progress = 1.0

    def _cut_into_tiles(self) -> None:
        with closing(self.slide.open_level(0)) as reader:
            for box in chain.from_iterable(self.slide.partitions((TILE_PX, TILE_PX))):
                rgb = self._rgb(reader.read(box))
                for part in box.tiles(TILE_PX):
                    self._keep(
                        Tile(0, part.x0 // TILE_PX, part.y0 // TILE_PX), rgb[part.within(box)]
                    )

    def _join_children(self, tile: Tile) -> None:
        area = tile.area.clipped(self._bounds).coarser(2 ** (tile.zoom - 1))
        self._keep(tile, _resized(self.rgb(area, tile.zoom - 1), tile.size(self._bounds)))

    def _keep(self, tile: Tile, rgb: NDArray[np.uint8]) -> None:
        content, area = encoded(rgb), tile.area.clipped(self._bounds)
        with self._lock:
            if self._closed:
                raise SlideError("it was closed")
            start = self._file.seek(0, 2)
            self._file.write(content)
            self._kept[tile] = start, len(content)
        if tile.step <= self._preview_step:
            place = self._in_preview(area)
            self._preview[place.slices] = _resized(rgb, place.shape[::-1])
        # Nearly all the work is in the first zoom to be made, which goes row by row.
        done = area.y0 * self._bounds.width + area.x1 * area.height
        self.progress = max(self.progress, 0.99 * done / math.prod(self._bounds.shape))


def _scaled(area: Box, factor: float, bounds: Box) -> Box:
    """`area` in the pixels of `bounds`, which are `factor` times as wide; never empty."""
    x0, y0, x1, y1 = (round(side / factor) for side in (area.x0, area.y0, area.x1, area.y1))
    x0, y0 = min(x0, bounds.x1 - 1), min(y0, bounds.y1 - 1)
    return Box(x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)).clipped(bounds)


def _resized(rgb: NDArray[Any], size: tuple[int, int]) -> NDArray[np.uint8]:
    method = cv2.INTER_AREA if size[0] <= rgb.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(rgb, size, interpolation=method), np.uint8)


def encoded(rgb: NDArray[np.uint8]) -> bytes:
    # Full chroma keeps the edge between a brown nucleus and a blue one.
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), 90, colorsubsampling="444"))
