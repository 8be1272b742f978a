"""Open many slides' headers side by side."""

from collections.abc import Sequence

from ki67dask.errors import Ki67Error
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.slides.readers.dicom_series import listing_once
from ki67dask.storage.locations import Location
from ki67dask.storage.threads import map_in_threads


def open_slides(files: Sequence[tuple[Location, float | None]]) -> list[Slide | str]:
    """For each path and given pixel size, the slide or why it does not open."""

    def opened(number: int) -> Slide | str:
        try:
            return open_slide(files[number][0], mpp=files[number][1])
        except Ki67Error as error:  # A link that leads nowhere is this slide's fault, too.
            return str(error)

    # One of each format goes first: threads that import together can find a module half made.
    firsts = {path.suffix.lower(): number for number, (path, _) in enumerate(files)}.values()
    with listing_once():
        slides = {number: opened(number) for number in firsts}
        others = [number for number in range(len(files)) if number not in slides]
        slides |= zip(others, map_in_threads(opened, others), strict=True)
    return [slides[number] for number in range(len(files))]
