"""The tumour that a user marked, from `--truth` or a manifest's `truth` column."""

import re

from ki67dask.errors import UsageError
from ki67dask.locations import Location
from ki67dask.slides.region import Region, class_of, is_ignored, read_features, region_of
from ki67dask.workflows.inputs import Entry, named_beside

_OTHER = re.compile(r"\b(non|no|not|peri)[\W_]*tum|normal|stroma|benign|necro|immune|lymph(?!oma)")
_TUMOUR = re.compile(r"tumou?r|cancer|carcinoma|malignan")


def read_truth(path: Location) -> Region:
    """The annotations classed as tumour; or with no such class, those of the one class there is."""
    features, sha256 = read_features(path)
    classes = region_of(features, sha256, path).classes
    possible = [name for name in classes if not _OTHER.search(name.lower())]
    named = [name for name in possible if _TUMOUR.search(name.lower())]
    if not named and len(possible) != 1:
        raise UsageError(
            f"{path} does not say which annotations are tumour (it has "
            f"{', '.join(classes) or 'only ignored ones'}); class them as Tumor in QuPath."
        )
    kept = [
        feature
        for feature in features
        if is_ignored(feature) or (class_of(feature) or "unclassified") in (named or possible)
    ]
    return region_of(kept, sha256, path)


def truth_files(entries: list[Entry], given: Location | None) -> dict[str, Location]:
    """Each slide's marks, if it has any, checked before any work starts."""
    files = {
        entry.name: named_beside(entry.manifest, cell.strip())
        for entry in entries
        for title, cell in entry.extras
        if entry.manifest and title.strip().casefold() == "truth" and cell.strip()
    }
    if given:
        others = [entry.name for entry in entries if entry.name not in files]
        if len(others) != 1:
            raise UsageError(
                f"--truth is the marks of one slide, and {len(others):,} here have none of their "
                "own; name each slide's file in a manifest's truth column."
            )
        files[others[0]] = given.absolute()
    for path in dict.fromkeys(files.values()):
        read_truth(path)
    return files
