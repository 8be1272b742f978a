"""Which slides are microarrays, by their maps."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from ki67dask.cohort.inputs import SlideEntry
from ki67dask.cohort.table_cells import named_beside
from ki67dask.errors import UsageError
from ki67dask.scoring.markers import is_other_marker
from ki67dask.storage.headers import plainly_means
from ki67dask.storage.locations import AnyPath, locate
from ki67dask.tma.layout import ArrayMap, checked_placing
from ki67dask.tma.map_file import read_map


def with_maps(
    entries: Sequence[SlideEntry], tma: AnyPath | None, placing: str | None
) -> list[SlideEntry]:
    """Read each slide's map. `tma` and `placing` are for slides that the manifest gives none.

    An array's patients are those of its map, whatever the manifest says.
    """
    read, shared = cache(read_map), locate(tma) if tma else None

    def mapped(entry: SlideEntry) -> SlideEntry:
        path = named_beside(entry.manifest, entry.tma) if entry.manifest and entry.tma else shared
        if not path:
            return entry
        _check_marker(entry, read(path))
        chosen = entry.placing or placing
        return replace(
            entry, patient="", layout=read(path), placing=checked_placing(chosen) if chosen else ""
        )

    entries = list(map(mapped, entries))
    if placing and not any(entry.layout for entry in entries):
        raise UsageError("--placing says how a map lies on its slide; give the map with --tma.")
    return entries


def _check_marker(entry: SlideEntry, layout: ArrayMap) -> None:
    """A map is of a block, so its stain is not used; but ER must not pass for Ki67."""
    for title, cell in {pair for core in layout.positions for pair in core.extras}:
        names_stain = plainly_means(title, "marker") or plainly_means(title, "stain")
        if names_stain and is_other_marker(cell) and not dict(entry.extras).get("marker"):
            raise UsageError(
                f"The map of {entry.name} has {cell!r} in its column {title!r}; give the slide's "
                "marker in a manifest, with the columns path, tma and marker."
            )


def sharing_note(entries: Sequence[SlideEntry]) -> str:
    """For a map that the command line gives to several slides."""
    if (count := sum(bool(entry.layout) and not entry.tma for entry in entries)) < 2:
        return ""
    return (
        f"One map is used for {count} slides, as for sections of one block. If they are from "
        "different blocks, give each its own in a manifest's tma column."
    )
