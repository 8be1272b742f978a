"""Open a saved registration, and carry points or outlines through it."""

import json
from typing import Any

from ki67dask.analysis.file_names import REGISTRATION, TRANSFORM
from ki67dask.errors import UsageError
from ki67dask.registration.outlines import Carried, carry_geojson
from ki67dask.registration.placement import DirectedTransform, off_section_error
from ki67dask.registration.points import Side, carried_table, read_points
from ki67dask.registration.transform import CONFIDENT, Transform, read_transform
from ki67dask.slides import drawn_on
from ki67dask.slides.annotation_files import QUPATH, not_geojson, read_annotations
from ki67dask.slides.annotation_xml import NDP_VIEW
from ki67dask.slides.features import MALFORMED, Feature, with_children
from ki67dask.storage import tables
from ki67dask.storage.files import make_writable_folder, replace_text
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.stamped import read_stamped

# On these files, every program that counts in pixels has the same origin.
_ONE_ORIGIN = (".svs", ".ndpi", ".tif", ".tiff", ".png", ".jpg", ".jpeg")


def open_transform(folder: AnyPath) -> Transform:
    """The transform that `register` saved in `folder`. A failed pair has none.

    Examples
    --------
    >>> _ = ki67dask.register("he.svs", "ki67.svs", "pair")
    >>> ki67dask.open_transform("pair").to_moving([(300, 300)]).shape
    (1, 2)
    """
    return _open(locate(folder))[1]


def _open(folder: Location) -> tuple[dict[str, Any], Transform]:
    record = read_stamped(folder / REGISTRATION)
    if record and record.get("status") != "ok":
        raise UsageError(f"The registration in {folder} failed. {record.get('message')}")
    if not record or not (folder / TRANSFORM).is_file():
        raise UsageError(
            f"{folder} has no finished registration; give the folder that `ki67dask register` "
            f"wrote, with its {REGISTRATION} and {TRANSFORM}."
        )
    return record, read_transform(folder / TRANSFORM)


def check_side(to: str) -> None:
    if to not in ("fixed", "moving"):
        raise UsageError(f"--to must be fixed or moving, not {to!r}.")


def carry(folder: AnyPath, file: AnyPath, out: AnyPath, *, to: Side) -> Carried:
    """Carry a table of points, or a file of outlines, from one slide of a pair to the other.

    Parameters
    ----------
    folder : What `register` wrote.
    file : In full-resolution pixels of the slide that is not `to`. A table has `x` and `y`.
    out : A new file: CSV for a table, else GeoJSON.
    to : "fixed" or "moving".

    Examples
    --------
    >>> _ = ki67dask.register("he.svs", "ki67.svs", "pair")
    >>> ki67dask.carry("pair", "tumour.geojson", "on-ki67.geojson", to="moving").shapes
    1
    """
    check_side(to)
    file, out = locate(file), locate(out)
    record, transform = _open(locate(folder))
    is_table = file.suffix.lower() in tables.SUFFIXES
    suffixes = (".csv",) if is_table else (".geojson", ".json")
    if out.suffix.lower() not in suffixes:
        raise UsageError(f"{file.name} is written as {suffixes[0]}; give --out that extension.")
    keys: dict[Side, str] = {"fixed": "sections", "moving": "moving_sections"}
    outlines = {side: [s["outline"] for s in record.get(key) or ()] for side, key in keys.items()}
    directed = DirectedTransform(transform, to, outlines)
    if is_table:
        text, carried = _carry_table(file, directed)
    else:
        document, carried = _carry_outlines(file, directed, record)
        text = json.dumps(document) + "\n"
    if not out.exists():
        make_writable_folder(out.parent)
        replace_text(out, text)
    elif not (out.is_file() and out.read_bytes() == text.encode()):
        raise UsageError(f"{out} exists; move it or choose another name.")
    return carried


def _carry_outlines(
    file: Location, directed: DirectedTransform, record: dict[str, Any]
) -> tuple[Feature, Carried]:
    found = read_annotations(file)
    start, end = (str(record.get(f"{side}_name", side)) for side in (directed.start, directed.to))
    if found.program == NDP_VIEW or (
        found.program != QUPATH and not start.lower().endswith(_ONE_ORIGIN)
    ):
        raise UsageError(
            f"{file} is from {found.program}, whose coordinates on {start} the registration does "
            "not record; draw the outlines in QuPath, and give its GeoJSON."
        )
    try:
        tags = drawn_on.tags_in(with_children(found.features))
    except MALFORMED as error:
        raise not_geojson(file) from error
    here, there = (directed.frame(side).content_hash for side in (directed.start, directed.to))
    if start.lower().endswith(".zarr"):  # It may be a copy of the slide that a tag names.
        tags = frozenset(tag for tag in tags if there in tag[1])
    if other := drawn_on.other_slide(tags, frozenset([here])):
        raise UsageError(drawn_on.wrong_slide(file, other, f"{start}, the {directed.start} slide"))
    return carry_geojson(found.features, file, directed, drawn_on.tag(end, [there]))


def _carry_table(file: Location, directed: DirectedTransform) -> tuple[str, Carried]:
    points, transform = read_points(file), directed.transform
    fixed = directed.on_fixed(points.xy, directed.start)
    inside = transform.covers(fixed)
    if inside.mean() < 0.5:
        raise off_section_error(file, float(inside.mean()), directed)
    confident = float((transform.confidence_at(fixed[inside]) >= CONFIDENT).mean())
    carried = Carried(len(fixed), confident, int((~inside).sum()))
    return carried_table(points, transform, to=directed.to), carried
