"""One slide's results, opened for the viewer: their description, tiles and its counts."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import simplejpeg

from ki67dask.analysis.file_names import ANNOTATIONS, CLASSES, PATCHES, THUMBNAIL
from ki67dask.cohort.records import RECORD, STATUS
from ki67dask.cohort.sources import Sources
from ki67dask.errors import Ki67Error, SlideError, UsageError
from ki67dask.geometry import Box
from ki67dask.scoring.nuclei_table import COUNTED, LEFT_OUT
from ki67dask.slides.annotation_files import read_annotations
from ki67dask.slides.drawn_on import tag, tag_for
from ki67dask.slides.pyramid import open_pyramid
from ki67dask.storage.listing import FileVersion, file_version
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import read_stamped
from ki67dask.viewer import layers
from ki67dask.viewer.deep_zoom import TILE_PX, DeepZoom, Tile, top_zoom
from ki67dask.viewer.drawing import count_drawing, format_percents
from ki67dask.viewer.layers import HeatMap
from ki67dask.viewer.nuclei import Nuclei, any_left_out, read_nuclei

T = TypeVar("T")
_HEAT_UM = (100, 250)
_OVERVIEW_WAIT_S = 0.4  # for the real overview, in place of a preview


def current_record(folder: Location, row: dict[str, Any]) -> dict[str, Any] | None:
    """None if the folder's results are not those of `row`, as after a run that failed."""
    record = read_stamped(folder / RECORD)
    current = record and record["fingerprint"] == row["wanted"]
    return record if current and row["status"] in ("scored", "no_score") else None


def _with_figure(feature: dict[str, Any]) -> dict[str, Any]:
    percent = feature["properties"]["measurements"].get("Ki67 %")
    return feature | format_percents({"ki67_percent": percent})


class ShownSlide:
    """Any thread may use it. What is slow to read is read when it is first needed."""

    def __init__(
        self, folder: Location, row: dict[str, Any], content_hash: str | None, sources: Sources
    ) -> None:
        self._folder, self._row = folder, row
        self._record = record = current_record(folder, row) or {}
        self._facts = facts = record.get("slide", {})
        self._made: dict[str, Any] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._notices: list[str] = []
        self.image: DeepZoom | None = None
        self._watched = [folder / STATUS, folder / RECORD]
        self._tag = tag(facts.get("file", ""), [content_hash] if content_hash else [])
        if content_hash:
            try:
                slide, caution = sources.find(row["slide"], content_hash, facts.get("file", ""))
                self.image = DeepZoom(slide, self._thumbnail())
                self._facts, self._tag = facts or slide.describe(), tag_for(slide)
                self._notices += [caution] if caution else []
                self._watched += [slide.path]
            except Ki67Error as error:
                self._notices.append(str(error))
        self._bounds = Box(0, 0, self._facts.get("width", 0), self._facts.get("height", 0))
        self._versions, self._checked = self._versions_now(), time.monotonic()
        self._files = {name for name in record.get("files", ()) if (folder / name).exists()}
        if lost := sorted(set(record.get("files", ())) - self._files):
            self._notices.append(f"{', '.join(lost)} is missing from the results; score it again.")
        self._features = self._annotations()
        self._has_nuclei = {COUNTED, LEFT_OUT} <= self._files
        if self.image and self._has_nuclei:  # Millions take a second or two.
            threading.Thread(target=self._read_ahead, daemon=True).start()

    def _annotations(self) -> list[dict[str, Any]]:
        if ANNOTATIONS not in self._files:
            return []
        with suppress(UsageError):
            found = read_annotations(self._folder / ANNOTATIONS)
            if found.sha256 == self._record["sha256"][ANNOTATIONS]:
                return found.features
        self._notices.append(f"{ANNOTATIONS} was changed after scoring, so it is not shown.")
        return []

    def _read_ahead(self) -> None:
        with suppress(Ki67Error):  # It is raised again for the request that needs them.
            _ = self._nuclei

    def close(self) -> None:
        if self.image:
            self.image.close()

    def is_current(self, *, age_s: float) -> bool:
        """Whether the results and the slide are unchanged. The answer may be `age_s` old."""
        if self._checked < time.monotonic() - age_s:
            if self._versions_now() != self._versions:
                return False
            self._checked = time.monotonic()
        return True

    def _versions_now(self) -> list[FileVersion | None]:
        """A local folder has a modification time, but a folder on an object store has none."""
        return [
            file_version(path)
            if (path.exists() if isinstance(path, Path) else path.is_file())
            else None
            for path in self._watched
        ]

    def _thumbnail(self) -> Any:
        try:
            path = self._folder / THUMBNAIL
            return simplejpeg.decode_jpeg(path.read_bytes()) if self._record else None
        except (OSError, ValueError):
            return None

    def _once(self, name: str, make: Callable[[], T]) -> T:
        with self._locks.setdefault(name, threading.Lock()):
            try:
                made: T = self._made[name] if name in self._made else make()
            except (OSError, ValueError, LookupError, AttributeError) as error:
                raise SlideError(
                    f"The {name} of {self._folder} cannot be read; delete that folder's "
                    f"{RECORD}, and score the slide again."
                ) from error
            self._made[name] = made
        return made

    @property
    def _nuclei(self) -> Nuclei:
        cells = self._record["settings"].get("cells", "tumour")
        return self._once("nuclei", lambda: read_nuclei(self._folder, self._bounds, cells))

    def describe(self) -> dict[str, Any]:
        if self.image:
            self.image.wait(_OVERVIEW_WAIT_S)
        return self.progress() | {
            "width": self._bounds.width,
            "height": self._bounds.height,
            "mpp": [self._facts.get("mpp_x"), self._facts.get("mpp_y")],
            "tile_px": TILE_PX,
            "zooms": [layers.FINEST_ZOOM, top_zoom(self._bounds)],
            "layers": self._layers(),
            "heat_maps": self._heat_maps(),
            "features": list(map(_with_figure, self._features)),
            "tag": self._tag,
            "roi": bool(self._record.get("region")),
            "report": bool(self._record),
            "notices": self._notices,
        }

    def progress(self) -> dict[str, Any]:
        image = self.image
        return {"progress": image.progress if image else 1, "fault": image and image.fault}

    def _layers(self) -> list[str]:
        left_out = self._has_nuclei and self._once(
            "nuclei left out", lambda: any_left_out(self._folder)
        )
        return [
            *(["slide"] if self.image else []),
            *(["nuclei"] if self._has_nuclei else []),
            *(["types"] if self._has_nuclei and self._record["model"].get("typed", False) else []),
            *(["left-out"] if left_out else []),
            *(["classes"] if CLASSES in self._files else []),
            *self._heat_maps(),
        ]

    def _heat_maps(self) -> dict[str, str]:
        """Their titles, by layer. A slide without a figure gets no map of that figure."""
        titles = {}
        if self._has_nuclei and self._row["ki67_percent"] is not None:
            large = self._row["positive"] + self._row["negative"] > 50_000
            for um in sorted(_HEAT_UM, reverse=large):
                titles[f"heat-{um}"] = f"Ki67 index, {um} µm squares"
        if PATCHES in self._files and self._row["pixel_percent"] is not None:
            for px in self._record["settings"]["patch_px"]:
                um = px * self._record["analysis_mpp"]
                titles[f"patches-{px}"] = f"Pixel ratio, {um:.0f} µm squares"
        return titles

    def _heat_map(self, layer: str) -> HeatMap:
        kind, side = layer.split("-")

        def make() -> HeatMap:
            if kind == "heat":
                square = int(side) / self._facts["mpp_x"], int(side) / self._facts["mpp_y"]
                return HeatMap.of_nuclei(self._nuclei, self._bounds, square)
            with (self._folder / PATCHES).open("rb") as file:
                table = pd.read_csv(file)
            return HeatMap.of_patches(table[table.patch_px == int(side)], self._bounds)

        return self._once(f"heat map {layer}", make)

    def scale(self, layer: str) -> dict[str, Any] | None:
        if layer not in self._heat_maps():
            return None
        return {"top": self._heat_map(layer).top, "colours": layers.VIRIDIS[::17].tolist()}

    def tile(self, layer: str, tile: Tile) -> bytes | None:
        """JPEG for the slide and PNG for the others; None if there is no such tile."""
        bounds, finest = self._bounds, 0 if layer == "slide" else layers.FINEST_ZOOM
        if (
            layer not in self._layers()
            or not finest <= tile.zoom <= top_zoom(bounds)
            or tile.area.clipped(bounds).empty
        ):
            return None
        if self.image and layer == "slide":
            return self.image.jpeg(tile)
        if layer == "classes":
            classes = self._once("stain classes", lambda: open_pyramid(self._folder / CLASSES))
            return layers.png(layers.classes_tile(classes, tile, bounds))
        if layer in self._heat_maps():
            return layers.png(self._heat_map(layer).tile(tile, bounds))
        return layers.png(layers.nuclei_tile(self._nuclei, tile, bounds, self._facts["mpp"], layer))

    def count(self, geojson: bytes) -> dict[str, Any]:
        nuclei = self._nuclei if self._has_nuclei else None
        return count_drawing(geojson, nuclei, self._bounds, self._record, self._features)
