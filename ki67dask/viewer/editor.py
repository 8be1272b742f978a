"""One slide under review: it saves edits, and knows at once which nuclei count."""

import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
from shapely.geometry import mapping

from ki67dask.analysis.arrays import find_array
from ki67dask.analysis.core_edits import edited_choices
from ki67dask.analysis.cores import Array
from ki67dask.analysis.corrections import CorrectedNuclei
from ki67dask.analysis.counting import control_of, give_reasons, nuclei_in_fields, taught_types
from ki67dask.analysis.edits import Correction, Edit, Paint, Shape, ShapesEdit
from ki67dask.analysis.history import History, read_history, save_edit
from ki67dask.analysis.reviewed import edited_settings
from ki67dask.analysis.scope import Scope
from ki67dask.analysis.shapes import edited_region, edited_shapes, shapes_of
from ki67dask.errors import UsageError
from ki67dask.scoring.grades import shown
from ki67dask.scoring.index import FEWEST_NUCLEI, Count
from ki67dask.scoring.nuclei_table import DAB_CUTOFFS
from ki67dask.slides.annotation_files import parse_annotations
from ki67dask.slides.drawn_on import tag_for
from ki67dask.slides.features import new_feature
from ki67dask.slides.region import Region, region_of
from ki67dask.tma.layout import CoreChoices
from ki67dask.viewer.edit_requests import edit_from
from ki67dask.viewer.history_list import describe_history
from ki67dask.viewer.nuclei import ShownNuclei
from ki67dask.workflows.update import ScoredSlide

T = TypeVar("T")


def figures_of(count: Count) -> dict[str, Any]:
    """As the page gets them in a row."""
    figures: dict[str, Any] = {"positive": count.positive, "negative": count.negative}
    if count.total < FEWEST_NUCLEI:
        return figures | {"ki67_percent": None}
    percents = map(shown, (count.percent or 0, *count.interval))
    return figures | dict(zip(("ki67_percent", "ci_low", "ci_high"), percents, strict=True))


class Editor:
    """Any thread may use it. Each answer starts from the edits that are in the folder now."""

    def __init__(self, scored: ScoredSlide) -> None:
        self.scored, self._lock = scored, threading.RLock()
        self._history = read_history(scored.folder, scored.slide)
        self._kept: dict[str, dict[Hashable, Any]] = {}
        self._trial: tuple[str, Callable[[History], History]] | None = None

    @property
    def history(self) -> History:
        with self._lock:
            self._history = read_history(self.scored.folder, self.scored.slide, self._history)
            return self._history

    def _keep(self, name: str, key: Hashable, make: Callable[[], T]) -> T:
        """The last two of a kind are kept: for a trial beside the result, or for an undo."""
        with self._lock:
            kept = self._kept.setdefault(name, {})
            kept[key] = made = kept.pop(key) if key in kept else make()
            if len(kept) > 2:
                del kept[next(iter(kept))]
            return made

    def begin_trial(self, name: str, change: Callable[[History], History]) -> None:
        """From now on, `nuclei(name)` shows the slide with this change, which is not saved."""
        self._trial = name, change

    def nuclei(self, trial: str = "") -> ShownNuclei | None:
        """None if none were measured."""
        if self.scored.measured.nuclei is None:
            return None
        with self._lock:
            history = self._history
            if trial and not (self._trial and self._trial[0] == trial):
                raise UsageError("That trial of cell types is over; teach again.")
            tried = self._trial[1](history) if self._trial and trial else history
            return self._keep("nuclei", (history.revision, trial), lambda: self._count(tried))

    def corrected(self, history: History) -> CorrectedNuclei:
        slide, measured = self.scored.slide, self.scored.measured
        settings = edited_settings(self.scored.settings, history)
        file = settings.cell_types
        types = self._keep("types", file and file.name, lambda: taught_types(slide, measured, file))
        corrections = history.of_kind(Correction)
        return CorrectedNuclei(measured, corrections, dab_cutoff=settings.dab_cutoff, types=types)

    def _count(self, history: History) -> ShownNuclei:
        slide, measured, given = self.scored.slide, self.scored.measured, self.scored.region
        settings, drawn = (
            edited_settings(self.scored.settings, history),
            history.of_kind(ShapesEdit),
        )
        cutoff, corrected = settings.dab_cutoff, self.corrected(history)

        def find_control() -> Any:
            return control_of(slide, measured, nuclei_in_fields(measured, cutoff))

        region = self._keep("region", (*map(id, drawn),), lambda: edited_region(given, drawn))
        control = self._keep("control", cutoff, find_control)
        if control and (array := self._array(history, region)) and array.explains(control.area):
            control = None
        scope = Scope(slide.bounds, region, control)
        give_reasons(corrected.table, scope, settings.cells)
        return ShownNuclei(corrected.table, corrected.within, corrected.called)

    def _choices(self, history: History) -> CoreChoices:
        return edited_choices(self.scored.layout, self.scored.choices, history)

    def _array(self, history: History, region: Region | None) -> Array | None:
        scored, choices = self.scored, self._choices(history)
        given = scored.slide, scored.measured, region, scored.layout, choices
        return self._keep("array", (id(region), choices), lambda: find_array(*given))

    def save(self, edit: Edit) -> None:
        with self._lock:
            save_edit(self.scored.folder, self.scored.slide, edit)

    def save_request(self, body: bytes) -> None:
        with self._lock:
            history, nuclei = self.history, self.nuclei()
            self.save(
                edit_from(body, self.scored, history, nuclei, lambda: self.corrected(history))
            )

    def import_region(self, content: bytes, name: str) -> None:
        """Its outlines join the shapes, and mean what they would as a `--roi`."""
        slide = self.scored.slide
        region = region_of(parse_annotations(content, Path(name)), Path(name)).on(slide)
        if not region.touches(slide.bounds):
            raise UsageError(
                f"{name} does not overlap this slide; import one that was drawn on it."
            )
        shapes = {uuid4().hex[:12]: shape for shape in shapes_of(region).values()}
        self.save(ShapesEdit(kind="shapes", shapes={**shapes}))

    def _shapes(self, history: History) -> dict[str, Shape]:
        return edited_shapes(self.scored.region, history.of_kind(ShapesEdit))

    def describe(self) -> dict[str, Any]:
        with self._lock:
            history, nuclei = self.history, self.nuclei()
        settings = edited_settings(self.scored.settings, history)
        return describe_history(history) | {
            "revision": history.revision,
            "figures": nuclei and figures_of(nuclei.count),
            "shapes": {key: shape.model_dump() for key, shape in self._shapes(history).items()},
            "areas": [
                {"id": entry.id, "kind": entry.edit.kind, "area": mapping(entry.edit.area)}
                | {"cell_type": entry.edit.cell_type if isinstance(entry.edit, Paint) else None}
                for entry in history.in_force
                if entry.edit.kind in ("paint", "field") and hasattr(entry.edit, "area")
            ],
            "cores": self._choices(history).model_dump(),
            "cutoff": settings.dab_cutoff,
            "own_cutoff": self.scored.settings.dab_cutoff,
            "taught": settings.cell_types != self.scored.settings.cell_types
            and settings.cell_types.name,
        }

    def cutoff_curve(self) -> dict[str, Any] | None:
        """The figures at each cut-off, so that the slider needs no request."""
        if not (nuclei := self.nuclei()):
            return None
        total, positives = nuclei.count.total, np.asarray(nuclei.positives_at(DAB_CUTOFFS)).tolist()
        return {
            f"{cutoff:.2f}": figures_of(Count(positive, total - positive))
            for cutoff, positive in zip(DAB_CUTOFFS, positives, strict=True)
        }

    def region_geojson(self) -> dict[str, Any]:
        """For `--roi` and QuPath."""
        tag, features = tag_for(self.scored.slide), []
        for shape in self._shapes(self.history).values():
            feature = new_feature(shape.area, "Region*" if shape.include else "Ignore*", shape.name)
            feature["properties"] |= {"objectType": "annotation", "metadata": tag}
            features.append(feature)
        return {"type": "FeatureCollection", "features": features}
