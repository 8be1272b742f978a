"""Inputs that would give one patient another's outline or figures."""

from collections.abc import Mapping, Sequence

from ki67dask.cohort.inputs import SlideEntry
from ki67dask.errors import UsageError
from ki67dask.scoring.patients import NOBODY
from ki67dask.slides.opener import Slide
from ki67dask.storage.locations import canonical


def check_shared_regions(entries: Sequence[SlideEntry], slides: Sequence[Slide | str]) -> None:
    """A region is in one slide's pixels. Only images of one size may share it."""
    firsts: dict[str, Slide] = {}
    for entry, slide in zip(entries, slides, strict=True):
        if entry.roi and isinstance(slide, Slide):
            first = firsts.setdefault(canonical(entry.roi), slide)
            if first.bounds != slide.bounds:
                raise UsageError(
                    f"{entry.roi} is given for slides of different sizes, {first.path} and "
                    f"{slide.path}, but was drawn on one; give each slide its own region, in a "
                    "manifest's roi column."
                )


def shared_by_patients(tissues: Mapping[SlideEntry, object]) -> dict[str, str]:
    """By name, the error of each slide whose tissue (image and region) another patient has too."""
    owners: dict[object, dict[object, SlideEntry]] = {}
    for entry, tissue in tissues.items():
        if (own := _owner(entry)) not in NOBODY:
            owners.setdefault(tissue, {}).setdefault(own, entry)
    errors = {}
    for entry, tissue in tissues.items():
        own = _owner(entry)
        others = (one for key, one in owners.get(tissue, {}).items() if key != own)
        if own not in NOBODY and (other := next(others, None)):
            errors[entry.name] = (
                f"{entry.name} has the same image and region as {other.name}, which is another "
                "patient's; correct the manifest, or give each patient's tissue its own region."
            )
    return errors


def _owner(entry: SlideEntry) -> object:
    return (entry.layout, entry.placing) if entry.layout else entry.patient.casefold()
