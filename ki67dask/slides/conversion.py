"""A lossless, full-resolution OME-Zarr copy of a slide, written in parallel and resumable."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numcodecs
import numpy as np

from ki67dask.cluster.pool import Pool
from ki67dask.errors import UsageError
from ki67dask.files import free_bytes, make_writable_folder, remove, replace_bytes, sole_writer
from ki67dask.geometry import Box
from ki67dask.listing import files_below, files_in
from ki67dask.locations import Location
from ki67dask.slides import ome_zarr
from ki67dask.slides.ome_zarr import CHUNK_PX, ZarrFormat
from ki67dask.slides.opener import PIECE_PX, Slide, is_zarr

SHARD_PX = 2048
_PROGRESS = ".converting"  # holds the lock, and a mark for each finished task


@dataclass(frozen=True)
class Conversion:
    slide: Slide
    out: Location
    zarr_format: ZarrFormat = 3

    @property
    def _identity(self) -> dict[str, Any]:
        mpp = self.slide.mpp
        return {
            "source": self.slide.fingerprint,
            "mpp": mpp and list(mpp),
            "zarr_format": self.zarr_format,
        }

    def _stored(self) -> dict[str, Any]:
        try:
            ours: Any = ome_zarr.open_group(self.out, "r").attrs.get("ki67dask", {})
        except (OSError, ValueError):
            return {}
        return dict(ours)

    def _is_ours(self, stored: dict[str, Any]) -> bool:
        wanted = ome_zarr.stamp("slide", complete=stored.get("complete", False), **self._identity)
        return bool(wanted["ki67dask"].items() <= stored.items())

    def finished(self) -> bool:
        """Whether `out` already is this conversion. Raises if it is not ours to write."""
        out = self.out
        if self.slide.path.resolve() in out.resolve().parents and is_zarr(self.slide.path):
            raise UsageError(f"{out} lies inside the slide's own store; choose a place outside it.")
        if not out.exists() or (out.is_dir() and not any(out.iterdir())):
            return False
        stored = self._stored()
        if stored.get("complete"):
            if self._is_ours(stored):
                return True
        elif (out / _PROGRESS).is_dir():
            return False
        raise UsageError(
            f"{out} exists, and is not this slide's conversion with these settings; "
            "choose another name, or move it away."
        )

    def check_room(self) -> int:
        """The bytes that the store may take. Raises if the disk has less."""
        header, bounds = self.slide.header, self.slide.bounds
        pixels = sum(box.width * box.height for box in ome_zarr.level_bounds(bounds))
        needed = pixels * header.channels * np.dtype(header.dtype).itemsize
        free = free_bytes(self.out)
        if free is None:
            return int(needed)
        free += sum(size for size, _ in files_below(self.out).values())
        if needed > free and max(header.segment) <= PIECE_PX:
            needed = round(needed * min(1, 1.25 * self._compressed_share()))
        if needed > free:
            raise UsageError(
                f"{self.out} needs about {needed / 1e9:.3g} GB, but {free / 1e9:.3g} GB is free "
                "there; free some room, or choose another disk."
            )
        return int(needed)

    def _compressed_share(self) -> float:
        """Of a sample of the slide. Glass takes little room, and most slides are mostly glass."""
        bounds, codec = self.slide.bounds, numcodecs.Blosc("zstd", 2)
        raw = packed = 0
        with self.slide.reading() as reader:
            for x, y in (
                np.random.default_rng(0).integers(bounds.shape[::-1], size=(200, 2)).tolist()
            ):
                box = Box(x, y, x + CHUNK_PX // 2, y + CHUNK_PX // 2).clipped(bounds)
                planes = np.ascontiguousarray(reader.read(box).transpose(2, 0, 1))
                raw, packed = raw + planes.nbytes, packed + len(codec.encode(planes))
        return packed / raw

    def run(self, pool: Pool, note: Callable[[str], None] = lambda _: None) -> None:
        """Write what is still missing. Each shard, or chunk, has one writer."""
        out, bounds = self.out, self.slide.bounds
        if not self.finished():
            make_writable_folder(out / _PROGRESS)
            with sole_writer(out / _PROGRESS, note):
                replace_bytes(out / _PROGRESS / "begun", b"")  # Object stores have no empty folder.
                if not self._is_ours(self._stored()):
                    self._begin()
                for file in files_below(out):
                    if file.suffix == ".partial":  # of a write that was killed
                        file.unlink()
                pieces = self.slide.pieces((SHARD_PX, SHARD_PX))
                self._level(0, partial(_copy, self.slide, out), pieces, pool)
                for level, extent in list(enumerate(ome_zarr.level_bounds(bounds)))[1:]:
                    halve = partial(ome_zarr.write_halved, out, level, sparse=False)
                    self._level(level, halve, list(extent.tiles(SHARD_PX)), pool)
                self._finish()
        self.tidy()

    def tidy(self) -> None:
        with suppress(OSError):
            remove(self.out / _PROGRESS)

    def _level(
        self, level: int, write: Callable[[Any], None], items: Sequence[Any], pool: Pool
    ) -> None:
        marks = (self.out / _PROGRESS / f"{level}-{index}.done" for index in range(len(items)))
        done = files_in(self.out / _PROGRESS)
        left = [(item, mark) for item, mark in zip(items, marks, strict=True) if mark not in done]
        pool.run(f"Writing level {level}", partial(_write_and_mark, write), left)

    def _begin(self) -> None:
        """Clear what an unfinished conversion of something else left, and make empty levels."""
        out, header = self.out, self.slide.header
        for file in files_in(out / _PROGRESS):
            if file.suffix == ".done":
                file.unlink()
        for name in [entry.name for entry in out.iterdir()]:
            if name.isdigit() or name in ("zarr.json", ".zgroup", ".zattrs", "OME"):
                remove(out / name)
        group = ome_zarr.open_group(out, "a", self.zarr_format)
        group.update_attributes(ome_zarr.stamp("slide", complete=False))
        ome_zarr.create_levels(
            group,
            self.slide.bounds,
            channels=header.channels,
            dtype=header.dtype,
            fill=int(np.iinfo(header.dtype).max),
            codec="zstd",
            shard_px=SHARD_PX if self.zarr_format == 3 else None,
        )
        group.update_attributes(ome_zarr.stamp("slide", complete=False, **self._identity))

    def _finish(self) -> None:
        slide, header = self.slide, self.slide.header
        channels: Sequence[tuple[str, str]] = ome_zarr.RGB_CHANNELS
        if header.colour != "rgb":
            channels = [(f"Channel {index + 1}", "FFFFFF") for index in range(header.channels)]
        if self.zarr_format == 2:
            ome_zarr.open_group(self.out / "OME", "a", 2)
            (self.out / "OME" / "METADATA.ome.xml").write_bytes(_ome_xml(slide, channels))
        ome = ome_zarr.ome_attributes(
            self.zarr_format,
            multiscales=ome_zarr.multiscales(slide.bounds, slide.mpp, "slide"),
            omero=ome_zarr.omero(channels, header.dtype),
        )
        facts = self._identity | {"colour": header.colour, "scale": [1.0, 1.0]}
        group = ome_zarr.open_group(self.out, "r+", self.zarr_format)
        group.update_attributes(ome | ome_zarr.stamp("slide", complete=True, **facts))


def _write_and_mark(write: Callable[[Any], None], job: tuple[Any, Location]) -> None:
    item, mark = job
    write(item)
    mark.write_bytes(b"")


def _copy(slide: Slide, out: Location, pieces: list[Box]) -> None:
    array = ome_zarr.open_level(out, 0, sparse=False)
    with slide.reading() as reader:
        for piece in pieces:
            pixels = reader.read(piece)
            for shard in piece.tiles(SHARD_PX):
                planes = pixels[shard.within(piece)].transpose(2, 0, 1)
                array[:, *shard.slices] = np.ascontiguousarray(planes)


def _ome_xml(slide: Slide, channels: Sequence[tuple[str, str]]) -> bytes:
    """QuPath shows a store as RGB only if this names its channels Red, Green and Blue."""
    root = ElementTree.Element("OME", xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06")
    sizes = (slide.bounds.width, slide.bounds.height, 1, len(channels), 1)
    pixels = ElementTree.SubElement(
        ElementTree.SubElement(root, "Image", ID="Image:0"),
        "Pixels",
        {f"Size{axis}": str(size) for axis, size in zip("XYZCT", sizes, strict=True)},
        ID="Pixels:0",
        DimensionOrder="XYZCT",
        Type=slide.header.dtype,
        BigEndian="false",
    )
    for axis, mpp in zip("XY", slide.mpp or (), strict=False):
        pixels.set(f"PhysicalSize{axis}", repr(mpp))
        pixels.set(f"PhysicalSize{axis}Unit", "µm")
    for index, (name, colour) in enumerate(channels):
        rgba = str(int.from_bytes(bytes.fromhex(colour + "FF"), signed=True))
        ElementTree.SubElement(
            pixels, "Channel", ID=f"Channel:0:{index}", Name=name, Color=rgba, SamplesPerPixel="1"
        )
    ElementTree.SubElement(pixels, "MetadataOnly")
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
