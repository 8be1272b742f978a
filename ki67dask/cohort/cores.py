"""The cores of a folder's microarrays, as rows like those of its slides."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ki67dask.scoring.assessment import FIGURE_COLUMNS
from ki67dask.storage.tables import csv_text

CORES = "cores.csv"
_FIGURES = (*FIGURE_COLUMNS, "all_cells_percent", "pixel_percent")
COLUMNS = (
    *("slide", "row", "column", "patient", "status", "x", "y", *_FIGURES),
    *("core", "label", "radius", "area_mm2", "flags", "message"),
)
_NAMING = "row", "column", "core", "patient", "label"
_OF_WHOLE_SLIDE = (*_FIGURES, "brown_of_tissue_percent", "left_out_mm2", "flags", "model_percent")


def core_rows(slide: Mapping[str, Any]) -> list[dict[str, Any]]:
    """If the slide has no score, as when it failed or was excluded, its cores have its status."""
    shared, rows = {**slide, **dict.fromkeys(_OF_WHOLE_SLIDE)}, []
    for core in slide["positions"]:
        if slide["status"] == "scored" or core.get("status") == "unplaced":
            row = shared | {"message": ""} | core
        else:
            row = shared | {name: core[name] for name in _NAMING}
        wanted = f"{slide['wanted'] or slide['slide']} {core['core']}"
        rows.append(row | {"extras": _extras(slide["extras"], core["extras"]), "wanted": wanted})
    return rows


def _extras(slide: Mapping[str, str], core: Mapping[str, str]) -> dict[str, str]:
    """Where both have a column, the map's cell comes first. The marker is always the slide's."""
    titles, cells = {title.casefold(): title for title in slide}, dict(slide)
    for given, cell in core.items():
        title = "map_marker" if given.casefold() == "marker" else given
        title = titles.get(title.casefold(), title)
        cells[title] = cell or cells.get(title, "")
    return cells


def with_cores(slides: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The rows to pool by patient: each core in place of a slide whose map names patients."""
    return [row for slide in slides for row in (core_rows(slide) if _is_mapped(slide) else [slide])]


def _is_mapped(slide: Mapping[str, Any]) -> bool:
    return any(core["patient"] for core in slide["positions"])


def cores_table(slides: Sequence[Mapping[str, Any]], _: list[str]) -> str:
    """Empty if no slide is an array. The map's and the manifest's other columns come last."""
    cores = [core for slide in slides if slide["status"] != "waiting" for core in core_rows(slide)]
    titles = {
        title: f"manifest_{title}" if title.casefold() in COLUMNS else title
        for core in cores
        for title in core["extras"]
    }
    flat = [core | {titles[key]: cell for key, cell in core["extras"].items()} for core in cores]
    return csv_text([*COLUMNS, *titles.values()], flat) if cores else ""
