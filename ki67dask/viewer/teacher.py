"""Cell types taught by the cohort's dabs: tried on a slide, compared on all, and then applied."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ki67dask.analysis.corrections import CorrectedNuclei
from ki67dask.analysis.edits import Paint, Taught
from ki67dask.analysis.file_names import classifier_name
from ki67dask.analysis.history import History, read_history, save_edit, stored_revision
from ki67dask.errors import Ki67Error, UsageError
from ki67dask.report.result_files import keep_classifier
from ki67dask.scoring.grades import shown
from ki67dask.scoring.review import ACCEPTED, can_be_reviewed
from ki67dask.scoring.teaching import Examples, examples_of, read_classifier, teach
from ki67dask.slides.opener import Slide
from ki67dask.storage.locations import Location
from ki67dask.storage.threads import map_in_threads
from ki67dask.viewer.editor import Editor, figures_of
from ki67dask.workflows.update import Row, ScoredSlide, current_record, open_scored

_UNTAUGHT = "none"  # the trial of the model's own types
MOVED_POINTS = 2


class Teacher:
    """A trial is named by its classifier's SHA-256. Until it is applied, nothing is saved."""

    def __init__(
        self,
        out: Location,
        rows: Callable[[], list[Row]],
        find: Callable[[Row], Slide],
        edited: Callable[[str], None],
    ) -> None:
        self._out, self._rows, self._find, self._edited = out, rows, find, edited
        self._trials = TemporaryDirectory(prefix="ki67dask-")
        self._examples: dict[str, tuple[object, Examples | None]] = {}  # by folder
        self._compared: list[tuple[Row, Slide]] = []
        self.comparison: dict[str, Any] = {}

    def close(self) -> None:
        self.comparison = {}  # This ends one that is running.
        self._trials.cleanup()

    def try_on(self, editor: Editor, *, remove: bool = False) -> dict[str, Any]:
        """Teach, and say what that does to one slide."""
        trial, examples = _UNTAUGHT, [] if remove else self._all_examples(editor)
        if not remove:
            classifier = teach(examples)
            keep_classifier(Path(self._trials.name), classifier)
            trial = classifier.sha256
        editor.begin_trial(trial, partial(self._with_trial, trial))
        if not ((before := editor.nuclei()) and (after := editor.nuclei(trial))):
            raise UsageError("No nuclei were counted on this slide.")
        changed = np.count_nonzero(before.table["cell_type"] != after.table["cell_type"])
        facts = {"trial": trial, "slides": len(examples), "changed": int(changed)}
        return facts | {"before": figures_of(before.count), "after": figures_of(after.count)}

    def _with_trial(self, trial: str, history: History) -> History:
        return history.with_unsaved(self._edit(trial), Path(self._trials.name))

    def _edit(self, trial: str) -> Taught:
        if trial == _UNTAUGHT:
            return Taught(kind="taught", sha256=None)
        if not (trial.isalnum() and len(trial) == 64 and self._file(trial).is_file()):
            raise UsageError("That trial of cell types is over; teach again.")
        return Taught(kind="taught", sha256=trial)

    def _file(self, trial: str) -> Path:
        return Path(self._trials.name, classifier_name(trial))

    def _open(self, row: Row) -> ScoredSlide:
        folder = self._out / row["folder"]
        return open_scored(folder, current_record(folder, row), self._find(row))

    def _all_examples(self, editor: Editor) -> list[Examples]:
        rows = list(filter(can_be_reviewed, self._rows()))
        revisions = map_in_threads(stored_revision, [self._out / row["folder"] for row in rows])
        found = []
        for row, revision in zip(rows, revisions, strict=True):
            folder, state = self._out / row["folder"], (row["wanted"], revision)
            if revision and self._examples.get(row["folder"], (None,))[0] != state:
                examples = None
                if folder == editor.scored.folder:
                    examples = _dabbed(editor.scored, editor.history.of_kind(Paint))
                elif dabs := read_history(folder, self._find(row)).of_kind(Paint):
                    examples = _dabbed(self._open(row), dabs)
                self._examples[row["folder"]] = state, examples
            if revision and (examples := self._examples[row["folder"]][1]):
                found.append(examples)
        return found

    def compare(self, trial: str) -> dict[str, Any]:
        """Start to summarise every slide with a trial. `comparison` tells how far that is."""
        self._edit(trial)
        rows = list(filter(can_be_reviewed, self._rows()))
        counts = dict.fromkeys(("done", "moved", "accepted"), 0)
        graded = any(row["guideline"] for row in rows)
        self._compared = []
        self.comparison = {"trial": trial, "total": len(rows), "graded": graded, **counts}
        self.comparison |= {"regraded": [], "skipped": [], "points": MOVED_POINTS}
        work = rows, trial, self.comparison, self._compared
        threading.Thread(target=self._compare, args=work, daemon=True).start()
        return self.comparison

    def _compare(
        self, rows: list[Row], trial: str, found: dict[str, Any], compared: list[tuple[Row, Slide]]
    ) -> None:
        for row in rows:
            if self.comparison is not found:
                return
            try:
                scored = self._open(row)
                history = self._with_trial(trial, read_history(scored.folder, scored.slide))
                after = scored.summarise(history).row("")
                compared.append((row, scored.slide))
            except (Ki67Error, OSError) as error:
                found["skipped"].append({"slide": row["slide"], "why": str(error)})
            else:
                old, new = row["ki67_percent"], after.ki67_percent
                if (row["grade"], old is None) != (after.grade, new is None):
                    figures = _figure(old, row["grade"]), _figure(new, after.grade)
                    found["regraded"].append([row["slide"], *figures])
                found["moved"] += (
                    old is not None and new is not None and abs(new - old) >= MOVED_POINTS
                )
                found["accepted"] += row["reviewed"] == ACCEPTED != after.reviewed
            found["done"] += 1

    def apply(self, editor: Editor, trial: str) -> None:
        editor.save(self._kept(trial))

    def apply_to_all(self, trial: str) -> None:
        """To the slides that were compared, each as an edit of its own."""
        found = self.comparison
        if found.get("trial") != trial or found["done"] < found["total"]:
            raise UsageError("Try the cell types on all slides first.")
        edit = self._kept(trial)
        for row, slide in self._compared:
            save_edit(self._out / row["folder"], slide, edit)
            self._edited(row["slide"])
        self.comparison = {}

    def _kept(self, trial: str) -> Taught:
        if (edit := self._edit(trial)).sha256:
            keep_classifier(self._out, read_classifier(self._file(trial)))
        return edit


def _dabbed(scored: ScoredSlide, dabs: list[Paint]) -> Examples | None:
    if not dabs or (nuclei := scored.measured.nuclei) is None:
        return None
    painted = CorrectedNuclei(scored.measured, dabs)
    rows = np.flatnonzero(painted.painted & (nuclei["reason"] == 0))
    return examples_of(nuclei, scored.slide.require_mpp(), rows, painted.table["cell_type"][rows])


def _figure(percent: float | None, grade: str | None) -> str:
    return "no score" if percent is None else f"{shown(percent)}%, {grade or 'no category'}"
