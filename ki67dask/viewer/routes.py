"""What each address answers. The page names a slide by a hash, so no request names a file."""

import re
from http import HTTPStatus

from ki67dask.analysis.file_names import REPORT, THUMBNAIL
from ki67dask.viewer.cohort import ShownCohort
from ki67dask.viewer.deep_zoom import Tile
from ki67dask.viewer.server import REPORT_POLICY, Reply, Request
from ki67dask.viewer.slide import ShownSlide

_TILE = re.compile(r"([\w-]+)/([0-9]{1,2})/([0-9]{1,6})/([0-9]{1,6})")
_ABSENT = Reply.refusal(HTTPStatus.NOT_FOUND)
_GONE = Reply.refusal(HTTPStatus.GONE, "This slide is no longer in the results.")


def answer(cohort: ShownCohort, request: Request) -> Reply:
    key, _, part = request.path.partition("/")
    if cohort.closed:
        return _ABSENT
    if request.path == "slides":
        return Reply.of(cohort.describe())
    if not (row := cohort.row(key, refresh=not _TILE.fullmatch(part) and part != THUMBNAIL)):
        return _GONE if re.fullmatch("[0-9a-f]{20}", key) else _ABSENT
    if part in (REPORT, THUMBNAIL):
        content = cohort.result_file(row, part)
        kind = "text/html; charset=utf-8" if part == REPORT else "image/jpeg"
        return Reply(content, kind, policy=REPORT_POLICY) if content else _ABSENT
    if tile := _TILE.fullmatch(part):
        place = Tile(*map(int, tile.groups()[1:]))
        content = cohort.open(key, check=False).tile(tile[1], place, request.query)
        kind = "image/jpeg" if content and content.startswith(b"\xff\xd8") else "image/png"
        return Reply(content, kind) if content else _ABSENT
    slide = cohort.open(key, again=part == "about")
    if request.body is None:
        found = _read(cohort, slide, part, request.query)
    else:
        found = _write(cohort, slide, part, request.body, request.query)
    return _ABSENT if found is None else Reply.of(found)


def _read(cohort: ShownCohort, slide: ShownSlide, part: str, query: dict[str, str]) -> object:
    match part.split("/"):
        case ["about"]:
            return slide.describe()
        case ["changes"]:
            return cohort.changes() | slide.changes()
        case ["results"]:
            return slide.results.describe()
        case ["nuclei"]:
            return slide.points(query)
        case ["edits"]:
            return slide.editor.describe()
        case ["cutoffs"]:
            return slide.editor.cutoff_curve()
        case ["region.geojson"]:
            return slide.editor.region_geojson()
        case ["comparison"]:
            return cohort.teacher.comparison
        case [layer, "scale"]:
            return slide.scale(layer)
    return None


def _write(
    cohort: ShownCohort, slide: ShownSlide, part: str, body: bytes, query: dict[str, str]
) -> object:
    cohort.require_writable()
    editor, teacher, trial = slide.editor, cohort.teacher, query.get("trial", "")
    match part:
        case "teach":
            return teacher.try_on(editor)
        case "unteach":
            return teacher.try_on(editor, remove=True)
        case "compare":
            return teacher.compare(trial)
        case "apply-to-all":
            teacher.apply_to_all(trial)
        case "apply":
            teacher.apply(editor, trial)
        case "edits":
            editor.save_request(body)
        case "regions":
            editor.import_region(body, query.get("name", "The file"))
        case _:
            return None
    cohort.updater.add(slide.name)
    return editor.describe()
