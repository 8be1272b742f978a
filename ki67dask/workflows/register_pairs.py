"""Register the pairs of a table into one output folder."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from ki67dask.cohort.inputs import SlideEntry
from ki67dask.cohort.loop import run_cohort
from ki67dask.cohort.method import Job, Method, Rows
from ki67dask.cohort.pairs import Pair, read_pairs_to_register
from ki67dask.cohort.remote import Remote
from ki67dask.cohort.tables import rows_as_frame
from ki67dask.cohort.watcher import Watcher
from ki67dask.cohort.workers import Workers
from ki67dask.errors import SlideError, UsageError
from ki67dask.registration.request import Request
from ki67dask.report.html import render
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.tables import SUFFIXES, csv_text, place_of
from ki67dask.workflows.register import REGISTRATION_FILES, run_request, stored_registration

if TYPE_CHECKING:
    from distributed import Client

TABLE = "registrations.csv"


@dataclass(frozen=True)
class RegisteredPair:
    """A row of registrations.csv. The fields after `folder` are keys of registration.json."""

    slide: str  # the pair's name
    patient: str
    status: Literal["ok", "failed"]
    message: str = ""
    mpp: float | None = None  # of the fixed slide
    folder: str = ""
    fixed_name: str | None = None
    moving_name: str | None = None
    quality: float | None = None
    registered_share: float | None = None
    moving_registered_share: float | None = None
    mirrored: bool | None = None
    rotation_degrees: float | None = None
    scale: float | None = None


_FIELDS = [field.name for field in fields(RegisteredPair)]


def register_pairs(
    pairs: AnyPath | pd.DataFrame,
    out: AnyPath,
    *,
    fixed_mpp: float | None = None,
    moving_mpp: float | None = None,
    workers: int | None = None,
    client: Client | Remote | None = None,
    watcher: Watcher | None = None,
) -> pd.DataFrame:
    """Register each pair of a table, into a folder of its own in `out`, as `register` writes it.

    Parameters
    ----------
    pairs : A table with the columns `fixed` and `moving`, or `he` and `ki67`; and perhaps `pair`,
        `patient`, `mpp`, `fixed_mpp`, `moving_mpp`, `section`, `moving_section` and `landmarks`.
    fixed_mpp, moving_mpp : Pixel sizes in µm, in place of the files'. The table overrides them.
    workers, client : As for `score`.

    Returns
    -------
    These pairs' rows of registrations.csv. A pair that cannot be aligned has the status "failed".

    Examples
    --------
    >>> ki67dask.register_pairs("pairs.csv", "registered").status.tolist()
    ['ok']
    """
    table = pairs if isinstance(pairs, pd.DataFrame) else locate(pairs)
    if (path := place_of(table)) is table and path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path} is not a table of pairs; give two slides, or a CSV or xlsx file.")
    with Workers(workers, client, watcher) as cluster:
        listed = read_pairs_to_register(table, fixed_mpp=fixed_mpp, moving_mpp=moving_mpp)
        by_name = {pair.name: pair for pair in listed}
        entries = [
            SlideEntry(p.fixed, p.name, p.patient, p.fixed_mpp, manifest=path, extras=p.extras)
            for p in listed
        ]
        method = Method(
            command="register",
            row=RegisteredPair,
            job=lambda entry, slide, region: _job(by_name[entry.name], slide),
            files=(),
            measured_files=REGISTRATION_FILES,
            tables={TABLE: _table, "index.html": lambda rows, _: render("pairs.html", rows=rows)},
        )
        store = run_cohort(method, entries, locate(out), cluster)
    return rows_as_frame(store, list(by_name)).rename(columns={"slide": "pair"})


def _job(pair: Pair, fixed: Slide) -> Job:
    try:
        moving = open_slide(pair.moving, mpp=pair.moving_mpp)
        request = Request.checked(fixed, moving, pair.section, pair.moving_section, pair.landmarks)
    except UsageError as error:  # It is this pair's alone.
        raise SlideError(str(error)) from error
    run, fingerprint = partial(_register, pair.name, request), request.fingerprint
    return Job(fingerprint, run, (fixed, moving), measurements=fingerprint)


def _register(
    name: str, request: Request, folder: Location, stored: Location | None
) -> dict[str, Any]:
    record = (stored_registration(request, stored) or run_request(request, folder)).record
    facts = {key: record[key] for key in _FIELDS if key in record}
    return {"score": asdict(RegisteredPair(name, "", mpp=request.fixed.tabled_mpp, **facts))}


def _table(rows: Rows, extras: list[str]) -> str:
    done = [row | {"pair": row["slide"]} for row in rows if row["status"] != "waiting"]
    return csv_text(["pair", *_FIELDS[1:], *extras], done)
