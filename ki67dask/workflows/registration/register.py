"""Register two slides, on a cluster."""

from __future__ import annotations

from hashlib import sha256
from typing import TYPE_CHECKING

from ki67dask.errors import UsageError
from ki67dask.registration.points import carried_table, read_points
from ki67dask.report.page import REPORT
from ki67dask.slides.opener import open_slide
from ki67dask.storage.files import make_writable_folder, output_lock, remove, replace_bytes
from ki67dask.storage.locations import AnyPath, Location, canonical, locate
from ki67dask.storage.stamped import read_stamped, write_stamped
from ki67dask.workflows.registration.pair import (
    REGISTRATION,
    SCRATCH,
    TRANSFORM,
    Registration,
    Request,
    run_request,
)
from ki67dask.workflows.remote import Remote
from ki67dask.workflows.running import Watcher, check_cluster, working_pool
from ki67dask.workflows.store import WORKING

if TYPE_CHECKING:
    from distributed import Client

POINTS = "points.csv"


def register(
    fixed: AnyPath,
    moving: AnyPath,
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
    """
    watcher, out = watcher or Watcher(), locate(out)
    check_cluster(workers, client, "cpu")
    slides = open_slide(fixed, mpp=fixed_mpp), open_slide(moving, mpp=moving_mpp)
    marks = locate(landmarks) if landmarks else None
    request = Request.checked(*slides, section, moving_section, marks)
    table = read_points(locate(points)) if points else None
    if (
        table
        and (table.xy.clip(0, slides[1].header.levels[0]) != table.xy).any(axis=1).mean() > 0.5
    ):
        raise UsageError(
            f"Most points of {points} lie outside {moving}; give them in the moving slide's "
            "full-resolution pixels."
        )
    _check_folder(out, [locate(given) for given in (points, landmarks) if given], bool(table))
    make_writable_folder(out)
    with output_lock(out, watcher.note):
        if not (result := request.stored(out)):
            pixels = sum(slide.bounds.width * slide.bounds.height for slide in slides)
            files = [slide.path for slide in slides], out / WORKING
            with working_pool(workers, client, watcher, pixels=pixels, files=files) as pool:
                result = run_request(
                    request, out, pool, outdates=[POINTS] if _points_are_ours(out) else []
                )
        if table and result.transform:
            content = carried_table(table, result.transform, to="fixed").encode()
            remove(out / POINTS)
            write_stamped(
                out / REGISTRATION, result.record | {"points": sha256(content).hexdigest()}
            )
            replace_bytes(out / POINTS, content)
    return result


def _points_are_ours(out: Location) -> bool:
    """Not if the user has edited them."""
    written, path = (read_stamped(out / REGISTRATION) or {}).get("points"), out / POINTS
    return path.is_file() and sha256(path.read_bytes()).hexdigest() == written


def _check_folder(out: Location, inputs: list[Location], carries: bool) -> None:
    """Refuse to write over what `register` did not write."""
    if any(canonical(given) == canonical(out / POINTS) for given in inputs):
        raise UsageError(
            f"{out / POINTS} is an output; rename your table, or choose another folder."
        )
    begun = read_stamped(out / REGISTRATION) or any((out / WORKING).glob(f"{SCRATCH}*"))
    names = [REGISTRATION, TRANSFORM, REPORT] if not begun else []
    names += [POINTS] if carries and (not _points_are_ours(out)) else []
    if taken := [name for name in names if (out / name).exists()]:
        raise UsageError(
            f"{out / taken[0]} is not as `register` wrote it, and would be replaced; move it away, "
            "or choose another output folder."
        )
