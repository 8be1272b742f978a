"""A slide's figures with a reviewer's edits, beside the model's own."""

from collections import Counter
from dataclasses import replace

from ki67dask.analysis.core_edits import arrangement_id, describe_choices, edited_choices
from ki67dask.analysis.edits import CoreEdit, Correction, Cutoff, Review, ShapesEdit, Taught
from ki67dask.analysis.file_names import classifier_name
from ki67dask.analysis.history import History
from ki67dask.analysis.measurements import Measurements
from ki67dask.analysis.settings import Settings
from ki67dask.analysis.shapes import DRAWN, edited_region
from ki67dask.analysis.summarise import summarise
from ki67dask.analysis.summary import Summary
from ki67dask.errors import Unscorable
from ki67dask.scoring.review import ACCEPTED, CHANGED, EXCLUDED
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region
from ki67dask.tma.layout import NO_CHOICES, ArrayMap, CoreChoices

_EDIT_NAMES = {
    "flip": "nuclei flipped",
    "add": "nuclei added",
    "delete": "nuclei deleted",
    "paint": "areas retyped",
    "field": "fields fully corrected",
}
_OTHER_IMAGE = "Edits that were made on another image of this name are not applied."
_OTHER_PLACING = "Edits of cores that were made with another map or placing are not applied."


def edited_settings(settings: Settings, history: History) -> Settings:
    if settings.method == "pixels":
        return settings
    if (cutoff := history.last(Cutoff)) and cutoff.dab_od:
        settings = replace(settings, dab_cutoff=cutoff.dab_od)
    if (taught := history.last(Taught)) and taught.sha256:
        settings = replace(settings, cell_types=history.out / classifier_name(taught.sha256))
    return settings


def summarise_reviewed(
    slide: Slide,
    measured: Measurements,
    region: Region | None,
    settings: Settings,
    history: History,
    own: tuple[float | None, str | None] | None = None,
    *,
    layout: ArrayMap | None = None,
    choices: CoreChoices = NO_CHOICES,
) -> Summary:
    """`own` is the index and the grade with no edits, if they are known already."""
    drawn = edited_region(region, history.of_kind(ShapesEdit))
    chosen = edited_settings(settings, history)
    cores = edited_choices(layout, choices, history)
    corrections = history.of_kind(Correction)
    summary = summarise(slide, measured, drawn, chosen, corrections, layout, cores)
    if own is None:
        edited = history.changes_figures
        row = (
            summarise(slide, measured, region, settings, (), layout, choices) if edited else summary
        ).row("")
        own = row.ki67_percent, row.grade
    kinds = Counter(edit.kind for edit in corrections)
    edits = [
        *(["region"] if drawn is not region else []),
        *([f"cut-off {chosen.dab_cutoff:g}"] if chosen.dab_cutoff != settings.dab_cutoff else []),
        *(["taught types"] if chosen.cell_types != settings.cell_types else []),
        *(f"{name}: {kinds[kind]}" for kind, name in _EDIT_NAMES.items() if kinds[kind]),
        *describe_choices(choices, cores),
    ]
    columns = {
        "region": DRAWN if drawn is not region else None,
        "edits": "; ".join(edits) or None,
        "model_percent": own[0],
        "model_grade": own[1],
    }
    arrangement = arrangement_id(layout, choices, history)
    not_applied = {
        _OTHER_IMAGE: len(history.own) < len(history.entries),
        _OTHER_PLACING: any(edit.arrangement != arrangement for edit in history.of_kind(CoreEdit)),
    }
    note = " ".join(text for text, holds in not_applied.items() if holds)
    summary = replace(summary, given_region=region, review=columns, review_note=note)
    summary = replace(summary, arrangement=arrangement)
    return _with_verdict(summary, history.last(Review))


def _with_verdict(summary: Summary, review: Review | None) -> Summary:
    """An acceptance is of the counts that the reviewer saw."""
    if not review or not review.verdict:
        return summary
    if review.verdict == EXCLUDED:
        refusal = Unscorable(EXCLUDED, f"Excluded on review: {review.reason.rstrip('.')}.")
        summary = replace(summary, refusal=refusal, assessment=None)
        return replace(summary, review={**summary.review, "reviewed": EXCLUDED})
    count = summary.tally and summary.tally.count
    same = review.counts == (count and (count.positive, count.negative))
    return replace(summary, review={**summary.review, "reviewed": ACCEPTED if same else CHANGED})
