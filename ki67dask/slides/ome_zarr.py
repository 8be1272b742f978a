"""Writing OME-Zarr: its arrays, its metadata, its lower levels, and ki67dask's stamp.

Arrays are (channel, y, x). Each level halves the one before, rounding up, so no edge is lost.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import cv2
import numcodecs
import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

from ki67dask.cluster.tasks import run_tasks
from ki67dask.errors import SlideError, UsageError
from ki67dask.geometry import Box
from ki67dask.slides.raster import CHUNK_PX, level_bounds
from ki67dask.storage.locations import Location

FORMAT_VERSION = 1
# On scanned tissue, zstd's next level saves 4% of the space, and takes over three times as long.
BLOSC: dict[str, Any] = {"clevel": 1, "blocksize": 2**17}
ZarrFormat = Literal[2, 3]
RGB_CHANNELS = (("Red", "FF0000"), ("Green", "00FF00"), ("Blue", "0000FF"))


def check_zarr_format(zarr_format: int) -> None:
    if zarr_format not in (2, 3):
        raise UsageError("--zarr-format must be 2 (for QuPath) or 3.")


def stamp(kind: str, *, complete: bool, **facts: Any) -> dict[str, Any]:
    """The attributes that mark a store as written by ki67dask. `complete` is set last of all."""
    entry = {"format_version": FORMAT_VERSION, "kind": kind, "complete": complete}
    return {"ki67dask": entry | facts}


def check_stamp(path: Location, attributes: dict[str, Any]) -> dict[str, Any]:
    """The stamp, or {} for another tool's store. Raises if the store is too new or unfinished."""
    entry: dict[str, Any] = attributes.get("ki67dask", {})
    if entry and entry["format_version"] > FORMAT_VERSION:
        raise SlideError(f"{path} is from a newer ki67dask; upgrade ki67dask.")
    if entry and not entry["complete"]:
        raise SlideError(f"{path} is half-written; run the same command again to finish it.")
    return entry


def _store(path: Location) -> Any:
    """Given a URL, Zarr would make a file system of its own, without the checks of `path.fs`."""
    return path if isinstance(path, Path) else path.fs.get_mapper(path.path)


def open_group(
    path: Location, mode: Any = "r+", zarr_format: ZarrFormat | None = None
) -> zarr.Group:
    return zarr.open_group(_store(path), mode=mode, zarr_format=zarr_format)


def open_level(path: Location, level: int, mode: Any = "r+", *, sparse: bool = True) -> Any:
    """A level's array. If `sparse`, a chunk that is all fill value is not written."""
    store = _store(path / str(level))
    return zarr.open_array(store, mode=mode).with_config({"write_empty_chunks": not sparse})


def create_levels(
    group: zarr.Group,
    levels: Sequence[Box],
    *,
    channels: int,
    dtype: str,
    fill: int,
    codec: Literal["lz4", "zstd"],
    shard_px: int | None = None,
) -> None:
    version_3 = group.metadata.zarr_format == 3
    compressor: Any = (
        BloscCodec(cname=codec, shuffle="shuffle", **BLOSC)
        if version_3
        else numcodecs.Blosc(cname=codec, **BLOSC)
    )
    for level, box in enumerate(levels):
        group.create_array(
            str(level),
            shape=(channels, *box.shape),
            dtype=dtype,
            chunks=(channels, CHUNK_PX, CHUNK_PX),
            shards=(channels, shard_px, shard_px) if shard_px else None,
            fill_value=fill,
            compressors=compressor,
            dimension_names=("c", "y", "x") if version_3 else None,
            chunk_key_encoding={"name": "default" if version_3 else "v2", "separator": "/"},
        )


def read_box(array: Any, box: Box) -> NDArray[Any]:
    """(channel, y, x) samples, with the fill value where `box` reaches outside the array."""
    inside = box.clipped(Box.of_shape(array.shape[1:]))
    if inside == box:
        return np.asarray(array[:, *box.slices])
    samples = np.full((array.shape[0], *box.shape), array.fill_value, array.dtype)
    if not inside.empty:
        samples[:, *inside.within(box)] = array[:, *inside.slices]
    return samples


def planes_of(pixels: NDArray[Any]) -> NDArray[Any]:
    """(y, x, channel) pixels as the (channel, y, x) samples of an array."""
    return np.ascontiguousarray(pixels.transpose(2, 0, 1))


def write_box(array: Any, box: Box, samples: NDArray[Any]) -> None:
    """Fill a box that starts on the grid of chunks."""
    # Zarr's check for empty chunks is slower than writing, so skip it if no chunk starts empty.
    if not (samples[:, ::CHUNK_PX, ::CHUNK_PX] == array.fill_value).all(axis=0).any():
        array = array.with_config({"write_empty_chunks": True})
    array[:, *box.slices] = samples


def halve(samples: NDArray[Any]) -> NDArray[Any]:
    """The rounded mean of each 2 × 2 of a (channel, y, x) array; an odd edge counts twice."""
    _, height, width = samples.shape
    if height % 2 or width % 2:
        samples = np.pad(samples, ((0, 0), (0, height % 2), (0, width % 2)), "edge")
    return np.stack([cv2.resize(plane, None, None, 0.5, 0.5, cv2.INTER_AREA) for plane in samples])


def write_halved(
    path: Location, level: int, box: Box, *, labels: bool = False, sparse: bool = True
) -> None:
    """Fill a box of `level` from the level before. Labels are sampled, and not averaged."""
    finer = open_level(path, level - 1, "r")
    samples = read_box(finer, box.finer(2).clipped(Box.of_shape(finer.shape[1:])))
    halved = samples[:, ::2, ::2] if labels else halve(samples)
    write_box(open_level(path, level, sparse=sparse), box, halved)


def write_lower_levels(path: Location, bounds: Box, written: Sequence[Box]) -> None:
    """Fill the lower levels of a sparse, unsharded store, above the `written` boxes of level 0."""
    for level, extent in list(enumerate(level_bounds(bounds)))[1:]:
        cells = {cell for box in written for cell in box.coarser(2048 * 2**level).tiles(1)}
        boxes = [cell.finer(2048).clipped(extent) for cell in sorted(cells)]
        run_tasks("Writing lower levels", partial(write_halved, path, level), boxes)


def ome_attributes(
    zarr_format: ZarrFormat, name: str, bounds: Box, mpp: tuple[float, float] | None, **more: Any
) -> dict[str, Any]:
    """`multiscales`, and `more` entries. Without a pixel size, the scale is in pixels."""
    x, y = mpp or (1.0, 1.0)
    unit = {"unit": "micrometer"} if mpp else {}
    datasets = []
    for level in range(len(level_bounds(bounds))):
        # OME-Zarr places a pixel by its centre, which moves as pixels are merged.
        factor, shift = 2**level, (2**level - 1) / 2
        steps = [
            {"type": "scale", "scale": [1.0, y * factor, x * factor]},
            {"type": "translation", "translation": [0.0, y * shift, x * shift]},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": steps})
    space = [{"name": axis, "type": "space", **unit} for axis in "yx"]
    axes = [{"name": "c", "type": "channel"}, *space]
    scales = {"name": name, "axes": axes, "datasets": datasets}
    if zarr_format == 3:
        return {"ome": {"version": "0.5", "multiscales": [scales], **more}}
    return {"multiscales": [{"version": "0.4", **scales}], **more}


def omero(channels: Sequence[tuple[str, str]], dtype: str) -> dict[str, Any]:
    """Display settings for viewers, for (name, hex colour) channels."""
    full = int(np.iinfo(dtype).max)
    window = {"min": 0, "max": full, "start": 0, "end": full}
    return {
        "channels": [
            {"label": name, "color": colour, "active": True, "window": window}
            for name, colour in channels
        ],
        "rdefs": {"model": "color"},
    }
