"""The range of tumours, artefacts and scanners that rendered training tissue is drawn from."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.optics import Rgb
from ki67dask.synthetic.morphology import Morphology
from ki67dask.synthetic.paint import GREY, HAEMATOXYLIN, INK, Plane
from ki67dask.synthetic.scanner import Scanner
from ki67dask.synthetic.section import SectionPlan
from ki67dask.synthetic.texture import noise, ramp

PENS: tuple[Rgb, ...] = (
    (0.75, 0.25, 0.61),
    (0.8, 0.57, 0.15),
    (0.1, 0.72, 0.68),
    (0.58, 0.58, 0.58),
)


@dataclass(frozen=True)
class MorphologyWithArtefacts(Morphology):
    """Each artefact's severity, from 0 to 1."""

    fold: float = 0.0
    carbon: float = 0.0
    dust: float = 0.0
    ink: float = 0.0


def random_morphology(rng: np.random.Generator) -> MorphologyWithArtefacts:
    """One tumour out of the range that the bundled model is to cope with."""

    def spread(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def sometimes(chance: float, high: float) -> float:
        return rng.uniform(0, high) if rng.random() < chance else 0.0

    diameter = float(rng.triangular(4.4, 7.3, 15.0))
    look = MorphologyWithArtefacts(
        positive_share=float(
            rng.choice([0, spread(0.02, 0.3), rng.uniform(0.2, 0.8), 1], p=[0.05, 0.5, 0.41, 0.04])
        ),
        tumour_cover=float(np.clip(rng.uniform(0.2, 1.25), 0, 1)) * (rng.random() > 0.04),
        gap_cover=sometimes(0.6, 0.3),
        nest_um=spread(14, 70),
        invasion=sometimes(0.45, 0.35),
        diameter_um=diameter,
        size_spread=rng.uniform(0.07, 0.32),
        elongation=1 + spread(0.12, 1.0),
        irregularity=spread(0.02, 0.14),
        spacing=0.72 + spread(0.08, 1.0),
        alignment=sometimes(0.4, 1.0),
        haematoxylin=spread(0.1, 0.75),
        haematoxylin_spread=rng.uniform(0.12, 0.5),
        chromatin=spread(0.05, 0.33),
        rim=spread(0.08, 1.0),
        hollow=sometimes(0.6, 0.7),
        nucleoli=sometimes(0.7, 1.3),
        defocus=sometimes(0.8, 0.45),
        grazed=sometimes(0.7, 0.25),
        dab=spread(0.6, 4.5),
        weak_share=rng.uniform(0.05, 0.5),
        granularity=spread(0.08, 0.5),
        bleed=sometimes(0.6, 0.2),
        positive_size=rng.uniform(0.95, 1.25),
        cytoplasm=rng.uniform(0.03, 0.55),
        cytoplasm_dab=spread(0.02, 0.2) if rng.random() < 0.42 else rng.uniform(0, 0.015),
        cytoplasm_mottle=rng.uniform(0.08, 0.45),
        vacuoles=sometimes(0.65, 0.35),
        membranes=sometimes(0.6, 0.9),
        clearing=sometimes(0.3, 0.9),
        stroma=rng.uniform(0.08, 0.65),
        stroma_dab=sometimes(0.35, 0.1),
        spindle_cells_mm2=spread(400, 4500),
        lymphocytes_mm2=spread(100, 12000) if rng.random() < 0.7 else 0.0,
        infiltration=sometimes(0.5, 0.12),
        specks_mm2=spread(20, 1200) if rng.random() < 0.6 else 0.0,
        red_cells_mm2=sometimes(0.3, 2500),
        lumps=sometimes(0.8, 1.2),
        smears=sometimes(0.25, 0.5),
        membrane_dab=sometimes(0.08, 1.2),
        fold=sometimes(0.07, 1.0),
        carbon=sometimes(0.08, 1.0),
        dust=sometimes(0.2, 1.0),
        ink=sometimes(0.06, 1.0),
    )
    if rng.random() < 0.1:  # Small-cell carcinoma: dark, moulded nuclei with little cytoplasm.
        look = replace(
            look,
            tumour_cover=max(look.tumour_cover, 0.6),
            diameter_um=rng.uniform(5.0, 7.8),
            spacing=rng.uniform(0.78, 1.05),
            haematoxylin=spread(0.4, 1.1),
            hollow=0.0,
            rim=rng.uniform(0, 0.2),
            nucleoli=0.0,
            cytoplasm=rng.uniform(0.05, 0.3),
        )
    return look


def random_scanner(rng: np.random.Generator) -> Scanner:
    def between(one: Rgb, other: Rgb) -> Rgb:
        vector = np.add(one, rng.random() * np.subtract(other, one)) + rng.normal(0, 0.025, 3)
        red, green, blue = vector / np.linalg.norm(vector)
        return red, green, blue

    red, green, blue = np.minimum(rng.uniform(205, 262) + rng.normal(0, 5, 3), 258)
    return Scanner(
        haematoxylin=between((0.89, 0.44, 0.12), (0.61, 0.68, 0.41)),
        dab=between((0.22, 0.52, 0.83), (0.45, 0.62, 0.64)),
        ink=PENS[rng.integers(len(PENS))],
        white=(red, green, blue),
        flare=rng.uniform(0, 0.5) ** 2 - 0.01,
        saturation=rng.uniform(0.75, 1.25),
        blur_px=rng.uniform(0.3, 0.9) if rng.random() < 0.75 else rng.uniform(0.9, 1.9),
        sharpening=rng.uniform(0, 1.0) * (rng.random() < 0.4),
        noise=rng.uniform(0.3, 4.5),
    )


def paint_artefacts(section: SectionPlan, box: Box, stains: NDArray[np.float32]) -> None:
    """Add folds, carbon pigment, dust and pen ink to the optical densities, in place."""
    look = section.morphology

    def grain(layer: int, sigma_px: float) -> Plane:
        return noise(box, section.seed + 20 + layer, sigma_px)

    if look.fold:
        crease = ramp(0.12 - np.abs(grain(0, 60.0)), 0.12)
        stains[HAEMATOXYLIN] += crease * look.fold * np.exp(0.25 * grain(1, 2.5))
    if look.carbon:
        deposit = np.minimum(grain(2, 14.0) + 0.5 * grain(3, 4.0) - 2.2 + 1.2 * look.carbon, 0.5)
        stains[GREY] += 3 * ramp(2 * deposit + 0.6 * grain(4, 1.0) + 0.4 * grain(5, 0.6), 1.5)
    if look.dust:
        # A grain or a bubble bends light: it is clear inside, with a dark outline.
        grit = 0.8 * grain(6, 7.0) + 0.55 * grain(7, 2.5) - 2.9 + 0.9 * look.dust
        stains *= 1 - ramp(grit, 0.3)
        stains[GREY] += 0.3 * np.exp(0.7 * grain(8, 4.0) - (grit / 0.17) ** 2)
        stains[GREY] += 0.25 * look.dust * ramp(grain(9, 7.0) - 2.5, 1.2)  # on the cover slip
    if look.ink:
        stroke = ramp(grain(10, 60.0) + 0.1 * grain(11, 4.0) - 0.8 + look.ink, 0.3)
        stains[INK] = 2.5 * look.ink * stroke * np.exp(0.3 * grain(12, 4.0) + 0.2 * grain(13, 1.5))
