"""An OME-Zarr pyramid that is written task by task, can be resumed, and overwrites nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from xml.etree import ElementTree

from ki67dask.cluster.tasks import run_tasks
from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.slides import ome_zarr
from ki67dask.slides.header import Colour
from ki67dask.slides.ome_zarr import ZarrFormat
from ki67dask.slides.raster import level_bounds
from ki67dask.slides.reader_choice import is_zarr
from ki67dask.storage.files import make_writable_folder, output_lock, remove, replace_bytes
from ki67dask.storage.listing import files_below, files_in
from ki67dask.storage.locations import Location

SHARD_PX = 2048
_PROGRESS = ".converting"  # holds the lock, a mark for each finished task, and the scratch folder


@dataclass(frozen=True)
class ResumableStore:
    out: Location
    zarr_format: ZarrFormat
    source: Location
    kind: str
    identity: dict[str, Any]  # what the pixels depend on, besides the format and the pixel size
    bounds: Box
    mpp: tuple[float, float] | None
    colour: Colour
    channels: int
    dtype: str
    fill: int
    legend: dict[str, Any] | None = None  # of a class map: OME's `image-label`

    @property
    def scratch(self) -> Location:
        """For files that are needed until the store is complete."""
        return self.out / _PROGRESS / "scratch"

    def _stamp(self, *, complete: bool, **facts: Any) -> dict[str, Any]:
        settings = {"mpp": self.mpp and list(self.mpp), "zarr_format": self.zarr_format}
        return ome_zarr.stamp(self.kind, complete=complete, **self.identity, **settings, **facts)

    def _stored(self) -> dict[str, Any]:
        try:
            stamp: Any = ome_zarr.open_group(self.out, "r").attrs.get("ki67dask", {})
        except (OSError, ValueError):
            return {}
        return dict(stamp)

    def _matches(self, stored: dict[str, Any]) -> bool:
        wanted = self._stamp(complete=stored.get("complete", False))
        return bool(wanted["ki67dask"].items() <= stored.items())

    def finished(self) -> bool:
        """Whether `out` already is this store. Raises if something else is there."""
        out = self.out
        if self.source.resolve() in out.resolve().parents and is_zarr(self.source):
            raise UsageError(f"{out} lies inside the slide's own store; choose a place outside it.")
        if not out.exists() or (out.is_dir() and not any(out.iterdir())):
            return False
        stored = self._stored()
        if stored.get("complete"):
            if self._matches(stored):
                return True
        elif (out / _PROGRESS).is_dir():
            return False
        raise UsageError(
            f"{out} exists, and was not made from this image with these settings; "
            "move it or choose another name."
        )

    @contextmanager
    def writing(self, note: Callable[[str], None], **facts: Any) -> Iterator[None]:
        """Begin or resume the store, and at the end stamp it complete, with `facts`."""
        out = self.out
        make_writable_folder(out / _PROGRESS)
        with output_lock(out / _PROGRESS, note):
            replace_bytes(out / _PROGRESS / "begun", b"")  # Object stores have no empty folder.
            if not self._matches(self._stored()):
                self._begin()
            for file in files_below(out):
                if file.suffix == ".partial":  # of a write that was killed
                    file.unlink()
            yield
            self._finish(facts)

    def tidy(self) -> None:
        with suppress(OSError):
            remove(self.out / _PROGRESS)

    def write(
        self,
        level: int | str,
        task: Callable[[Any], None],
        items: Sequence[Any],
        *,
        also: Sequence[int] = (),
    ) -> None:
        """Run the tasks of a level, or of a named step, that are not yet done.

        A finished task also marks the task with the same index as done in the levels `also`.
        """
        jobs = [
            (item, [self.out / _PROGRESS / f"{one}-{index}.done" for one in (level, *also)])
            for index, item in enumerate(items)
        ]
        done = files_in(self.out / _PROGRESS)
        left = [(item, marks) for item, marks in jobs if marks[0] not in done]
        step = level if isinstance(level, str) else f"Writing level {level}"
        run_tasks(step, partial(_write_and_mark, task), left)

    def write_lower_levels(self, written: Box, *, sparse: bool) -> None:
        """Write the parts of the lower levels that cover the `written` box of level 0."""
        labels = self.legend is not None
        for level, extent in list(enumerate(level_bounds(self.bounds)))[1:]:
            halve = partial(ome_zarr.write_halved, self.out, level, labels=labels, sparse=sparse)
            self.write(level, halve, shards(written.coarser(2**level), extent))

    def _begin(self) -> None:
        """Delete any unfinished store that had other inputs, and create empty levels."""
        out = self.out
        for file in files_in(out / _PROGRESS):
            if file.suffix == ".done":
                file.unlink()
        for name in [entry.name for entry in out.iterdir()]:
            if name.isdigit() or name in ("zarr.json", ".zgroup", ".zattrs", "OME"):
                remove(out / name)
        remove(self.scratch)
        group = ome_zarr.open_group(out, "a", self.zarr_format)
        group.update_attributes(ome_zarr.stamp(self.kind, complete=False))
        ome_zarr.create_levels(
            group,
            level_bounds(self.bounds),
            channels=self.channels,
            dtype=self.dtype,
            fill=self.fill,
            codec="zstd",
            shard_px=SHARD_PX if self.zarr_format == 3 else None,
        )
        group.update_attributes(self._stamp(complete=False))

    def _finish(self, facts: dict[str, Any]) -> None:
        channels: Sequence[tuple[str, str]] = ome_zarr.RGB_CHANNELS
        if self.colour != "rgb":
            channels = [(f"Channel {index + 1}", "FFFFFF") for index in range(self.channels)]
        if self.zarr_format == 2:
            ome_zarr.open_group(self.out / "OME", "a", 2)
            (self.out / "OME" / "METADATA.ome.xml").write_bytes(_ome_xml(self, channels))
        shown = {"omero": ome_zarr.omero(channels, self.dtype)}
        more = shown if self.legend is None else {"image-label": self.legend}
        ome = ome_zarr.ome_attributes(self.zarr_format, self.kind, self.bounds, self.mpp, **more)
        stamp = self._stamp(complete=True, colour=self.colour, scale=[1.0, 1.0], **facts)
        ome_zarr.open_group(self.out, "r+", self.zarr_format).update_attributes(ome | stamp)


def shards(box: Box, extent: Box) -> list[Box]:
    """The shards that `box` touches, of a level with this `extent`. Each is for one writer."""
    return list(box.coarser(SHARD_PX).finer(SHARD_PX).clipped(extent).tiles(SHARD_PX))


def _write_and_mark(write: Callable[[Any], None], job: tuple[Any, list[Location]]) -> None:
    item, marks = job
    write(item)
    for mark in marks:
        mark.write_bytes(b"")


def _ome_xml(store: ResumableStore, channels: Sequence[tuple[str, str]]) -> bytes:
    """QuPath shows a store as RGB only if this names its channels Red, Green and Blue."""
    root = ElementTree.Element("OME", xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06")
    sizes = (store.bounds.width, store.bounds.height, 1, len(channels), 1)
    pixels = ElementTree.SubElement(
        ElementTree.SubElement(root, "Image", ID="Image:0"),
        "Pixels",
        {f"Size{axis}": str(size) for axis, size in zip("XYZCT", sizes, strict=True)},
        ID="Pixels:0",
        DimensionOrder="XYZCT",
        Type=store.dtype,
        BigEndian="false",
    )
    for axis, mpp in zip("XY", store.mpp or (), strict=False):
        pixels.set(f"PhysicalSize{axis}", repr(mpp))
        pixels.set(f"PhysicalSize{axis}Unit", "µm")
    for index, (name, colour) in enumerate(channels):
        rgba = str(int.from_bytes(bytes.fromhex(colour + "FF"), signed=True))
        ElementTree.SubElement(
            pixels, "Channel", ID=f"Channel:0:{index}", Name=name, Color=rgba, SamplesPerPixel="1"
        )
    ElementTree.SubElement(pixels, "MetadataOnly")
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
