"""A slide as a picklable handle, which notices if its file is replaced."""

import hashlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ki67dask.cluster.allocator import keep_freed_memory
from ki67dask.errors import PixelSizeError, SlideError, UsageError
from ki67dask.geometry import Box, ceil_div
from ki67dask.slides.header import (
    Header,
    Pixels,
    check_limits,
    describe_box,
    segments,
)
from ki67dask.slides.pixel_size import SAME_WITHIN, check_given_mpp
from ki67dask.slides.reader_choice import as_slide_error, open_reader
from ki67dask.storage.listing import FileVersion, file_version
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.ranges import sampled_bytes

if TYPE_CHECKING:
    import xarray

PARTITION_PX = 4096


@dataclass(frozen=True)
class Slide:
    """A slide's header. It holds no open file, so tasks carry it and workers reopen the slide."""

    path: Location
    header: Header
    content_hash: str  # of its files' sizes, and ETags or samples of bytes: a copy has the same
    fingerprint: str  # of those, and the files' times
    given_mpp: float | None = None
    # Some of its files, and their fingerprint when it was opened.
    watched: tuple[tuple[Location, ...], str] = field(default=((), ""), repr=False)

    @property
    def bounds(self) -> Box:
        return self.header.bounds

    @property
    def mpp(self) -> tuple[float, float] | None:
        """A pixel's width and height in µm; None if that is unknown or implausible."""
        if self.given_mpp:
            return self.given_mpp, self.given_mpp
        stated = self.header.stated
        return (stated.x, stated.y) if stated and not stated.fault else None

    @property
    def tabled_mpp(self) -> float | None:
        """The pixel size as one number, for a table."""
        return round(math.sqrt(math.prod(self.mpp)), 6) if self.mpp else None

    @property
    def mpp_note(self) -> str:
        """A sentence if the given pixel size replaces a sound one of the file's; else ""."""
        own, given = replace(self, given_mpp=None).tabled_mpp, self.given_mpp
        if own and given and not math.isclose(own, given, rel_tol=SAME_WITHIN):
            return f"The pixel size was given as {given:.4g} µm, in place of the file's {own:.4g}."
        return ""

    @property
    def caution(self) -> str:
        return f"{self.header.caution} {self.mpp_note}".strip()

    def require_mpp(self) -> tuple[float, float]:
        if self.mpp:
            return self.mpp
        stated = self.header.stated
        fault = f"gives its pixel size as {stated.fault}" if stated else "gives no pixel size"
        raise PixelSizeError(
            f"{self.path} {fault}; give the real one in µm with --mpp, "
            "or in the manifest's mpp column."
        )

    def describe(self) -> dict[str, Any]:
        """What `info` shows. It holds nothing that could name a patient."""
        header, stated, (x, y) = self.header, self.header.stated, self.mpp or (None, None)
        return {
            "width": self.bounds.width,
            "height": self.bounds.height,
            "levels": len(header.levels),
            "level_sizes": header.levels,
            "mpp": x if x == y or not (x and y) else math.sqrt(x * y),
            "mpp_x": x,
            "mpp_y": y,
            "mpp_source": "given" if self.given_mpp else stated and stated.source,
            "mpp_fault": stated and stated.fault,
            "reader": header.reader,
            "format": header.format,
            "colour": header.colour,
            "channels": header.channels,
            "dtype": header.dtype,
            "caution": header.caution,
        }

    def read(self, box: Box | None = None) -> Pixels:
        """The full-resolution (y, x, channel) pixels of `box`, or of the whole slide."""
        with self.reading() as reader:
            return reader.read(box or self.bounds)

    def to_xarray(self, mpp: float | None = None) -> "xarray.DataArray":
        """The slide as a lazy (c, y, x) array, straight from its file. No pixel is read yet.

        Coordinates are those of pixel centres, in µm; with no pixel size, in pixels.

        Parameters
        ----------
        mpp : Average the pixels to this size, within 3%. They are never made finer. With 0.5, the
            grid is that of `prepare`. By default, the array is at full resolution.

        Examples
        --------
        >>> image = ki67dask.open_slide("slide.svs").to_xarray(mpp=2)
        >>> image.sel(x=slice(0, 100), y=slice(0, 50)).compute().shape
        (3, 25, 50)
        """
        from ki67dask.slides.resampling import Resampling

        if mpp is None:
            resampling = Resampling()
        elif 0 < mpp <= 64 * min(own := self.require_mpp()):
            resampling = Resampling.for_pixel_size(own, mpp)
        else:
            raise UsageError(
                "mpp must be above 0, and at most 64 times the slide's; for less detail, call "
                "coarsen on the array."
            )
        block = Box.around(self.partitions(resampling.source_px)[0])
        return resampling.to_xarray(self.reading, self.header, self.mpp, block)

    @contextmanager
    def reading(self, *, check: bool = True) -> Iterator["_CheckedReader"]:
        """Open the slide for one task. Its thread keeps a large tiled one, or a small picture.

        At the end, it raises if the file is no longer the one that `open_slide` saw. Without
        `check`, the caller sees to that, which saves each task a request to a bucket.
        """
        keep_freed_memory()
        key, reader = _kept.__dict__.pop("slide", (None, None))
        if reader and key != (self.path, self.fingerprint):
            reader.close()
            reader = None
        reader = reader or _CheckedReader(self, 0)
        keep = False
        try:
            yield reader
            if check:
                self.check_unchanged()
            large = min(self.bounds.shape) > 2 * PARTITION_PX
            keep = max(self.header.segment) <= PARTITION_PX and (
                large or self.header.reader == "pillow"
            )
        finally:
            if keep:
                _kept.slide = (self.path, self.fingerprint), reader
            else:
                reader.close()

    def open_level(self, level: int) -> "_CheckedReader":
        """A reader of one of `header.levels`, in that level's pixels, for the caller to close.

        The scanner made the lower levels, so they are for display, and never for measuring.
        """
        self.check_unchanged()
        return _CheckedReader(self, level, each_read=isinstance(self.path, Path))

    def check_unchanged(self, *, every_file: bool = False) -> None:
        """Raise if the slide was replaced since it was opened, so that two are never blended.

        `every_file` lists the whole of a store, which is too slow for each task.
        """
        files, then = self.watched
        with as_slide_error(self.path, "it cannot be read"):
            try:
                changed = bool(files) and _watch(self.header, files) != (files, then)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                changed = True
        if every_file and not changed and self.header.format == "ome-zarr":
            changed = open_slide(self.path).fingerprint != self.fingerprint
        if changed:
            raise _replaced(self.path)

    def partitions(self, unit: tuple[int, int]) -> list[list[Box]]:
        """Cut the slide, at multiples of (width, height) `unit`, into the boxes each task reads.

        They follow the file's layout, so that little is decoded twice: squares of a tiled image,
        bands of a striped one, and one task for an image that is stored in one piece.
        """
        bounds, (segment_width, segment_height) = self.bounds, self.header.segment
        width, height = (side * max(1, round(PARTITION_PX / side)) for side in unit)
        if segment_width > PARTITION_PX:
            width = bounds.width
            height = unit[1] * max(1, PARTITION_PX**2 // (width * unit[1]))
        boxes = [box.clipped(bounds) for _, _, box in segments(bounds, (width, height))]
        together = 1
        if segment_width * segment_height > PARTITION_PX**2:
            together = ceil_div(segment_height, height) * ceil_div(bounds.width, width)
        return [boxes[start : start + together] for start in range(0, len(boxes), together)]


_kept = threading.local()


class _CheckedReader:
    def __init__(self, slide: Slide, level: int, *, each_read: bool = False) -> None:
        self._slide, self._each_read = slide, each_read
        with self._blaming_a_change():
            self._reader = open_reader(slide.path, level)
        self.header, self.close = self._reader.header, self._reader.close
        if not level and repr(self.header) != repr(slide.header):
            self.close()
            raise _replaced(slide.path)

    @contextmanager
    def _blaming_a_change(self) -> Iterator[None]:
        """A file that is being written over looks damaged."""
        try:
            yield
        except SlideError:
            self._slide.check_unchanged()
            raise

    @contextmanager
    def _explaining(self, box: Box) -> Iterator[None]:
        what = f"{describe_box(box)} cannot be decoded"
        with self._blaming_a_change(), as_slide_error(self._slide.path, what):
            yield

    def read(self, box: Box) -> Pixels:
        with self._explaining(box):
            pixels = self._reader.read(box)
        if self._each_read:
            self._slide.check_unchanged()
        return pixels

    def prefetch(self, boxes: Sequence[Box]) -> None:
        with self._explaining(Box.around(boxes)):
            self._reader.prefetch(boxes)

    def read_parts(self, whole: Box, parts: Sequence[Box]) -> Iterator[Pixels]:
        """The `parts` of a box, row by row. If rows share no tile, one at a time is in memory."""
        apart = not any(p.y0 % self.header.segment[1] for p in parts if p.y0 > whole.y0)
        rows = groupby(parts, lambda p: replace(whole, y0=p.y0, y1=p.y1) if apart else whole)
        self.prefetch([whole])
        for row, own in rows:
            pixels = self.read(row)
            yield from (pixels[part.within(row)] for part in own)


def open_slide(path: AnyPath | Slide, *, mpp: float | None = None) -> Slide:
    """Read a slide's header, and check that its file is complete. No pixel is decoded.

    Parameters
    ----------
    path : A slide or picture, an OME-Zarr store, or a DICOM folder or any one of its files;
        as a path or a URL. A `Slide` is opened again, with its pixel size.
    mpp : The pixel size in µm, in place of the file's.

    Examples
    --------
    >>> ki67dask.open_slide("slide.svs").mpp
    (0.5, 0.5)
    """
    if isinstance(path, Slide):
        return open_slide(path.path, mpp=path.given_mpp if mpp is None else mpp)
    path = locate(path)
    if not path.exists():
        raise UsageError(f"There is no file or folder at {path}; check the path.")
    if mpp is not None:
        check_given_mpp(mpp)
    with closing(open_reader(path)) as reader, as_slide_error(path, "it cannot be read"):
        check_limits(path, reader.header)
        reader.check_complete()
        header, versions = reader.header, reader.file_versions
        watched = _watch(header, reader.watched, lambda f: versions.get(f) or file_version(f))
        return Slide(path, header, *_digests(header, versions), mpp, watched)


def _replaced(path: Location) -> SlideError:
    return SlideError(
        f"{path} was changed, replaced or removed while it was being read; once it is in place, "
        "run the command again, or in Python open it again."
    )


def _watch(
    header: Header,
    files: Sequence[Location],
    version: Callable[[Location], FileVersion] = file_version,
) -> tuple[tuple[Location, ...], str]:
    return tuple(files), _digests(header, {file: version(file) for file in files})[1]


def _digests(header: Header, versions: dict[Location, FileVersion]) -> tuple[str, str]:
    without_times = [
        version[0] if isinstance(file, Path) else version for file, version in versions.items()
    ]
    digest = hashlib.sha256(repr((header, without_times)).encode())
    # Sample the bytes too: files from an archive share a time, and uncompressed ones a size.
    for path in list(versions)[:: max(1, len(versions) // 8)]:
        if isinstance(path, Path):
            digest.update(sampled_bytes(path, versions[path][0]))
    content_hash = digest.hexdigest()
    digest.update(repr(list(versions.values())).encode())
    return content_hash, digest.hexdigest()
