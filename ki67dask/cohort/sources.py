"""Where the slides behind a folder's results are, so that they can be looked at again.

A path may name a patient, and results are shared. So the paths stay in the user's own state folder,
and the results hold only a random key to them. `locate` has refused URLs with credentials.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

from platformdirs import user_state_path

from ki67dask.cohort.inputs import Inputs, gather
from ki67dask.cohort.plan import Plan
from ki67dask.cohort.store import ResultStore
from ki67dask.errors import Ki67Error, SlideError
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.storage.locations import Location, canonical, locate
from ki67dask.storage.stamped import read_stamped, write_stamped

SOURCES = ".ki67dask-sources.json"
_REMEDY = "give --slides with the slide, or the folder that now holds it"
_TOUCHED = (
    "This slide's file was saved or copied again after it was scored. Its size and samples of its "
    "bytes are the same; if it was edited, score it again."
)


def remember_sources(store: ResultStore[Any], plan: Plan[Any]) -> None:
    names = {row["slide"] for row in store.rows()}
    known = {name: source for name, source in _remembered(store.out).items() if name in names}
    for entry in plan.entries:
        if entry.content_hash:
            paths = [str(entry.path)]
            if isinstance(entry.path, Path) and isinstance(store.out, Path):
                with suppress(ValueError):  # On Windows, they may be on two drives.
                    # For when the slides and the results are moved together.
                    paths.append(os.path.relpath(canonical(entry.path), canonical(store.out)))
            known[entry.name] = known.get(entry.name, {}) | {"paths": paths}
    for name, job in plan.jobs.items():
        known[name]["fingerprint"] = job.slides[0].fingerprint
    key = _key(store.out) or uuid4()
    write_stamped(store.out / SOURCES, {"key": key.hex})
    with suppress(OSError):  # A batch job may have no home; the viewer then asks for --slides.
        _paths_file(key).parent.mkdir(0o700, parents=True, exist_ok=True)
        write_stamped(_paths_file(key), {"slides": known})


def _key(out: Location) -> UUID | None:
    with suppress(ValueError):
        return UUID(str((read_stamped(out / SOURCES) or {}).get("key")))
    return None


def _paths_file(key: UUID) -> Path:
    return user_state_path("ki67dask") / "sources" / f"{key.hex}.json"


def _remembered(out: Location) -> dict[str, dict[str, Any]]:
    key = _key(out)
    return dict(((key and read_stamped(_paths_file(key))) or {}).get("slides", {}))


class Sources:
    """Finds a slide where it was scored, or among `inputs`, and only ever by its content hash."""

    def __init__(self, out: Location, inputs: Inputs) -> None:
        self._out = out
        self._given = (
            [entry.path for entry in gather(inputs, he_roi=True)]
            if not isinstance(inputs, Sequence) or inputs
            else []
        )
        self._content_hashes: dict[Location, str] = {}

    def find(self, name: str, content_hash: str, file_name: str) -> tuple[Slide, str]:
        """The slide, and any caution about it. Raises if it is missing or has changed."""
        source = _remembered(self._out).get(name, {})
        paths = source.get("paths", [])
        places = [locate(path) for path in paths[:1]]
        if isinstance(self._out, Path):
            places += [Path(canonical(self._out / path)) for path in paths[1:]]
        faults = []
        for path in places:
            try:
                if not path.exists():
                    continue
                slide = open_slide(path)
            except (Ki67Error, OSError) as error:
                faults.append(str(error))
                continue
            if slide.content_hash == content_hash:
                touched = source.get("fingerprint", slide.fingerprint) != slide.fingerprint
                return slide, _TOUCHED if touched and path == places[0] else ""
            faults.append(
                f"{path} has changed since it was scored, so it is not used; score it again, or "
                "give --slides with a copy of the original."
            )
        for path in sorted(self._given, key=lambda path: path.name != file_name):
            if self._content_hashes.get(path, content_hash) == content_hash:
                with suppress(Ki67Error, OSError):
                    slide = open_slide(path)
                    self._content_hashes[path] = slide.content_hash
                    if slide.content_hash == content_hash:
                        return slide, ""
        if faults:
            raise SlideError(faults[0])
        if self._given:
            raise SlideError(
                f"None of the files of --slides is the {file_name or 'slide'} that was scored; "
                "give that file, unchanged."
            )
        if places:
            raise SlideError(f"The slide is no longer at {places[0]}; {_REMEDY}.")
        raise SlideError(
            f"These results do not say where {file_name or 'the slide'} is; {_REMEDY}."
        )
