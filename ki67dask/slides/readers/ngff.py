"""OME-Zarr 0.4 and 0.5, written by ki67dask or by another tool."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from ki67dask.errors import SlideError
from ki67dask.geometry import Box
from ki67dask.slides.header import (
    Header,
    Pixels,
    Reader,
    damaged,
    describe_box,
    segments,
    several_images,
)
from ki67dask.slides.ome_zarr import check_stamp, open_group
from ki67dask.slides.pixel_size import MICROMETRES, StatedSize
from ki67dask.slides.readers.samples import NOT_THE_SLIDE, read_channels
from ki67dask.storage.listing import FileVersion, files_below
from ki67dask.storage.locations import Location


class NgffReader(Reader):
    def __init__(self, path: Location, level: int = 0) -> None:
        self._path = path
        group = open_group(path, "r")
        stamp = check_stamp(path, dict(group.attrs))
        if stamp.get("kind") == "classes":
            raise SlideError(f"{path} is a class map that ki67dask wrote; give the slide itself.")
        if "bioformats2raw.layout" in _ome(group):
            group = _scan_of(path, group)
        ome = _ome(group)
        if not ome.get("multiscales"):
            raise SlideError(f"{path} is Zarr but not an OME-Zarr image; give an image's store.")
        scales = ome["multiscales"][0]
        levels: list[Any] = [group[dataset["path"]] for dataset in scales["datasets"]]
        self._array = array = levels[level]
        self._axes = [
            "c" if axis.get("type") == "channel" else axis["name"].lower()
            for axis in scales["axes"]
        ]
        sizes = dict(zip(self._axes, array.shape, strict=True))
        if any(size > 1 and axis not in "cyx" for axis, size in sizes.items()):
            raise several_images(path, "a stack of images")
        names = [c.get("label", "") for c in ome.get("omero", {}).get("channels", [])]
        count = sizes.get("c", 1)
        colour, self._order = read_channels(names if len(names) == count else [""] * count)
        x, y = self._axes.index("x"), self._axes.index("y")
        self.header = Header(
            reader="zarr",
            format="ome-zarr",
            levels=tuple((one.shape[x], one.shape[y]) for one in levels),
            segment=(array.chunks[x], array.chunks[y]),
            stated=_stated_size(scales, (x, y), checked=bool(stamp)),
            colour=stamp.get("colour", colour),
            channels=len(self._order),
            dtype=array.dtype.name,
        )
        self._dense = stamp.get("kind") == "slide"

    @cached_property
    def file_versions(self) -> dict[Location, FileVersion]:
        """From one listing: a store has too many files for one request each."""
        return files_below(self._path / self._array.path)

    @property
    def watched(self) -> list[Location]:
        """Of a large or remote store, the array's metadata, which sorts first or last."""
        files = list(self.file_versions)
        return files if isinstance(self._path, Path) and len(files) < 256 else [files[0], files[-1]]

    def check_complete(self) -> None:
        """`convert` writes every chunk. Other tools may omit a chunk, but in all channels."""
        if self._dense or self.header.colour == "rgb":
            for box, files in self._chunk_files(self.header.bounds):
                stored = [file in self.file_versions for file in files]
                if not all(stored) and (self._dense or any(stored)):
                    raise damaged(self._path, f"the file for {describe_box(box)} is missing")

    def _chunk_files(self, box: Box) -> Iterator[tuple[Box, list[Location]]]:
        """Each chunk or shard that `box` touches, and where each channel's file would be."""
        array, folder = self._array, self._path / self._array.path
        unit = dict(zip(self._axes, array.shards or array.chunks, strict=True))
        channels = {channel // unit.get("c", 1) for channel in self._order}
        for column, row, chunk in segments(box, (unit["x"], unit["y"])):
            places = [{"c": channel, "y": row, "x": column} for channel in channels]
            indices = [tuple(at.get(axis, 0) for axis in self._axes) for at in places]
            keys = map(array.metadata.encode_chunk_key, indices)
            yield chunk.clipped(box), [folder / key for key in keys]

    def read(self, box: Box) -> Pixels:
        window = {"c": slice(None), "y": box.slices[0], "x": box.slices[1]}
        samples = self._array[tuple(window.get(axis, 0) for axis in self._axes)]
        kept = [axis for axis in self._axes if axis in window]
        samples = np.atleast_3d(samples.transpose([kept.index(a) for a in "yxc" if a in kept]))
        planes = [samples[..., channel] for channel in self._order]
        pixels = np.stack(planes, axis=-1, dtype=self.header.dtype)
        fill, white = self._array.fill_value or 0, np.iinfo(pixels.dtype).max
        if self.header.colour == "rgb" and fill != white:
            for part, files in self._chunk_files(box):
                chunk = pixels[part.within(box)]
                if (chunk[0] == fill).all() and not any(file.is_file() for file in files):
                    chunk[:] = white
        return pixels


def _ome(group: zarr.Group) -> dict[str, Any]:
    """Version 0.5 keeps its metadata under "ome", and 0.4 at the top."""
    attributes: dict[str, Any] = dict(group.attrs)
    return dict(attributes.get("ome", attributes))


def _scan_of(path: Location, root: zarr.Group) -> zarr.Group:
    """bioformats2raw keeps the scan, the label and the macro image as numbered groups."""
    scans = [
        series
        for name, series in root.groups()
        if name.isdigit()
        and not NOT_THE_SLIDE.search(_ome(series)["multiscales"][0].get("name") or "")
    ]
    if len(scans) != 1:
        raise SlideError(
            f"{path} holds {len(scans)} scans; give one of the numbered folders inside it."
        )
    return scans[0]


def _stated_size(scales: Any, axes: tuple[int, int], *, checked: bool) -> StatedSize | None:
    units = [scales["axes"][axis].get("unit") for axis in axes]
    if not all(unit in MICROMETRES for unit in units):
        return None
    steps = [
        step["scale"]
        for owner in (scales["datasets"][0], scales)
        for step in owner.get("coordinateTransformations") or []
        if step["type"] == "scale"
    ]
    x, y = (
        math.prod(step[axis] for step in steps) * MICROMETRES[unit]
        for axis, unit in zip(axes, units, strict=True)
    )
    return StatedSize(x, y, "OME-Zarr scale", checked)
