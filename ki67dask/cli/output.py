"""Printing that several commands share."""

import re
import sys
from typing import TYPE_CHECKING

from typer import Exit

if TYPE_CHECKING:
    import pandas as pd


def printable(text: str) -> str:
    """Replace control characters, so that a name from a file cannot send terminal commands."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def finish(
    rows: "pd.DataFrame", out: str, table: str, *, index: str = "index.html", title: str = ""
) -> None:
    """Say where a cohort's results are, and exit with status 1 if a slide failed."""
    out, failed = out.rstrip("/"), (rows.status == "failed").any()
    print(f"Table: {out}/{table}")
    if "cores" in rows and rows.cores.notna().any():
        print(f"Cores: {out}/cores.csv\nPatients: {out}/patients.csv")
    if len(rows) > 1:
        print(f"{title or 'Reports'}: {out}/{index}")
    elif not failed:
        print(printable(f"{title or 'Report'}: {out}/{rows.folder[0]}/report.html"))
    if failed:
        raise Exit(1)
