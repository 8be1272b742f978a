"""Register two slides, on a cluster."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING
from uuid import uuid4

from ki67dask.analysis.file_names import REGISTRATION, REPORT, TRANSFORM
from ki67dask.cohort.records import file_hash
from ki67dask.cohort.remote import Remote
from ki67dask.cohort.watcher import Watcher
from ki67dask.cohort.workers import Workers
from ki67dask.errors import UsageError
from ki67dask.registration.points import carried_table, read_points
from ki67dask.registration.request import Registration, Request, align
from ki67dask.registration.transform import read_transform, write_transform
from ki67dask.report.registration_page import write_registration_report
from ki67dask.report.registration_views import views_of
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.storage.files import (
    WORKING,
    clear_scratch,
    make_folder,
    make_writable_folder,
    output_lock,
    remove,
    replace_bytes,
)
from ki67dask.storage.locations import AnyPath, Location, canonical, locate
from ki67dask.storage.stamped import read_stamped, write_stamped

if TYPE_CHECKING:
    from distributed import Client

POINTS = "points.csv"
SCRATCH = "register-"
REGISTRATION_FILES = (REGISTRATION, TRANSFORM, REPORT)


def register(
    fixed: AnyPath | Slide,
    moving: AnyPath | Slide,
    out: AnyPath,
    *,
    points: AnyPath | None = None,
    section: int | None = None,
    moving_section: int | None = None,
    landmarks: AnyPath | None = None,
    fixed_mpp: float | None = None,
    moving_mpp: float | None = None,
    workers: int | None = None,
    client: Client | Remote | None = None,
    watcher: Watcher | None = None,
) -> Registration:
    """Align `moving` with `fixed`, and write the record, transform and report into `out`.

    Parameters
    ----------
    points : A table of `x, y` on the moving slide, to carry on to the fixed one as points.csv.
    section, moving_section : The piece of tissue to use, by its number in the report.
    landmarks : A table of `fixed_x, fixed_y, moving_x, moving_y`, to start from.
    fixed_mpp, moving_mpp : Pixel sizes in µm, in place of the files'. Neither is needed.

    Returns
    -------
    The result. Slides that cannot be aligned have the status "failed", and no transform.

    Examples
    --------
    >>> ki67dask.register("he.svs", "ki67.svs", "pair").status
    'ok'
    """
    watcher, out = watcher or Watcher(), locate(out)
    cluster = Workers(workers, client, watcher)
    slides = open_slide(fixed, mpp=fixed_mpp), open_slide(moving, mpp=moving_mpp)
    marks = locate(landmarks) if landmarks else None
    request = Request.checked(*slides, section, moving_section, marks)
    table = read_points(locate(points)) if points else None
    moving_size = slides[1].header.levels[0]
    if table and (table.xy.clip(0, moving_size) != table.xy).any(axis=1).mean() > 0.5:
        raise UsageError(
            f"Most points of {points} lie outside {slides[1].path}; give them in the moving "
            "slide's full-resolution pixels."
        )
    _check_folder(out, [locate(given) for given in (points, landmarks) if given], bool(table))
    make_writable_folder(out)
    with output_lock(out, watcher.note):
        if not (result := stored_registration(request, out)):
            _check_same_pair(request, out)
            pixels = sum(slide.bounds.width * slide.bounds.height for slide in slides)
            files = [slide.path for slide in slides], out / WORKING
            with cluster.computing(pixels=pixels, files=files):
                stale = [POINTS] if _points_are_unedited(out) else []
                result = run_request(request, out, stale=stale)
        if table and result.transform:
            content = carried_table(table, result.transform, to="fixed").encode()
            remove(out / POINTS)
            write_stamped(
                out / REGISTRATION, result.record | {"points": sha256(content).hexdigest()}
            )
            replace_bytes(out / POINTS, content)
    return result


def stored_registration(request: Request, folder: Location | None) -> Registration | None:
    """The result in `folder`, if it is this request's."""
    if not folder:
        return None
    record = read_stamped(folder / REGISTRATION)
    if record and record.get("fingerprint") == request.fingerprint and (folder / REPORT).exists():
        with suppress(OSError, UsageError):
            ok = record["status"] == "ok"
            return Registration(record, read_transform(folder / TRANSFORM) if ok else None)
    return None


def run_request(request: Request, folder: Location, *, stale: Sequence[str] = ()) -> Registration:
    """`stale` names files that were made with an earlier transform, and are deleted with it."""
    scratch = folder / WORKING / f"{SCRATCH}{uuid4().hex}"
    remove(scratch.parent)
    make_folder(scratch)
    try:
        record, transform, fixed, moving = align(request, scratch)
        views = views_of(fixed.density, moving.density, transform)
        for name in (*stale, REPORT, TRANSFORM, REGISTRATION):
            remove(folder / name)
        kept = transform if record["status"] == "ok" else None
        if kept:
            write_transform(kept, folder / TRANSFORM)
        write_registration_report(folder / REPORT, record, views)
        write_stamped(folder / REGISTRATION, record)
        return Registration(record, kept)
    finally:
        clear_scratch(scratch.parent)


def _check_same_pair(request: Request, out: Location) -> None:
    """Refuse to replace another pair's transform. A pair that failed has none to lose."""
    if not (out / TRANSFORM).exists():
        return
    record = read_stamped(out / REGISTRATION) or {}
    names = [record.get(f"{side}_name", "another slide") for side in ("fixed", "moving")]
    slides = request.fixed, request.moving
    try:
        stored = read_transform(out / TRANSFORM)
        same = [stored.fixed.content_hash, stored.moving.content_hash] == [
            slide.content_hash for slide in slides
        ]
    except UsageError:  # It is damaged, or from a newer release.
        same = names == [slide.path.name for slide in slides]
    if not same:
        raise UsageError(
            f"{out} holds the registration of other images ({names[0]} fixed, {names[1]} moving), "
            "which would be lost; choose another output folder, or delete that one."
        )


def _points_are_unedited(out: Location) -> bool:
    """Whether points.csv is exactly as `register` wrote it."""
    written, path = (read_stamped(out / REGISTRATION) or {}).get("points"), out / POINTS
    return path.is_file() and file_hash(path) == written


def _check_folder(out: Location, inputs: list[Location], carries: bool) -> None:
    """Refuse to write over what `register` did not write."""
    if any(canonical(given) == canonical(out / POINTS) for given in inputs):
        raise UsageError(
            f"{out / POINTS} is an output; rename your table, or choose another folder."
        )
    begun = read_stamped(out / REGISTRATION) or any((out / WORKING).glob(f"{SCRATCH}*"))
    names = [REGISTRATION, TRANSFORM, REPORT] if not begun else []
    names += [POINTS] if carries and not _points_are_unedited(out) else []
    if taken := [name for name in names if (out / name).exists()]:
        raise UsageError(
            f"{out / taken[0]} was edited or was not written by `register`, and would be replaced; "
            "move it or choose another output folder."
        )
