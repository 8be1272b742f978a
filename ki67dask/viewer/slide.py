"""One slide, opened for the viewer: its picture, its layers and its editor."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from uuid import uuid4

import simplejpeg
from pydantic import BaseModel, FiniteFloat

from ki67dask.analysis.file_names import CLASSES, THUMBNAIL
from ki67dask.analysis.history import stored_revision
from ki67dask.cohort.records import RECORD
from ki67dask.cohort.sources import Sources
from ki67dask.errors import Ki67Error, SlideError
from ki67dask.geometry import Box
from ki67dask.report.pictures import VIRIDIS
from ki67dask.storage.locations import Location
from ki67dask.viewer import layers
from ki67dask.viewer.added_layers import AddedLayers
from ki67dask.viewer.companions import Companions
from ki67dask.viewer.deep_zoom import TILE_PX, DeepZoom, Tile, top_zoom
from ki67dask.viewer.editor import Editor
from ki67dask.viewer.layers import HeatMap
from ki67dask.viewer.nuclei import ShownNuclei, read_nuclei
from ki67dask.viewer.results import StoredResults, version_of
from ki67dask.viewer.server import parsed
from ki67dask.workflows.update import Row, open_scored

T = TypeVar("T")
_NOT_SCORED = (
    "To draw and count on this slide, score it, and give view the folder of its scores as well."
)
_OVERVIEW_WAIT_S = 0.4  # for the real overview, in place of a preview


class _NucleiQuery(BaseModel):
    trial: str = ""  # of taught types that are not applied yet
    cutoff: FiniteFloat | None = None  # while its slider moves
    hidden: str = ""  # the kinds of mark, as digits
    x0: FiniteFloat = 0
    y0: FiniteFloat = 0
    x1: FiniteFloat = 0
    y1: FiniteFloat = 0


def _run_of(row: Row) -> tuple[str | None, bool]:
    """What only a new `score` changes."""
    return row["wanted"], row["status"] in ("scored", "no_score")


class ShownSlide:
    """Any thread may use it. What is slow to read is read when it is first needed."""

    def __init__(self, out: Location, row: Row, sources: Sources, companions: Companions) -> None:
        self.name, self._run, self._edition = row["slide"], _run_of(row), uuid4().hex
        self.results = StoredResults(out / row["folder"], row)
        self._facts = facts = self.results.record.get("slide", {})
        self._made: dict[str, tuple[object, Any]] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._notices: list[str] = []
        self.image: DeepZoom | None = None
        if row["contents"]:
            try:
                slide, caution = sources.find(self.name, row["contents"], facts.get("file", ""))
                self.image = DeepZoom(slide, self._thumbnail())
                self._facts, self._file_version = facts or slide.describe(), version_of(slide.path)
                self._notices += [caution] if caution else []
            except Ki67Error as error:
                self._notices.append(str(error))
        self._added = AddedLayers(row["contents"], self.results.folder, companions, sources)
        self._bounds = Box(0, 0, self._facts.get("width", 0), self._facts.get("height", 0))
        if self.image and self.results.has_nuclei:  # Millions take a second or two.
            threading.Thread(target=self._read_ahead, daemon=True).start()

    def _read_ahead(self) -> None:
        with suppress(Ki67Error):  # It is raised again for the request that needs them.
            self._nuclei()

    def close(self) -> None:
        if self.image:
            self.image.close()
        self._added.close()

    def follow(self, row: Row) -> bool:
        """Take up a new summary's files. False after a new run, or if the slide has changed."""
        if self.image and version_of(self.image.slide.path) != self._file_version:
            return False
        if version_of(self.results.folder / RECORD) == self.results.version:
            return _run_of(row) == self._run
        before, self.results = self.results, StoredResults(self.results.folder, row)
        return _run_of(row) == self._run and bool(before.record) == bool(self.results.record)

    def _thumbnail(self) -> Any:
        try:
            path = self.results.folder / THUMBNAIL
            return simplejpeg.decode_jpeg(path.read_bytes()) if self.results.record else None
        except (OSError, ValueError):
            return None

    def _once(self, name: str, make: Callable[[], T], source: object = None) -> T:
        """It is made again when its `source` is another object."""
        with self._locks.setdefault(name, threading.Lock()):
            try:
                if name not in self._made or self._made[name][0] is not source:
                    self._made[name] = source, make()
            except (OSError, ValueError, LookupError, AttributeError) as error:
                raise SlideError(
                    f"The {name} of {self.results.folder} cannot be read; delete that folder's "
                    f"{RECORD}, and score the slide again."
                ) from error
            made: T = self._made[name][1]
        return made

    def _editor(self) -> Editor | str:
        """Or why the slide cannot be edited."""

        def make() -> Editor | str:
            if not self.image:
                return "A slide that cannot be shown cannot be edited."
            if self._run[0] is None:
                return _NOT_SCORED
            try:
                return Editor(
                    open_scored(self.results.folder, self.results.record, self.image.slide)
                )
            except Ki67Error as error:
                return str(error)

        return self._once("measurements", make)

    @property
    def editor(self) -> Editor:
        if isinstance(editor := self._editor(), str):
            raise SlideError(editor)
        return editor

    def _nuclei(self, trial: str = "") -> ShownNuclei:
        if isinstance(editor := self._editor(), Editor) and (nuclei := editor.nuclei(trial)):
            return nuclei
        return self._once("nuclei", lambda: read_nuclei(self.results.folder))

    def describe(self) -> dict[str, Any]:
        editor = self._editor()
        if self.image:
            self.image.wait(_OVERVIEW_WAIT_S)
        return (
            self.changes()
            | self._added.describe()
            | {
                "width": self._bounds.width,
                "height": self._bounds.height,
                "mpp": [self._facts.get("mpp_x"), self._facts.get("mpp_y")],
                "tile_px": TILE_PX,
                "top_zoom": top_zoom(self._bounds),
                "layers": self._layers(),
                "not_editable": editor if isinstance(editor, str) else "",
                "notices": self._notices + self._added.notices,
            }
        )

    def changes(self) -> dict[str, Any]:
        """Enough for the page to tell what it must ask for again."""
        return {
            "edition": self._edition,
            "results": self.results.version,
            "revision": stored_revision(self.results.folder),
            "progress": min(self.image.progress if self.image else 1, self._added.progress),
            "fault": self.image and self.image.fault,
        }

    def _layers(self) -> list[str]:
        return [
            *(["slide"] if self.image else []),
            *(["nuclei"] if self.results.has_nuclei else []),
            *(["classes"] if CLASSES in self.results.files else []),
            *self.results.heat_maps,
            *self._added.names,
        ]

    def _heat_map(self, layer: str) -> HeatMap:
        (kind, side), results, bounds = layer.split("-"), self.results, self._bounds

        def make() -> HeatMap:
            if kind == "patches":
                return HeatMap.of_patches(results.patches(int(side)), bounds)
            square = int(side) / self._facts["mpp_x"], int(side) / self._facts["mpp_y"]
            return HeatMap.of_nuclei(self._nuclei(), bounds, square)

        return self._once(f"heat map {layer}", make, results)

    def scale(self, layer: str) -> dict[str, Any] | None:
        if layer not in self.results.heat_maps:
            return self._added.legend(layer)
        few = "few nuclei" if layer.startswith("heat") else "little cellular tissue"
        ramp = {"top": self._heat_map(layer).top, "colours": VIRIDIS[::17].tolist()}
        return ramp | {"note": f"Faint squares have {few}."}

    def points(self, query: dict[str, str]) -> dict[str, Any] | None:
        asked = parsed(_NucleiQuery, query)
        box = asked.x0, asked.y0, asked.x1, asked.y1
        return self._nuclei(asked.trial).describe(*box) if self.results.has_nuclei else None

    def tile(self, layer: str, tile: Tile, query: dict[str, str]) -> bytes | None:
        """JPEG for the slide and PNG for the others; None if there is no such tile."""
        bounds = self._bounds
        if layer not in self._layers() or tile.zoom > top_zoom(bounds):
            return None
        if tile.area.clipped(bounds).empty:
            return None
        if self.image and layer == "slide":
            return self.image.jpeg(tile)
        if layer in self._added.names:
            return self._added.tile(layer, tile, bounds)
        if layer == "classes":
            classes = self._once("stain classes", lambda: self.results.classes)
            return layers.png(layers.classes_tile(classes, tile, bounds))
        if layer == "nuclei":
            asked = parsed(_NucleiQuery, query)
            x, y, marks = self._nuclei(asked.trial).marks_in(tile.area, asked.cutoff, asked.hidden)
            return layers.png(layers.specks_tile(x, y, marks, tile, bounds, self._facts["mpp"]))
        return layers.png(self._heat_map(layer).tile(tile, bounds))
