"""Refusing a manifest's column that was meant to change the figures, and would only be copied."""

import re
from collections.abc import Sequence

from ki67dask.errors import UsageError
from ki67dask.storage.headers import plainly_means
from ki67dask.storage.locations import Location
from ki67dask.storage.tables import Row

_MEANINGS = {"roi": "a region", "mpp": "a pixel size", "patient": "a patient"}
_PIXEL_SIZE = r"(?<![a-z])mpp|(pixel|px)[ _-]?size|([µμu]m|microns?)[ _]*(/|per)[ _]*p"
_REGION = r"(?<![a-z])roi|region|outline|annotation|contour|mask|polygon|tumou?r"
_NOT_REGION = r"truth|mark|point"


def check_other_columns(
    table: Location, rows: Sequence[Row], columns: Sequence[str] = tuple(_MEANINGS)
) -> None:
    """A column that only seems to be one of `columns` may stay if the table has that one too."""
    for title in rows[0].others if rows else ():
        cells = [cell for row in rows if (cell := row.others[title])]
        for column in columns if cells else ():
            used = rows[0].titles.get(column)
            if used and plainly_means(title, column):
                raise UsageError(
                    f"{table} has two columns that could be {column}, {used!r} and {title!r}; "
                    "remove or rename one."
                )
            if not used and _seems_to_be(column, title.lower(), cells):
                raise UsageError(
                    f"{table} has the column {title!r}, which seems to give {_MEANINGS[column]}; "
                    f"name it {column} to use it, or add an empty column {column} if it does not."
                )


def _seems_to_be(column: str, title: str, cells: list[str]) -> bool:
    if column == "mpp":
        in_microns = re.search(r"(resolution|scale|spacing|calibration).*([µμu]m|micro)", title)
        decimals = all(re.fullmatch(r"0[.,]\d+ ?([µμu]m.*)?", cell) for cell in cells)
        return bool(re.search(_PIXEL_SIZE, title) or in_microns or ("resol" in title and decimals))
    if column == "patient":
        return bool(re.search(r"(patient|subject).*(\b|_)(id|code|key|pseudonym)\b", title))
    suffixes = "geojson|ndpa|qpdata" + (
        "|json|xml|zip|roi|png|tiff?" if re.search(_REGION, title) else ""
    )
    files = any(re.search(rf"\.({suffixes})(\.gz|\.zip)?$", cell.lower()) for cell in cells)
    return files and not re.search(_NOT_REGION, title)
