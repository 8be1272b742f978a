"""Warp a slide, or its class map, on to the other slide of a registered pair."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ki67dask.analysis.file_names import CLASSES
from ki67dask.cohort.records import STATUS
from ki67dask.cohort.watcher import Watcher
from ki67dask.cohort.workers import Workers
from ki67dask.errors import UsageError
from ki67dask.registration.placement import DirectedTransform
from ki67dask.registration.points import Side
from ki67dask.registration.transform import Transform
from ki67dask.registration.warp_graph import Warping
from ki67dask.slides.ome_zarr import ZarrFormat, check_zarr_format, open_group
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.slides.pyramid import Pyramid, open_pyramid
from ki67dask.slides.reader_choice import is_zarr
from ki67dask.storage.files import make_writable_folder
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.stamped import read_stamped
from ki67dask.workflows.carry import check_side, open_transform

if TYPE_CHECKING:
    from distributed import Client


def warp(
    folder: AnyPath,
    image: AnyPath | Slide,
    out: AnyPath,
    *,
    to: Side | None = None,
    zarr_format: ZarrFormat = 3,
    workers: int | None = None,
    client: Client | None = None,
    watcher: Watcher | None = None,
) -> Pyramid:
    """Write `image` on the other slide's full-resolution pixels, or finish a store that was begun.

    Parameters
    ----------
    folder : What `register` wrote.
    image : One of its two slides, a copy from `convert`, or the class map that `score` made of it.
    to : "fixed" or "moving"; by default, the slide that `image` is not from.
    zarr_format : As for `convert`.

    Examples
    --------
    >>> _ = ki67dask.register("he.svs", "ki67.svs", "pair")
    >>> ki67dask.warp("pair", "ki67.svs", "on-he.ome.zarr").bounds.shape
    (600, 600)
    """
    watcher, out = watcher or Watcher(), locate(out)
    check_zarr_format(zarr_format)
    cluster = Workers(workers, client, watcher)
    transform = open_transform(folder)
    source, content_hashes = _open_image(image.path if isinstance(image, Slide) else locate(image))
    directed = DirectedTransform(transform, _direction(source, content_hashes, transform, to))
    warping = Warping(source, directed, out, zarr_format)
    if warping.store.finished():
        watcher.note(f"{out} is already complete.")
        warping.store.tidy()
    else:
        make_writable_folder(out)
        pixels = max(box.width * box.height for box in (source.bounds, warping.store.bounds))
        with cluster.computing(pixels=pixels):
            warping.run(watcher.note)
    return open_pyramid(out)


def _open_image(path: Location) -> tuple[Slide | Pyramid, set[str | None]]:
    """The image, and the content hashes of the slides whose pixels it lies on."""
    attributes: Any = {}
    with suppress(OSError, ValueError):  # `open_slide` says what is wrong with it.
        attributes = open_group(path, "r").attrs.get("ki67dask", {}) if is_zarr(path) else {}
    if attributes.get("kind") != "classes":
        slide = open_slide(path)
        return slide, {slide.content_hash, attributes.get("copy_of")}
    status = read_stamped(path.parent / STATUS) if path.name == CLASSES else None
    if not status:
        raise UsageError(
            f"The class map {path} has no record of its slide; give the {CLASSES} in the "
            "slide's folder, where `score` wrote it."
        )
    if not status["row"] or status["row"]["status"] == "failed":
        raise UsageError(f"{path} is left from an earlier run; score its slide again.")
    return open_pyramid(path), {status["contents"]}


def _direction(
    source: Slide | Pyramid, content_hashes: set[str | None], transform: Transform, to: Side | None
) -> Side:
    if to is not None:
        check_side(to)
    starts: dict[Side, str] = {
        "fixed": transform.moving.content_hash,
        "moving": transform.fixed.content_hash,
    }
    possible = [side for side, content_hash in starts.items() if content_hash in content_hashes]
    if not possible:
        raise UsageError(
            f"{source.path} is not from either slide of this registration; give one of the two "
            "files that were registered, or the class map that `score` made of it."
        )
    if to and to not in possible:
        raise UsageError(f"{source.path} is on the {to} slide already; leave out --to.")
    return to or possible[0]
