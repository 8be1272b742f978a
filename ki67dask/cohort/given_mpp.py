"""Which of several slides one `--mpp` is for."""

from collections.abc import Sequence

from ki67dask.cohort.opening import open_slides
from ki67dask.errors import UsageError
from ki67dask.slides.opener import Slide
from ki67dask.slides.pixel_size import SAME_WITHIN
from ki67dask.storage.locations import Location


def share_mpp(paths: Sequence[Location], mpp: float | None) -> list[float | None]:
    """For each slide, `mpp` or None.

    Where some files give no sound pixel size, it is for those alone. Otherwise it corrects them
    all, which it can only do if they all give the same one.
    """
    if mpp is None or len(paths) < 2:
        return [mpp] * len(paths)
    slides = open_slides([(path, None) for path in paths])
    own = {
        path: slide.tabled_mpp
        for path, slide in zip(paths, slides, strict=True)
        if isinstance(slide, Slide)
    }
    sound = {path: size for path, size in own.items() if size}
    if len(sound) < len(own):
        return [None if path in sound else mpp for path in paths]
    if sound:
        fine, coarse = min(sound, key=sound.__getitem__), max(sound, key=sound.__getitem__)
        if sound[coarse] > sound[fine] * (1 + SAME_WITHIN):
            raise UsageError(
                f"Every slide gives its own pixel size, and they differ: {sound[fine]:.3g} µm in "
                f"{fine}, and {sound[coarse]:.3g} µm in {coarse}. Leave out --mpp, or correct "
                "the wrong ones in a manifest's mpp column."
            )
    return [mpp] * len(paths)
