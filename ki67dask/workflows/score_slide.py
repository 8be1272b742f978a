"""Score one slide: the steps of both methods in order, and the figures that follow from them."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pandas as pd

from ki67dask.analysis.settings import Settings
from ki67dask.cluster.pool import Pool, workers_of
from ki67dask.nuclei.graph import COARSEST_MPP, Detector
from ki67dask.nuclei.levels import Restaining
from ki67dask.nuclei.model_file import Model
from ki67dask.quality.artefacts import Artefacts
from ki67dask.quality.nuclear import NuclearSummary
from ki67dask.report.page import Evidence
from ki67dask.scoring.grades import stored
from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.slides.glass import lighting_fault
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region
from ki67dask.slides.tissue import ONLY_GLASS, Tissue, find_tissue
from ki67dask.slides.working import ANALYSIS_MPP
from ki67dask.stains.absorbance import StainClass
from ki67dask.stains.colours import Histogram
from ki67dask.stains.graph import class_map_path, map_classes
from ki67dask.stains.palette import elbow, fit_palette
from ki67dask.stains.patches import PatchGrid
from ki67dask.stains.plausibility import EXCHANGED, brown_is_paler, colour_fault
from ki67dask.storage.files import remove, replace_text
from ki67dask.storage.locations import Location
from ki67dask.workflows.assessing import (
    assess_slide,
    choice_flags,
    grade_note,
    write_annotations,
    write_parts,
    write_tumour_area,
)
from ki67dask.workflows.checking import (
    census_of_pixels,
    counted_region,
    inspect,
    look_for_control,
    raise_flags,
)
from ki67dask.workflows.counting import count_nuclei
from ki67dask.workflows.preparing import find_staining, plain_input, write_even_pyramid
from ki67dask.workflows.store import PATCHES, PYRAMID, SlideScore

_CENSUS_PATCH_PX = 224  # at `ANALYSIS_MPP`
_BLOCKS_A_THREAD = 6  # With fewer, some workers stand idle at the end of each step.
# With so many immune cells, tumour nuclei must be this share of them to give an index.
FEWEST_LYMPHOID, LEAST_TUMOUR = 200, 0.03
ONLY_INK = (
    "No tissue was found, only the colours of ink; check that this is the right scan, in RGB."
)
NOT_BRIGHTFIELD = {
    "fluorescence": "This image is dark, as in fluorescence; give a well-lit brightfield DAB scan.",
    "tinted": "No background is bright and clear enough to be glass; white-balance the image.",
    "greyscale": "This image is greyscale, so brown and blue look alike; give the colour scan.",
}


def examine(
    slide: Slide,
    region: Region | None,
    settings: Settings,
    model: Model,
    folder: Location,
    pool: Pool,
) -> tuple[Evidence, str]:
    """Run the methods, writing into `folder`. The text, if any, says why they could not run."""
    found = Evidence(slide, region)
    if slide.header.colour != "rgb":
        return found, NOT_BRIGHTFIELD[slide.header.colour]

    pyramid, survey = write_even_pyramid(slide, folder / PYRAMID, pool)
    tissue = find_tissue(survey)
    found.pyramid, found.tissue = pyramid, tissue
    if fault := lighting_fault(survey):
        return found, NOT_BRIGHTFIELD[fault]
    if not tissue.mask.any():
        return found, ONLY_GLASS
    staining = find_staining(survey, tissue, mpp=pyramid.mean_mpp)
    found.stains = stains = staining.stains
    if not (tissue.mask & ~staining.pen).any():
        return found, ONLY_INK
    too_coarse, counted = max(slide.require_mpp()) > COARSEST_MPP, None
    if fault := colour_fault(staining.contrasts, stains, shows_nuclei=not too_coarse):
        return found, fault

    block_px = share_out(tissue, settings.whole_chunks_px, pool)
    counts = settings.method != "pixels" and not too_coarse
    typed = counts and model.typed
    artefacts, histogram = inspect(
        found, survey, staining.pen, pool, block_px=block_px, pattern=not typed
    )
    if counts:
        detector = Detector(model, settings.device, settings.precision)
        how = Restaining(stains) if typed else plain_input(histogram, tissue)
        parts = detector.detect(pyramid, found.tissue, stains, how, pool, block_px=block_px)
        counted = count_nuclei(parts, found, artefacts, settings, folder, pool)
        found.devices, artefacts = sorted(detector.devices_used), counted.artefacts
        if _seems_exchanged(counted.summary):
            return found, EXCHANGED

    assess, so_far = partial(assess_slide, folder, settings), replace(found, flags=[*found.flags])
    enough = found.tally and not _too_few(found, settings)
    with pool.meanwhile("Finding hot spots", assess, so_far) if enough else nullcontext() as spots:
        if settings.method != "nuclei" or too_coarse:
            _measure_pixels(found, artefacts, histogram, settings, pool, block_px)
            table = pd.concat([grid.table(pyramid.scale) for grid in found.patches])
            replace_text(folder / PATCHES, table.round(4).to_csv(index=False))
        raise_flags(
            found,
            artefacts,
            counted.census if counted else None,
            counted.summary if counted and typed else None,
        )
        if spots and not found.refusal:
            found.assessment = spots()
            found.flags += choice_flags(found, settings)
            write_parts(folder, found)
            write_tumour_area(folder, found)
    if found.assessment or found.flags:
        write_annotations(folder, found)
    return found, ""


def _seems_exchanged(summary: NuclearSummary) -> bool:
    """The colours alone show it only where most nuclei seem brown."""
    brown, blue = (summary.densities(positive=positive) for positive in (True, False))
    return len(brown) > 0.15 * len(blue) and brown_is_paler(brown, blue)


def _too_few(found: Evidence, settings: Settings) -> str:
    """Why the nuclei that were counted give no index, if they do not."""
    assert found.tally
    total, everything = found.tally.count.total, found.tally.all_cells.total
    if (lymphoid := _only_lymphoid(found)) or total >= FEWEST_NUCLEI:
        return lymphoid
    remedy = "check the tissue and the pixel size"
    if any(flag.name == "control" for flag in found.flags):
        remedy = "to count the suspected control, draw a --roi round it"
    elif everything >= FEWEST_NUCLEI:
        remedy = f"to count all {everything:,} nuclei, give --cells all"
    kind = "tumour nuclei" if settings.cells == "tumour" else "nuclei"
    return (
        f"{total} {kind} were found {_where(found)}, and an index needs {FEWEST_NUCLEI}; {remedy}."
    )


def _only_lymphoid(found: Evidence) -> str:
    if not found.tally:
        return ""
    total, everything = found.tally.count.total, found.tally.all_cells.total
    immune = found.tally.by_type["immune"].total
    if immune < max(FEWEST_LYMPHOID, everything / 2) or total >= LEAST_TUMOUR * immune:
        return ""
    return (
        f"The tissue {_where(found)} is lymphoid: of {everything:,} nuclei, {total:,} look like "
        "tumour, too few to tell from mistakes. For a lymphoma, give --cells all; for a small "
        "deposit, draw a --roi round it."
    )


def _where(found: Evidence) -> str:
    return "in the region" if found.region else "on the slide"


def share_out(tissue: Tissue, block_px: int, pool: Pool) -> int:
    """A block's side: less than `block_px` if that leaves workers with no other slide to go to."""
    threads = workers_of(pool.client, age_s=1).threads
    if threads > 1 and not pool.priority:  # which is the number of slides that wait
        while block_px % 2048 == 0 and len(tissue.blocks(block_px)) < _BLOCKS_A_THREAD * threads:
            block_px //= 2
    return block_px


def _measure_pixels(
    found: Evidence,
    artefacts: Artefacts,
    histogram: Histogram,
    settings: Settings,
    pool: Pool,
    block_px: int,
) -> None:
    assert found.stains
    pyramid, tissue = artefacts.pyramid, artefacts.clean
    assigned = {number: StainClass[name.upper()] for number, name in settings.assign.items()}
    fit = partial(
        fit_palette,
        stains=found.stains,
        k=settings.k,
        space=settings.colour_space,
        assigned=assigned,
    )
    (palette,) = pool.run("Clustering colours", fit, [histogram])
    found.clusters = palette.clusters
    if settings.elbow:
        (found.elbow,) = pool.run("Finding the elbow", elbow, [histogram])

    def count(sides: list[int]) -> dict[int, PatchGrid]:
        region, sides = counted_region(found), list(dict.fromkeys(sides))
        grids = map_classes(
            pyramid,
            tissue,
            palette,
            pool,
            region=region and region.in_pixels_of(pyramid.scale),
            patch_px=sides,
            block_px=block_px,
        )
        return dict(zip(sides, grids, strict=True))

    wanted = list(dict.fromkeys(settings.patch_px))
    if found.tally:
        grids = count(wanted)
    else:  # With no nuclei, the pixels must tell which piece is a control.
        side = max(16, _CENSUS_PATCH_PX // max(1, round(pyramid.mean_mpp / ANALYSIS_MPP)))
        grids = count([*wanted, side])
        look_for_control(found, census_of_pixels(grids[side], pyramid), pool)
        if counted_region(found) is not found.region:
            remove(class_map_path(pyramid))
            grids = count(wanted)
    found.patches = [grids[side] for side in wanted]


def summarise(blank: SlideScore, found: Evidence, refusal: str, settings: Settings) -> SlideScore:
    """Fill in `blank`, which names the slide."""
    where = _where(found)
    left_out = None if found.left_out_mm2 is None else round(found.left_out_mm2, 6)
    names = "; ".join(flag.name for flag in found.flags)
    blank = replace(blank, flags=names or None, left_out_mm2=left_out)
    if refusal := refusal or found.refusal:
        if any(flag.refuses and flag.name == "non_nuclear" for flag in found.flags):
            refusal = f"{_only_lymphoid(found)} {refusal}".strip()
        return replace(blank, status="no_score", message=refusal)
    score = replace(blank, status="scored", message=found.slide.header.caution)
    if found.tally:
        if message := _too_few(found, settings):
            return replace(blank, status="no_score", message=message)
        score = replace(score, all_cells_percent=stored(found.tally.all_cells.percent or 0))
        assert found.assessment
        score = replace(score, **found.assessment.whole.columns(), guideline=settings.guideline)
        if settings.guideline:
            note = grade_note(found.assessment, settings.guideline, where)
            score = replace(score, message=f"{note} {score.message}".strip())
    elif settings.method != "pixels":
        message = (
            f"Pixels of {blank.mpp:.3g} µm are too coarse to count nuclei (the limit is "
            f"{COARSEST_MPP} µm), so there is only the pixel ratio"
            + (", which gives no grade." if settings.guideline else ".")
        )
        score = replace(score, message=f"{message} {score.message}".strip())
    if found.patches:
        if found.pixel_percent is not None:
            tissue, _, positive, _ = found.patches[0].counts.sum(axis=(1, 2)).tolist()
            return replace(
                score,
                pixel_percent=_rounded(found.pixel_percent),
                brown_of_tissue_percent=_rounded(100 * positive / tissue),
            )
        message = f"Too few pixels {where} are stained blue or brown for a pixel ratio."
        message = f"{score.message} {message}".strip() if found.tally else message
        return replace(score, message=message, status="scored" if found.tally else "no_score")
    return score


def _rounded(percent: float) -> float:
    return round(percent, 3)
