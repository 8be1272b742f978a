"""From a slide's measurements to its figures. It runs no network, and reads no pixel of the slide.

All that a user can change afterwards is applied here: the region, the cut-off, taught types,
corrections, the cells that count, the hot spot's size and the guideline.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ki67dask.analysis.arrays import find_array, with_cores, without_grade_if_array
from ki67dask.analysis.corrections import CorrectedNuclei
from ki67dask.analysis.counting import control_of, give_reasons, nuclei_in_fields, taught_types
from ki67dask.analysis.edits import CorrectedField, Correction
from ki67dask.analysis.measure import control_patch_px
from ki67dask.analysis.measurements import Measurements
from ki67dask.analysis.scope import Scope
from ki67dask.analysis.settings import Settings
from ki67dask.analysis.summary import Summary
from ki67dask.cell_types import CellType, Reason
from ki67dask.cluster.tasks import report_step
from ki67dask.errors import Unscorable
from ki67dask.quality import flags as checks
from ki67dask.quality.count_grid import NUCLEUS_UM2, CountGrid
from ki67dask.quality.nuclear import NuclearSummary
from ki67dask.scoring.assessment import Assessment, Rules, assess, assess_apart, grade_of, places_of
from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.scoring.nuclei_table import Tally
from ki67dask.scoring.tumour_area import tumour_area
from ki67dask.slides.opener import Slide
from ki67dask.slides.raster import Raster
from ki67dask.slides.region import Region
from ki67dask.stains.class_map import read_class_map
from ki67dask.stains.lazy import compute_patches
from ki67dask.stains.patches import PatchGrid
from ki67dask.stains.plausibility import EXCHANGED, brown_is_paler
from ki67dask.tma.layout import NO_CHOICES, ArrayMap, CoreChoices


def summarise(
    slide: Slide,
    measured: Measurements,
    region: Region | None,
    settings: Settings,
    corrections: Sequence[Correction] = (),
    layout: ArrayMap | None = None,
    choices: CoreChoices = NO_CHOICES,
) -> Summary:
    summary = Summary(slide, settings, Scope(slide.bounds, region), measured)
    if measured.facts.refusal:
        return replace(summary, refusal=Unscorable(*measured.facts.refusal))
    report_step("Counting")
    summary = replace(summary, array=find_array(slide, measured, region, layout, choices))
    if measured.nuclei is None:
        patches = _patches(measured, region)
        counts = _pixels_as_cells(patches[control_patch_px(measured.raster)], measured.raster)
        summary = _with_control(summary, measured, counts)
        if summary.scope.counted is not region:
            patches = _patches(measured, summary.scope.counted)
        summary = _with_flags(_with_patches(summary, patches), measured, None, None)
        return with_cores(summary, _rules(summary))

    types, cutoff = taught_types(slide, measured, settings.cell_types), settings.dab_cutoff
    corrected = CorrectedNuclei(measured, corrections, dab_cutoff=cutoff, types=types)
    fields = [one.area for one in corrections if isinstance(one, CorrectedField)]
    nuclei, counts = corrected.table, nuclei_in_fields(measured, cutoff)
    summary = replace(summary, corrected_fields=fields)
    summary = _with_nuclei(_with_control(summary, measured, counts), nuclei)
    # By the detector's own calls, so that a cut-off cannot make a slide look wrongly exported.
    sound = np.isin(nuclei["reason"][: len(measured.nuclei)], (0, Reason.NOT_TUMOUR))
    sample = NuclearSummary(measured.nuclei, sound)
    brown, blue = (sample.densities(positive=positive) for positive in (True, False))
    if len(brown) > 0.15 * len(blue) and brown_is_paler(brown, blue):
        return replace(summary, refusal=Unscorable("wrong_colours", EXCHANGED))
    summary = _with_patches(summary, _patches(measured, summary.scope.counted))
    summary = _with_flags(summary, measured, counts, sample if measured.facts.typed else None)
    summary = with_cores(summary, _rules(summary))
    if refusal := summary.refusal or _too_few(summary):
        return replace(summary, refusal=refusal)
    report_step("Finding hot spots")
    return without_grade_if_array(_with_grades(summary, measured, nuclei))


def _rules(summary: Summary) -> Rules:
    settings, mpp = summary.settings, summary.slide.require_mpp()
    return Rules(mpp, settings.hotspot_cells, settings.guideline, settings.intensity_cutoffs)


def _patches(measured: Measurements, region: Region | None) -> dict[int, PatchGrid]:
    if not (region and measured.classes):
        return measured.patches
    classes = read_class_map(measured.classes, measured.artefacts.clean)
    return compute_patches(classes, measured.raster, list(measured.patches), region)


def _with_patches(summary: Summary, patches: dict[int, PatchGrid]) -> Summary:
    sides = dict.fromkeys(summary.settings.patch_px) if patches else ()
    return replace(summary, patches=[patches[side] for side in sides])


def _pixels_as_cells(grid: PatchGrid, raster: Raster) -> CountGrid:
    square = grid.patch_px * raster.scale[0], grid.patch_px * raster.scale[1]
    return CountGrid(grid.counts[1:3] * raster.mean_mpp**2 / NUCLEUS_UM2, square)


def _with_control(summary: Summary, measured: Measurements, counts: CountGrid) -> Summary:
    control = control_of(summary.slide, measured, counts)
    if control and summary.array and summary.array.explains(control.area):
        control = None
    scope = replace(summary.scope, control=control)
    return replace(summary, scope=scope, flags=scope.control_flags(counts))


def _with_nuclei(summary: Summary, nuclei: NDArray[np.void]) -> Summary:
    """This fills in the reasons of `nuclei`."""
    scope, tumour = summary.scope, nuclei["cell_type"] == CellType.TUMOUR
    # Whatever the region, so that scoring with this outline leaves it as it is.
    outlined = tumour & (replace(scope, region=None).reasons(nuclei) == 0)
    x, y = nuclei["x"][outlined], nuclei["y"][outlined]
    area = tumour_area(x, y, scope.bounds, summary.slide.require_mpp())
    give_reasons(nuclei, scope, summary.settings.cells)
    return replace(summary, nuclei=nuclei, tally=Tally.of(nuclei), tumour_area=area)


def _with_flags(
    summary: Summary, measured: Measurements, counts: CountGrid | None, typed: NuclearSummary | None
) -> Summary:
    """There are `counts` if nuclei were counted, and `typed` if by a typed network."""
    artefacts, scope, ratio = measured.artefacts, summary.scope, summary.pixel_percent
    grid, inside = artefacts.clean.grid, np.ones(artefacts.kinds.shape, bool)
    if region := scope.counted:
        region = region.in_pixels_of(artefacts.cell_px)
        for cells, at in grid.unbroken():
            inside[at] = region.pixels(cells)
    flags = checks.artefact_flags(artefacts, inside)
    if typed and not any(flag.refuses for flag in flags):
        mpp = summary.slide.tabled_mpp or 0
        flags += checks.size_flags(typed.diameter_um, mpp, lambda: scope.outline(measured.pieces))
    if not any(flag.refuses for flag in flags):
        flags += (
            checks.seen_dab_flags(artefacts, inside, typed.positive_um2)
            if typed
            else checks.stray_dab_flags(artefacts, inside, counts, ratio)
        )
    flags += summary.flags
    refusal = next((Unscorable(flag.name, flag.message) for flag in flags if flag.refuses), None)
    if refusal and refusal.code == "non_nuclear":
        refusal = Unscorable(refusal.code, f"{_only_lymphoid(summary)} {refusal}".strip())
    if counts and summary.tally and ratio is not None and not refusal:
        count = summary.tally.all_cells  # The pixel ratio takes in every cell too.
        if count.total >= FEWEST_NUCLEI and checks.disagree(*count.interval, ratio):
            pixels = _pixels_as_cells(summary.patches[0], measured.raster)
            flags.append(checks.disagreement_flag(counts, pixels, count.percent or 0, ratio))
    left_out_mm2 = np.count_nonzero(artefacts.kinds * inside) * artefacts.cell_mm2
    return replace(summary, flags=flags, refusal=refusal, left_out_mm2=left_out_mm2)


def _too_few(summary: Summary) -> Unscorable | None:
    assert summary.tally
    total, everything = summary.tally.count.total, summary.tally.all_cells.total
    if lymphoid := _only_lymphoid(summary):
        return Unscorable("lymphoid", lymphoid)
    if total >= FEWEST_NUCLEI:
        return None
    remedy = "check the tissue and the pixel size"
    if any(flag.name == "control" for flag in summary.flags):
        remedy = "to count the suspected control, draw a --roi round it"
    elif everything >= FEWEST_NUCLEI:
        remedy = f"to count all {everything:,} nuclei, give --cells all"
    kind = "tumour nuclei" if summary.settings.cells == "tumour" else "nuclei"
    found = f"{total} {kind} were found {summary.scope.where}"
    return Unscorable("too_few", f"{found}, and an index needs {FEWEST_NUCLEI}; {remedy}.")


def _only_lymphoid(summary: Summary) -> str:
    if not ((tally := summary.tally) and tally.is_lymphoid):
        return ""
    total, everything = tally.count.total, tally.all_cells.total
    return (
        f"The tissue {summary.scope.where} is lymphoid: of {everything:,} nuclei, {total:,} look "
        "like tumour, too few to tell from mistakes. For a lymphoma, give --cells all; for a small "
        "deposit, draw a --roi round it."
    )


def _with_grades(summary: Summary, measured: Measurements, nuclei: NDArray[np.void]) -> Summary:
    settings, tally, pieces = summary.settings, summary.tally, measured.pieces
    rules = _rules(summary)
    figures, flags = _assess(summary, measured, nuclei, rules), summary.flags
    if (own := figures.whole.grade) and tally and tally.all_cells != tally.by_type["tumour"]:
        others = np.isin(nuclei["reason"], (Reason.COUNTED, Reason.NOT_TUMOUR))
        if settings.cells == "all":
            others &= nuclei["cell_type"] == CellType.TUMOUR
        if (other := grade_of(places_of(nuclei, others), pieces, rules)) and other.name != own.name:
            tumour, everything = (own, other) if settings.cells == "tumour" else (other, own)
            place = summary.scope.outline(pieces)
            flags = [*flags, checks.cells_flag(tumour.name, everything.name, place)]
    if (region := summary.scope.region) and region.apart:
        sound = np.isin(nuclei["reason"], (Reason.COUNTED, Reason.REGION, Reason.CONTROL))
        if settings.cells == "tumour":
            sound &= nuclei["cell_type"] == CellType.TUMOUR
        parts = assess_apart(
            nuclei[sound], pieces, summary.scope.parts_on_slide(region.apart), rules
        )
        figures = replace(figures, parts=(*figures.parts, *parts))
    return replace(summary, assessment=figures, flags=flags)


def _assess(
    summary: Summary, measured: Measurements, nuclei: NDArray[np.void], rules: Rules
) -> Assessment:
    scope, control = summary.scope, summary.scope.unsettled_control
    chosen = nuclei["reason"] == Reason.COUNTED
    if control and control.left_out:  # Its pieces get figures of their own.
        apart = nuclei["reason"] == Reason.CONTROL
        if summary.settings.cells == "tumour":
            apart &= nuclei["cell_type"] == CellType.TUMOUR
        chosen |= apart & scope.region.holds(nuclei["x"], nuclei["y"]) if scope.region else apart
    regions = scope.parts_on_slide(scope.region.named if scope.region else ())
    numbers = control.pieces if control else ()
    figures = assess(places_of(nuclei, chosen), measured.pieces, regions, rules, apart=numbers)
    if not control:
        return figures
    # Where the rest is too small to grade, any grade would be the suspect's own.
    depends = figures.grade_depends_on_apart or not figures.whole.grade
    in_doubt = depends and any(flag.name == "control" for flag in summary.flags)
    if not control.left_out:
        parts = tuple(replace(part, apart=False) for part in figures.parts)
        figures = replace(figures, whole=figures.with_apart, parts=parts)
    return replace(figures, whole=replace(figures.whole, grade=None)) if in_doubt else figures
