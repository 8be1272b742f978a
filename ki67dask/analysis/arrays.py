"""The steps of a summary that only a microarray has."""

from dataclasses import replace

from ki67dask.analysis.cores import Array, is_mostly_sound, score_cores
from ki67dask.analysis.measurements import Measurements
from ki67dask.analysis.summary import Summary
from ki67dask.errors import Unscorable
from ki67dask.scoring.assessment import Rules
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region
from ki67dask.tma.fit import fit_array
from ki67dask.tma.layout import ArrayMap, CoreChoices


def find_array(
    slide: Slide,
    measured: Measurements,
    region: Region | None,
    layout: ArrayMap | None,
    choices: CoreChoices,
) -> Array | None:
    """With no map, a region that says what counts makes it an ordinary slide."""
    if not layout and region and region.classes:
        return None
    mpp = slide.require_mpp()
    fit = fit_array(measured.pieces, mpp, layout, choices)
    return Array(fit, mpp, bool(layout), choices) if fit else None


def with_cores(summary: Summary, rules: Rules) -> Summary:
    """Call it once the slide has its flags, which a few spoilt cores must not make a refusal."""
    if not ((array := summary.array) and summary.measured):
        return summary
    cores = score_cores(array, summary.measured, summary.nuclei, summary.scope.region, rules)
    refusal, flags = summary.refusal, summary.flags
    if refusal and refusal.code == "non_nuclear" and is_mostly_sound(cores):
        message = "Much of the DAB is not in the shape of nuclei; cores.csv says in which cores."
        flags = [replace(f, message=message, refuses=False) if f.refuses else f for f in flags]
        refusal = None
    if refusal:
        return replace(summary, array=None)
    if array.fit.problem:
        refusal = Unscorable("placing", array.fit.problem)
    return replace(summary, array=replace(array, cores=cores), refusal=refusal, flags=flags)


def without_grade_if_array(summary: Summary) -> Summary:
    """Its tissue is many patients', so a grade or a hot spot of the whole would be no one's."""
    if not (summary.array and (figures := summary.assessment)):
        return summary
    whole = replace(figures.whole, hot_spots=(), grade=None)
    flags = [flag for flag in summary.flags if flag.name != "cells"]
    return replace(summary, assessment=replace(figures, whole=whole), flags=flags)
