"""Slides and their marks: from a manifest and points, or from fields corrected in the viewer."""

from dataclasses import dataclass
from os import PathLike

from ki67dask.analysis.file_names import CORRECTED_FIELDS
from ki67dask.cohort.inputs import Input, Inputs, SlideEntry, gather
from ki67dask.cohort.records import RECORD, STATUS, read_status
from ki67dask.cohort.results import open_scores
from ki67dask.cohort.sources import Sources
from ki67dask.errors import SlideError, UsageError
from ki67dask.scoring.marks import Marks, read_marks
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.stamped import read_stamped


@dataclass(frozen=True)
class MarkedSet:
    entries: list[SlideEntry]
    marks: dict[str, Marks]  # by slide
    source: Location  # of the marks


def gather_marked(
    given: Input, points: AnyPath | None, *, mpp: float | None, slides: "Inputs | None" = None
) -> MarkedSet:
    """With no `points`, `given` is a folder of results, and moved slides are among `slides`."""
    if points is not None:
        if slides is not None:
            raise UsageError("--slides is for a folder of results, with no POINTS; leave it out.")
        entries, source = gather(given, mpp=mpp), locate(points)
        return MarkedSet(entries, read_marks(source, [entry.name for entry in entries]), source)
    if not (isinstance(given, str | PathLike) or hasattr(given, "protocol")):
        raise UsageError("Give the points that were marked on these slides.")
    if mpp is not None:
        raise UsageError("Results keep the pixel size that they were scored with; leave out --mpp.")
    return _corrected(locate(given), () if slides is None else slides)  # type: ignore[arg-type]


def _corrected(out: Location, slides: Inputs) -> MarkedSet:
    if out.is_dir() and (out / STATUS).is_file():
        raise UsageError(f"{out} is one slide's folder; give {out.parent}, which holds it.")
    if not (rows := open_scores(out).rows()):
        raise UsageError(
            f"{out} holds no results of `ki67dask score`; give the folder that was its --out, or "
            "a manifest followed by its POINTS."
        )
    sources, entries, problems = Sources(out, slides), [], []
    marks: dict[str, Marks] = {}
    for row in rows:
        name, folder = row["slide"], out / row["folder"]
        if not (folder / CORRECTED_FIELDS).is_file():
            continue
        status, record = read_status(folder), read_stamped(folder / RECORD)
        if not (status and status.contents and record and record["fingerprint"] == status.wanted):
            problems.append(f"{name}: Its last scoring did not finish; score it again.")
            continue
        facts = record["slide"]
        try:
            slide, _ = sources.find(name, status.contents, facts["file"])
        except SlideError as error:
            problems.append(f"{name}: {error}")
            continue
        mpp = facts["mpp"] if facts["mpp_source"] == "given" else None
        entries.append(SlideEntry(slide.path, name, status.patient, mpp))
        marks |= read_marks(folder / CORRECTED_FIELDS, [name])
    if problems:
        raise UsageError("\n".join(problems))
    if not entries:
        raise UsageError(
            f"No field in {out} is marked as fully corrected. In `ki67dask view`, put every "
            "nucleus of a field right, and mark the field; do so for two patients or more."
        )
    return MarkedSet(entries, marks, out)
