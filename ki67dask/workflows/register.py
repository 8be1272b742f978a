"""Register two slides, on a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ki67dask.errors import UsageError
from ki67dask.files import make_writable_folder, sole_writer
from ki67dask.locations import AnyPath, Location, canonical, locate
from ki67dask.registration.points import read_points, write_carried
from ki67dask.report.page import REPORT
from ki67dask.slides.opener import open_slide
from ki67dask.workflows.register_pair import (
    REGISTRATION,
    TRANSFORM,
    Registration,
    Request,
    run_request,
)
from ki67dask.workflows.remote import Remote
from ki67dask.workflows.running import Watcher, check_cluster, working_pool
from ki67dask.workflows.stamped import read_stamped, write_stamped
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
    _check_folder(out, [locate(given) for given in (points, landmarks) if given], bool(table))
    make_writable_folder(out)
    with sole_writer(out, watcher.note):
        earlier, result = read_stamped(out / REGISTRATION) or {}, request.stored(out)
        if not result:
            pixels = sum(slide.bounds.width * slide.bounds.height for slide in slides)
            files = [slide.path for slide in slides], out / WORKING
            with working_pool(workers, client, watcher, pixels=pixels, files=files) as pool:
                result = run_request(request, out, pool, outdates=[POINTS] * ("points" in earlier))
        if table and result.transform:
            write_stamped(out / REGISTRATION, result.record | {"points": POINTS})
            write_carried(table, result.transform, out / POINTS, to="fixed")
    return result


def _check_folder(out: Location, inputs: list[Location], carries: bool) -> None:
    """Refuse to write over what `register` did not write."""
    if any(canonical(given) == canonical(out / POINTS) for given in inputs):
        raise UsageError(
            f"{out / POINTS} is an output; rename your table, or choose another folder."
        )
    earlier = read_stamped(out / REGISTRATION) or {}
    begun = earlier or (out / WORKING).exists()
    names = [REGISTRATION, TRANSFORM, REPORT] * (not begun) + [POINTS] * (
        carries and "points" not in earlier
    )
    if taken := [name for name in names if (out / name).exists()]:
        raise UsageError(
            f"{out / taken[0]} is not from `register`, and would be replaced; choose another "
            "output folder."
        )
