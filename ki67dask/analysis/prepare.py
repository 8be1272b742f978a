"""The first step of every method: read a slide, and find its tissue, stains and artefacts."""

import math
from dataclasses import replace
from typing import Literal, get_args

from ki67dask.analysis.core_stains import find_core_stains
from ki67dask.cluster.tasks import parallelism, report_step
from ki67dask.errors import Unscorable, UsageError
from ki67dask.nuclei.lazy import COARSEST_MPP
from ki67dask.optics import Stains
from ki67dask.quality.areas import Mask
from ki67dask.quality.artefacts import find_artefacts
from ki67dask.quality.pen import find_pen, tissue_under
from ki67dask.quality.readings import take_readings
from ki67dask.regions.absorbance import glass_colour
from ki67dask.regions.counting import PICTURE_PX
from ki67dask.slides.eyepiece import find_eyepiece
from ki67dask.slides.glass import lighting_fault, no_lamp_gives
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.slides.pieces import tissue_pieces
from ki67dask.slides.raster import CHUNK_PX
from ki67dask.slides.resampling import ANALYSIS_MPP, Resampling
from ki67dask.slides.section import Artefacts, Section
from ki67dask.slides.shading import find_shading
from ki67dask.slides.survey import Survey
from ki67dask.slides.tissue import Tissue, find_empty_fat, find_specks, find_tissue
from ki67dask.slides.working import OVERVIEW_PX, Surveyed, WorkingImage, survey_slide
from ki67dask.stains.colours import count_colours
from ki67dask.stains.estimate import Contrasts, estimate_stains, sample_contrasts
from ki67dask.stains.plausibility import colour_fault, looks_like_h_and_e
from ki67dask.storage.files import remove
from ki67dask.storage.locations import AnyPath, Location, locate

Stain = Literal["ki67", "marker", "he"]
LARGEST_BLOCK_PX = 2048  # A second of the network. A larger block is no faster, and fills memory.
_BLOCKS_A_THREAD = 6  # With fewer, some workers stand idle at the end of each step.
_REFUSALS = {
    "fluorescence": "This image is dark, as in fluorescence; give a well-lit brightfield DAB scan.",
    "tinted": "No background is bright and clear enough to be glass; white-balance the image.",
    "wrong_colours": (
        "The glass has a colour that no lamp gives, as when YCbCr tiles are wrongly decoded; "
        "give the scanner's own file, or export the image again, as RGB."
    ),
    "greyscale": "This image is greyscale, so brown and blue look alike; give the colour scan.",
    "glass": "No tissue was found, only glass; check that this is the right scan.",
    "ink": (
        "No tissue was found, only the colours of ink; check that this is the right scan, in RGB."
    ),
    "h_and_e": "The tissue is pink, as in H&E; give a section with a DAB marker.",
}
_HE_REFUSALS = _REFUSALS | {
    "fluorescence": "This image is dark, as in fluorescence; give a brightfield H&E scan.",
    "greyscale": "This image is greyscale; give the colour scan of the H&E section.",
    "not_h_and_e": "The tissue is not pink, as H&E is; give the H&E section, and not the Ki67 one.",
}


def prepare(
    slide: Slide | AnyPath,
    *,
    stain: Stain = "ki67",
    store: AnyPath | None = None,
    block_px: int = LARGEST_BLOCK_PX,
) -> Section:
    """Find a slide's tissue, its stains and its artefacts, at 0.5 µm a pixel.

    This is the one step that computes when it is called: it reads the slide, and then its tissue.

    Parameters
    ----------
    slide : From `open_slide`, or a path or URL.
    stain : "he" for an H&E section, and "marker" for DAB that need not be nuclear. Their pen,
        pigment and blur are not left out.
    store : Write the pixels here as an OME-Zarr pyramid, which later steps read several times as
        fast as the slide's own file. The workers must see it.
    block_px : The largest side of a chunk, from 512 to 2048. It changes no result.

    Raises
    ------
    Unscorable : If no figure from this slide could be right, as for bare glass or the wrong stain.

    Examples
    --------
    >>> section = ki67dask.prepare("slide.svs")
    >>> section.image.shape, section.tissue.shape
    ((3, 256, 320), (256, 320))
    """
    if stain not in get_args(Stain) or block_px < 1:
        raise UsageError("stain must be one of ki67, marker, he, and block_px above 0.")
    if (path := locate(store) if store else None) and path.exists():
        raise UsageError(f"{path} exists; choose another name for the store, or delete it.")
    slide = slide if isinstance(slide, Slide) else open_slide(slide)
    if slide.header.colour == "rgb":
        slide.require_mpp()
    return make_section(slide, stain, path, block_px=block_px, keep_store=True)


def make_section(
    slide: Slide,
    stain: Stain,
    store: Location | None,
    *,
    mpp: float = ANALYSIS_MPP,
    block_px: int = LARGEST_BLOCK_PX,
    keep_store: bool = False,
    pattern: bool = False,
) -> Section:
    """`prepare`, with what only commands vary. `pattern` measures the shape of the DAB too."""
    messages = _HE_REFUSALS if stain == "he" else _REFUSALS
    if (colour := slide.header.colour) != "rgb":
        raise Unscorable(colour, messages[colour])
    read = read_slide(slide, stain, store, mpp=mpp, keep_store=keep_store)
    report_step("Finding the tissue")
    survey, tissue = read.survey, find_tissue(read.survey)
    section = Section(
        slide,
        read.pixels,
        read.marked,
        read.overview,
        choose_block_size(tissue, block_px),
        Stains(tissue.white),
        tissue,
        Artefacts.none(read.pixels, tissue),
        tissue,
    )
    # A field of brown cytoplasm from edge to edge is "tinted", and its marker can be measured.
    if (fault := lighting_fault(survey)) and (stain, fault) != ("marker", "tinted"):
        raise Unscorable(fault, messages[fault], section)
    if not tissue.mask.any():
        raise Unscorable("glass", messages["glass"], section)
    # In H&E with no glass, the brightest colour is as pink.
    if stain != "he" and no_lamp_gives(tissue.white):
        fault = "h_and_e" if _is_h_and_e(survey, tissue) else "wrong_colours"
        raise Unscorable(fault, messages[fault], section)
    if stain == "ki67":
        return _with_stains_and_artefacts(section, survey, pattern=pattern)
    if stain == "he" and not _is_h_and_e(survey, tissue):
        raise Unscorable("not_h_and_e", messages["not_h_and_e"], section)
    if stain == "marker" and _is_h_and_e(survey, replace(tissue, white=glass_colour(tissue.white))):
        raise Unscorable("h_and_e", messages["h_and_e"], section)
    if stain == "marker" and slide.mpp:
        contrasts = sample_contrasts(survey, tissue.mask, tissue.white)
        return replace(section, stains=estimate_stains(contrasts, mpp=read.pixels.mean_mpp))
    return section


def read_slide(
    slide: Slide, stain: Stain, store: Location | None, *, mpp: float, keep_store: bool = False
) -> Surveyed:
    """A photograph is read again without an eyepiece's surround, and of Ki67, without shading."""
    resampling = Resampling.for_pixel_size(slide.mpp, mpp) if slide.mpp else Resampling()
    image, side = (
        WorkingImage.of(slide, resampling),
        PICTURE_PX if stain == "marker" else OVERVIEW_PX,
    )

    def read_again(corrected: WorkingImage) -> Surveyed:
        if store:
            remove(store)
        return survey_slide(corrected, store, keep=keep_store, overview_px=side)

    read = survey_slide(image, store, keep=keep_store, overview_px=side)
    if eyepiece := find_eyepiece(read.survey, image.as_scanned()):
        read = read_again(image := replace(image, eyepiece=eyepiece))
    field_px = 2 * eyepiece.radius if eyepiece else math.inf
    if stain == "ki67" and (shading := find_shading(read.survey, field_px=field_px)):
        return read_again(replace(image, shading=shading))
    return read


def choose_block_size(tissue: Tissue, most_px: int) -> int:
    """Whole chunks of a store, so that none has two writers; halved if workers would be idle."""
    side, threads = min(most_px + -most_px % CHUNK_PX, LARGEST_BLOCK_PX), parallelism()
    few = threads > 1 and len(tissue.blocks(side)) < _BLOCKS_A_THREAD * threads
    return side // 2 if few and side == LARGEST_BLOCK_PX else side


def find_stains(survey: Survey, tissue: Tissue, *, mpp: float) -> tuple[Mask, Contrasts, Stains]:
    """The cells under pen, and the contrasts and stains of the tissue outside them."""
    pen, textured = find_pen(survey, tissue, mpp=mpp), tissue.mask & survey.textured
    # Deep H&E has the colours of ink, but covers nearly all that has a texture.
    if (pen & textured).sum() > 0.7 * textured.sum() and _is_h_and_e(survey, tissue):
        pen[:] = False
    contrasts = sample_contrasts(survey, tissue.mask & ~pen, tissue.white)
    return pen, contrasts, estimate_stains(contrasts, mpp=mpp)


def shows_nuclei(slide: Slide) -> bool:
    return slide.mpp is not None and max(slide.mpp) <= COARSEST_MPP


def _with_stains_and_artefacts(section: Section, survey: Survey, *, pattern: bool) -> Section:
    pixels, tissue = section.pixels, section.all_tissue
    pen, contrasts, stains = find_stains(survey, tissue, mpp=pixels.mean_mpp)
    section, unmarked = replace(section, stains=stains), replace(tissue, mask=tissue.mask & ~pen)
    if not unmarked.mask.any():
        raise Unscorable("ink", _REFUSALS["ink"], section)
    if fault := colour_fault(contrasts, stains, shows_nuclei=shows_nuclei(section.slide)):
        raise Unscorable(fault.code, fault.message, section)
    readings, colours = take_readings(
        pixels, unmarked, block_px=section.block_px, count=count_colours, pattern=pattern
    )
    artefacts = find_artefacts(pixels, survey, tissue, pen, readings)
    specks = find_specks(survey, replace(tissue, mask=tissue.mask | pen))
    tissue = tissue_under(pen, tissue)
    pieces = tissue_pieces(tissue, pixels)
    cores = find_core_stains(survey, unmarked, pieces, pixels)
    palest = min(one.ordinary for one in (stains, *(core.stains for core in cores)))
    searched = (tissue.mask & ~find_empty_fat(survey, tissue, counterstain=palest)) | specks.mask
    return replace(
        section,
        all_tissue=tissue,
        pieces=pieces,
        cores=cores,
        artefacts=artefacts,
        colours=colours,
        searched=replace(specks, mask=searched),
    )


def _is_h_and_e(survey: Survey, tissue: Tissue) -> bool:
    contrasts = sample_contrasts(survey, tissue.mask, tissue.white)
    return looks_like_h_and_e(contrasts, estimate_stains(contrasts))
