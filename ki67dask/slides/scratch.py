"""A working image that only one run will read: a file of pixels for each chunk with tissue.

Zarr takes several times as long to write and read a chunk as the disk's cache does.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from imagecodecs import lz4_decode, lz4_encode
from numpy.typing import NDArray

from ki67dask.cluster.allocator import keep_freed_memory
from ki67dask.geometry import Box
from ki67dask.slides.raster import Raster
from ki67dask.storage.locations import Location
from ki67dask.storage.threads import map_in_threads


def write_chunk(folder: Location, chunk: Box, rgb: NDArray[np.uint8], *, smooth: bool) -> None:
    """Only a `smooth` chunk repays compression. A file's size tells whether it had any."""
    raw = rgb.tobytes()
    content = min(raw, bytes(lz4_encode(raw, level=8)), key=len) if smooth else raw
    _file(folder, chunk).write_bytes(content)


def _file(folder: Location, chunk: Box) -> Location:
    return folder / f"{chunk.y0}-{chunk.x0}"


@dataclass(frozen=True, eq=False)
class ScratchImage(Raster):
    folder: Location
    marked: NDArray[np.bool_]  # the chunks that were written

    def read(self, box: Box) -> NDArray[np.uint8]:
        """(y, x, 3) pixels; white outside the image, and where glass was left out."""
        keep_freed_memory()
        pixels, chunks = (
            np.full((*box.shape, 3), 255, np.uint8),
            self.chunks_under(box, self.marked),
        )

        def place(chunk: Box) -> None:
            content, size = _file(self.folder, chunk).read_bytes(), 3 * chunk.width * chunk.height
            rgb = np.frombuffer(
                content if len(content) == size else lz4_decode(content, out=size), np.uint8
            )
            both = chunk.clipped(box)
            pixels[both.within(box)] = rgb.reshape(*chunk.shape, 3)[both.within(chunk)]

        in_turn = isinstance(self.folder, Path)
        map_in_threads(place, chunks, fewest=len(chunks) + 1 if in_turn else 2)
        return pixels
