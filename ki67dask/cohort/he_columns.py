"""The columns of a manifest that name a slide's H&E section, and an outline drawn on that."""

from dataclasses import dataclass, replace

from ki67dask.cohort.table_cells import exists, given_file, given_mpp, given_section, named_beside
from ki67dask.errors import Ki67Error
from ki67dask.slides.discovery import named_like_slide
from ki67dask.slides.region import read_region
from ki67dask.storage.locations import Location, canonical
from ki67dask.storage.tables import Row

HE_COLUMNS = ("he", "he_roi", "he_mpp", "he_section", "he_landmarks")


@dataclass(frozen=True)
class HeSlide:
    path: Location
    roi: Location | None  # in the H&E slide's pixels
    mpp: float | None
    section: int | None
    landmarks: Location | None


def read_he_columns(
    manifest: Location, rows: list[Row], problems: list[tuple[int, str]]
) -> tuple[list[Row], dict[int, HeSlide]]:
    """The rows, and by row number their H&E slides. A column `he` of mere notes is only copied."""
    if rows and "he" in rows[0].titles and not any(_names_slide(manifest, row) for row in rows):
        title = rows[0].titles["he"]
        return [replace(row, others=row.others | {title: row.text("he")}) for row in rows], {}
    slides: dict[int, HeSlide] = {}
    drawn_on: dict[str, tuple[int, str]] = {}
    for row in rows:
        try:
            if he := _he_slide(manifest, row):
                slides[row.number] = he
        except (Ki67Error, ValueError) as error:
            problems.append((row.number, str(error)))
    for number, he in slides.items():
        if he.roi:
            first, slide = drawn_on.setdefault(canonical(he.roi), (number, canonical(he.path)))
            if slide != canonical(he.path):
                problem = f"row {first} has the same he_roi on another H&E; give each its own"
                problems.append((number, problem))
    return rows, slides


def _names_slide(manifest: Location, row: Row) -> bool:
    if row.given("he_roi") or not row.given("he"):
        return row.given("he_roi")
    try:
        return named_like_slide(path := named_beside(manifest, row.text("he"))) or exists(path)
    except Ki67Error:  # It is a URL, and is refused with its row.
        return True


def _he_slide(manifest: Location, row: Row) -> HeSlide | None:
    path, roi = given_file(manifest, row, "he"), given_file(manifest, row, "he_roi")
    if not path:
        if roi:
            raise ValueError("he_roi needs the slide that it was drawn on, in the column he")
        return None
    if roi and row.given("roi"):
        raise ValueError("it has both roi and he_roi; keep one")
    if row.given("roi") and "he_roi" not in row.titles:
        raise ValueError(
            "roi may have been drawn on either slide; name the column he_roi if on the H&E, or "
            "else add an empty column he_roi"
        )
    if roi:
        read_region(roi)
    mpp, section = given_mpp(row, "he_mpp"), given_section(row, "he_section")
    return HeSlide(path, roi, mpp, section, given_file(manifest, row, "he_landmarks"))
