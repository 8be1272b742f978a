"""The columns of `--group-by`, which an output folder remembers for its patient table."""

from collections.abc import Sequence

from ki67dask.cohort.inputs import SlideEntry
from ki67dask.errors import UsageError
from ki67dask.storage.headers import title_key
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import read_stamped, write_stamped

_FILE = ".ki67dask-groups.json"
_ALWAYS = ("patient", "marker")


def find_columns(given: str | Sequence[str] | None, entries: Sequence[SlideEntry]) -> list[str]:
    """The titles of the manifests' and maps' extra columns that `given` names, in any case."""
    cores = (core for entry in entries if entry.layout for core in entry.layout.positions)
    extras = [entry.extras for entry in entries] + [core.extras for core in cores]
    titles = dict.fromkeys(title for own in extras for title, _ in own)
    known = {title_key(title): title for title in titles}
    names = [given] if isinstance(given, str) else given or ()
    names = [name for name in names if title_key(name) not in _ALWAYS]
    for name in names:
        if title_key(name) not in known:
            choices = ", ".join(map(repr, [*titles, "patient"]))
            raise UsageError(
                f"--group-by {name!r} names no column to group by; add it to the manifest, or "
                f"choose from {choices}."
            )
    return list(dict.fromkeys(n if n in titles else known[title_key(n)] for n in names))


def remember_grouping(out: Location, columns: Sequence[str]) -> None:
    write_stamped(out / _FILE, {"group_by": list(columns)})


def read_grouping(out: Location) -> list[str]:
    return list((read_stamped(out / _FILE) or {}).get("group_by", []))
