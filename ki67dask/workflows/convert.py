"""Convert one slide to OME-Zarr, on a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ki67dask.cohort.watcher import Watcher
from ki67dask.cohort.workers import Workers
from ki67dask.errors import Ki67Error, is_disk_full
from ki67dask.slides.conversion import Conversion
from ki67dask.slides.ome_zarr import ZarrFormat, check_zarr_format
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.slides.pyramid import Pyramid, open_pyramid
from ki67dask.storage.files import make_writable_folder
from ki67dask.storage.locations import AnyPath, locate

if TYPE_CHECKING:
    from distributed import Client


def convert(
    slide: AnyPath | Slide,
    out: AnyPath,
    *,
    mpp: float | None = None,
    zarr_format: ZarrFormat = 3,
    workers: int | None = None,
    client: Client | None = None,
    watcher: Watcher | None = None,
) -> Pyramid:
    """Write a lossless, full-resolution pyramid of `slide` at `out`, or finish one that was begun.

    Parameters
    ----------
    mpp : The pixel size in µm, in place of the file's. With neither, the store states none.
    zarr_format : 3 writes OME-Zarr 0.5 with shards; 2 writes 0.4, which QuPath opens.

    Examples
    --------
    >>> ki67dask.convert("slide.svs", "slide.ome.zarr").levels[0].dims
    ('c', 'y', 'x')
    """
    watcher, out = watcher or Watcher(), locate(out)
    check_zarr_format(zarr_format)
    cluster = Workers(workers, client, watcher)
    source = open_slide(slide, mpp=mpp)
    conversion = Conversion(source, out, zarr_format)
    if conversion.store.finished():
        watcher.note(f"{out} is already complete.")
        conversion.store.tidy()
        return open_pyramid(out)
    watcher.note(f"Needs up to {conversion.check_room() / 1e9:.3g} GB.")
    make_writable_folder(out)
    if not source.mpp:
        watcher.note("The pixel size is unknown or false, so the store states none; see --mpp.")
    pixels = source.bounds.width * source.bounds.height
    try:
        with cluster.computing(pixels=pixels):
            conversion.run(watcher.note)
    except OSError as error:
        if is_disk_full(error):
            raise Ki67Error(
                f"The disk that holds {out} is full; free some room and run the same command "
                "again, which resumes."
            ) from error
        raise
    return open_pyramid(out)
