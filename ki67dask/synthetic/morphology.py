"""What one tumour looks like under the microscope, before a scanner gives it colour."""

from dataclasses import dataclass, replace

import numpy as np

RENDER_MPP = 0.5


@dataclass(frozen=True)
class Morphology:
    """The defaults are an ordinary, well-stained carcinoma. Stain amounts are optical densities."""

    positive_share: float = 0.2
    tumour_cover: float = 0.7  # of the tissue; the rest is stroma
    gap_cover: float = 0.04
    nest_um: float = 60.0
    invasion: float = 0.0  # density of single tumour cells in the stroma, as a share of the nests'
    epithelium_um: float = 0.0  # if above 0, nests are glands with a wall so thick
    apical: float = 0.0  # share of that wall, beside the lumen, that has no nuclei
    capsule: float = 0.0  # a dark line round each nest; below 0, a cleft

    diameter_um: float = 8.0
    size_spread: float = 0.15
    elongation: float = 1.3
    irregularity: float = 0.04
    spacing: float = 1.2  # least distance of two centres, in diameters
    vacancy: float = 0.0  # share of tumour cells whose nucleus is not in the section
    alignment: float = 0.0  # 1 lays nuclei along their nest's edge

    haematoxylin: float = 0.42
    haematoxylin_spread: float = 0.2
    chromatin: float = 0.15
    rim: float = 0.35
    hollow: float = 0.15
    nucleoli: float = 0.5
    defocus: float = 0.1  # share of nuclei that lie out of the focal plane
    grazed: float = 0.05  # share of nuclei that the knife only grazed, which are pale

    dab: float = 1.3
    weak_share: float = 0.2
    granularity: float = 0.2
    bleed: float = 0.05  # DAB that spreads round a strong nucleus, as a share of its own
    positive_size: float = 1.05
    ragged: float = 0.0  # share of positives with a ragged outline, as in mitosis

    cytoplasm: float = 0.2  # its haematoxylin, as a share of the nuclei's
    cytoplasm_dab: float = 0.01
    cytoplasm_mottle: float = 0.25
    vacuoles: float = 0.05
    membranes: float = 0.2
    cell_walls: float = 0.0  # haematoxylin where two tumour cells meet, as a share of the nuclei's
    clearing: float = 0.0  # pale halo round each nucleus
    stroma: float = 0.2  # its haematoxylin, as a share of the nuclei's
    stroma_dab: float = 0.005

    spindle_cells_mm2: float = 1200.0
    spindle_elongation: float = 2.6  # the least
    spindle_size: float = 1.0
    lymphocytes_mm2: float = 500.0
    lymphoid_cover: float = 0.0  # share of the stroma that sheets of lymphocytes fill
    lymphoid_spacing: float = 1.0
    lymphocyte_um: float | None = None  # by default, well under the tumour's
    lymphocyte_spread: float = 0.1
    other_share: float | None = None  # of those two that are positive; by default, a few
    other_darkness: float = 1.0  # of those two, as a multiple of the usual
    infiltration: float = 0.04  # density of those two inside nests, as a share of the stroma's
    specks_mm2: float = 30.0
    red_cells_mm2: float = 0.0
    lumps: float = 0.2  # of cytoplasm, as large as nuclei but far fainter; for each nucleus
    smears: float = 0.0  # blotches of DAB outside nuclei
    membrane_dab: float = 0.0
    fold: float = 0.0
    carbon: float = 0.0  # these three: how much of the section they spoil, from 0 to 1
    dust: float = 0.0
    ink: float = 0.0


def random_morphology(rng: np.random.Generator) -> Morphology:
    """One tumour out of the range that the bundled model is to cope with."""

    def spread(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def sometimes(chance: float, high: float) -> float:
        return rng.uniform(0, high) if rng.random() < chance else 0.0

    diameter = float(rng.triangular(4.4, 7.3, 15.0))
    look = Morphology(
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
