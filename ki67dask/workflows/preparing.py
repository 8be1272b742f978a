"""The first steps on a slide: its working pyramid in even light, its tissue and its stains."""

from dataclasses import dataclass

import numpy as np

from ki67dask.cluster.pool import Pool
from ki67dask.nuclei.levels import Levels, judge_levels
from ki67dask.optics import Stains
from ki67dask.quality.areas import Mask
from ki67dask.quality.pen import find_pen
from ki67dask.slides.opener import Slide
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.shading import find_shading
from ki67dask.slides.survey import Survey
from ki67dask.slides.tissue import Tissue
from ki67dask.slides.working import write_working_pyramid
from ki67dask.stains.colours import Histogram, colour_of
from ki67dask.stains.estimate import Contrasts, estimate_stains, sample_contrasts
from ki67dask.stains.plausibility import looks_like_h_and_e
from ki67dask.storage.files import remove
from ki67dask.storage.locations import Location


@dataclass(frozen=True)
class Staining:
    pen: Mask  # cells of the survey
    contrasts: Contrasts  # of the tissue outside them
    stains: Stains


def write_even_pyramid(slide: Slide, path: Location, pool: Pool) -> tuple[Pyramid, Survey]:
    """The working pyramid. That of a shaded photograph is written again, without the shading."""
    pyramid, survey = write_working_pyramid(slide, path, pool)
    if not (shading := find_shading(survey)):
        return pyramid, survey
    remove(path)
    return write_working_pyramid(slide, path, pool, shading=shading)


def find_staining(survey: Survey, tissue: Tissue, *, mpp: float) -> Staining:
    pen, textured = find_pen(survey, tissue, mpp=mpp), tissue.mask & survey.textured
    # Deep H&E has the colours of ink, but covers nearly all that has a texture.
    if (pen & textured).sum() > 0.7 * textured.sum() and is_h_and_e(survey, tissue):
        pen[:] = False
    contrasts = sample_contrasts(survey, tissue.mask & ~pen, tissue.white)
    return Staining(pen, contrasts, estimate_stains(contrasts, mpp=mpp))


def plain_input(histogram: Histogram, tissue: Tissue) -> Levels:
    """How a plain network is given a slide whose tissue has these colours."""
    bins = np.flatnonzero(histogram)
    return judge_levels(colour_of(bins), histogram[bins], tissue.white)


def is_h_and_e(survey: Survey, tissue: Tissue) -> bool:
    contrasts = sample_contrasts(survey, tissue.mask, tissue.white)
    return looks_like_h_and_e(contrasts, estimate_stains(contrasts))
