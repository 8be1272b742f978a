"""A slide's result files, as they are at one moment."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ki67dask.analysis.file_names import ANNOTATIONS, CLASSES, PATCHES
from ki67dask.cohort.records import RECORD
from ki67dask.errors import UsageError
from ki67dask.scoring.grades import shown
from ki67dask.scoring.nuclei_table import COUNTED, LEFT_OUT
from ki67dask.slides.annotation_files import read_annotations
from ki67dask.slides.pyramid import Pyramid, open_pyramid
from ki67dask.storage.listing import file_version
from ki67dask.storage.locations import Location
from ki67dask.workflows.update import Row, current_record

_PERCENTS = ("percent", "ci_low", "ci_high")
_HEAT_UM = (100, 250)


def format_percents(figures: dict[str, Any]) -> dict[str, Any]:
    """Format the percentages as the report does."""
    return {
        name: shown(value) if name.endswith(_PERCENTS) and value is not None else value
        for name, value in figures.items()
    }


def version_of(path: Location) -> str:
    """A local folder has a modification time, but a folder on an object store has none."""
    there = path.exists() if isinstance(path, Path) else path.is_file()
    return str(file_version(path)) if there else ""


class StoredResults:
    def __init__(self, folder: Location, row: Row) -> None:
        self.folder, self.version = folder, version_of(folder / RECORD)
        self.record = current_record(folder, row) or {}
        self._listed = set(self.record.get("files", ()))
        self.files = {name for name in self._listed if (folder / name).exists()}
        self.has_nuclei = {COUNTED, LEFT_OUT} <= self.files

    @cached_property
    def classes(self) -> Pyramid:
        return open_pyramid(self.folder / CLASSES)

    def patches(self, side_px: int) -> pd.DataFrame:
        with (self.folder / PATCHES).open("rb") as file:
            table = pd.read_csv(file)
        return table[table.patch_px == side_px]

    @property
    def heat_maps(self) -> dict[str, str]:
        """Their titles, by layer. A slide without a figure gets no map of that figure."""
        titles, row = {}, self.record.get("score", {})
        if self.has_nuclei and row["ki67_percent"] is not None:
            large = row["positive"] + row["negative"] > 50_000
            for um in sorted(_HEAT_UM, reverse=large):
                titles[f"heat-{um}"] = f"{row.get('marker', 'Ki67')} index, {um} µm squares"
        if PATCHES in self.files and row["pixel_percent"] is not None:
            for px in self.record["settings"]["patch_px"]:
                um = px * self.record["analysis_mpp"]
                titles[f"patches-{px}"] = f"Pixel ratio, {um:.0f} µm squares"
        return titles

    def describe(self) -> dict[str, Any]:
        features, notices = self._annotations(), []
        array = self.record.get("array")
        if lost := sorted(self._listed - self.files):
            notices.append(f"{', '.join(lost)} is missing from the results; score it again.")
        if features is None:
            notices.append(f"{ANNOTATIONS} was changed after scoring, so it is not shown.")
        return {
            "version": self.version,
            "revision": self.record.get("revision", ""),
            "report": bool(self.record),
            "heat_maps": self.heat_maps,
            "features": list(map(_with_figure, features or ())),
            "array": array and array | {"cores": list(map(format_percents, array["cores"]))},
            "notices": notices,
        }

    def _annotations(self) -> list[dict[str, Any]] | None:
        if ANNOTATIONS not in self.files:
            return []
        with suppress(UsageError):
            found = read_annotations(self.folder / ANNOTATIONS)
            if found.sha256 == self.record["sha256"][ANNOTATIONS]:
                return found.features
        return None


def _with_figure(feature: dict[str, Any]) -> dict[str, Any]:
    figures = feature["properties"]["measurements"].items()
    percent = next((value for name, value in figures if name.endswith(" %")), None)
    return feature | format_percents({"ki67_percent": percent})
