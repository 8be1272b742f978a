"""What one tumour looks like under the microscope, before a scanner gives it colour."""

from dataclasses import dataclass

RENDER_MPP = 0.5


@dataclass(frozen=True)
class Morphology:
    """The defaults are an ordinary, well-stained carcinoma. Stain amounts are optical densities."""

    positive_share: float = 0.2
    tumour_cover: float = 0.7  # of the tissue; the rest is stroma
    gap_cover: float = 0.04
    nest_um: float = 60.0
    invasion: float = 0.0  # density of single tumour cells in the stroma, as a share of the nests'
    epithelium_um: float = 0.0  # if above 0, nests are glands with a wall this thick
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
    other_share: float | None = None  # share of those two types that is positive; by default, low
    other_darkness: float = 1.0  # of those two types, as a multiple of the usual
    infiltration: float = 0.04  # density of those types inside nests, as a share of the stroma's
    specks_mm2: float = 30.0
    red_cells_mm2: float = 0.0
    lumps: float = 0.2  # faint, nucleus-sized lumps of cytoplasm, per nucleus
    smears: float = 0.0  # blotches of DAB outside nuclei
    membrane_dab: float = 0.0
