"""Measure one slide: every step of `score` that reads its pixels."""

from dataclasses import replace
from functools import cache, partial

from ki67dask.analysis.detect import AnyModel, compute_nuclei
from ki67dask.analysis.file_names import CLASSES, PYRAMID, SCRATCH_IMAGE
from ki67dask.analysis.measurements import Facts, Measurements
from ki67dask.analysis.prepare import make_section, shows_nuclei
from ki67dask.analysis.settings import Settings
from ki67dask.errors import Unscorable
from ki67dask.slides.opener import Slide
from ki67dask.slides.pieces import tissue_pieces
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.raster import Raster
from ki67dask.slides.resampling import ANALYSIS_MPP
from ki67dask.slides.section import Section
from ki67dask.stains.counting import count_classes
from ki67dask.stains.lazy import colours_of, fit_palette, own_cores
from ki67dask.stains.palette import elbow
from ki67dask.storage.files import remove
from ki67dask.storage.locations import Location


def measure_slide(
    slide: Slide, settings: Settings, model: AnyModel, folder: Location
) -> Measurements:
    """The class map is written in `folder`. Raises `Unscorable` only if no pixel was read."""
    counts = settings.method != "pixels" and shows_nuclei(slide)
    try:
        section = make_section(
            slide,
            "ki67",
            folder / (PYRAMID if settings.keep_pyramids else SCRATCH_IMAGE),
            block_px=settings.block_px,
            keep_store=settings.keep_pyramids,
            pattern=not (counts and model.typed),
        )
    except Unscorable as refusal:
        if not refusal.section:
            raise
        measured = _of_section(refusal.section, refusal=(refusal.code, refusal.message))
    else:
        measured = _measure_section(section, settings, model if counts else None, folder)
    if not settings.keep_pyramids:
        remove(folder / SCRATCH_IMAGE)
    return measured


def _measure_section(
    section: Section, settings: Settings, model: AnyModel | None, folder: Location
) -> Measurements:
    raster, nuclei, facts = section.pixels, None, {}
    options = {name: getattr(settings, name) for name in ("k", "colour_space", "assign")}
    fit = cache(partial(fit_palette, section, **options))
    if model:
        # The fit is mostly importing dask-ml, which need not hold the network up.
        found = compute_nuclei(
            section, model, settings, None if settings.method == "nuclei" else fit
        )
        section, nuclei = replace(section, artefacts=found.artefacts), found.nuclei
        facts = {"typed": model.typed, "devices": found.devices}
    if model and settings.method == "nuclei":
        return replace(_of_section(section, **facts), nuclei=nuclei)

    palette = fit()
    stored = Pyramid(raster.bounds, raster.mpp, raster.scale, folder / CLASSES)
    sides = list(
        dict.fromkeys([*settings.patch_px, *([] if model else [control_patch_px(raster)])])
    )
    cores = own_cores(section, palette)
    patches = count_classes(section, palette.classes, sides, cores=cores, stored=stored)
    curves = elbow(colours_of(section)) if settings.elbow else {}
    measured = _of_section(section, **facts, clusters=palette.clusters, elbow=curves)
    return replace(measured, nuclei=nuclei, patches=patches, classes=stored)


def control_patch_px(raster: Raster) -> int:
    """With no nuclei, patches of this side tell which piece is a control."""
    return max(16, 224 // max(1, round(raster.mean_mpp / ANALYSIS_MPP)))


def _of_section(section: Section, **facts: object) -> Measurements:
    known = Facts.model_validate({"glass": section.glass, "stains": section.stains} | facts)
    pieces = section.pieces or tissue_pieces(section.all_tissue, section.pixels)
    return Measurements(known, section.artefacts, section.overview, pieces)
