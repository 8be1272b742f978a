"""Rendered scenes: tumours of many forms, their stroma, and lymphoid tissue."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ki67dask import cell_types
from ki67dask.geometry import Box
from ki67dask.nuclei.targets import new_labels
from ki67dask.synthetic.morphology import Morphology
from ki67dask.synthetic.paint import DAB, GREY, INK, paint_background, paint_cells
from ki67dask.synthetic.section import MAP_STEP_PX, Kind, SectionPlan, plan_section
from pipelines.bundled_model.scene import (
    PIGMENT,
    PLANES,
    SCENE_PX,
    STRAY,
    UNKNOWN,
    Scene,
    blurred,
    spread,
)
from pipelines.bundled_model.variation import paint_artefacts, random_morphology

_TYPES = np.zeros(len(Kind), np.uint8)
_TYPES[[Kind.TUMOUR, Kind.LYMPHOCYTE, Kind.SPINDLE]] = (
    cell_types.TUMOUR,
    cell_types.IMMUNE,
    cell_types.STROMAL,
)
_MARKERS, _LEAST_MARKER = ("cytoplasm_dab", "stroma_dab", "membrane_dab"), 0.35


def render_scene(seed: int) -> Scene:
    return scene_of(random_section(np.random.default_rng(seed)))


def random_section(rng: np.random.Generator) -> SectionPlan:
    look = _varied(random_morphology(rng), rng)
    if rng.random() < 0.07:
        marker = {str(rng.choice(_MARKERS)): spread(rng, _LEAST_MARKER, 1.5)}
        look = replace(look, positive_share=0, other_share=0, **marker)
    return plan_section((SCENE_PX, SCENE_PX), look, seed=int(rng.integers(2**31)))


def scene_of(section: SectionPlan, *, nuclei: bool = True) -> Scene:
    shape, look = section.shape, section.morphology
    cells = section.cells[_TYPES[section.cells["kind"]] > 0]
    labels = new_labels(len(cells))
    for name in ("x", "y", "positive", "radius", "elongation", "angle"):
        labels[name] = cells[name]
    labels["types"] = _TYPES[cells["kind"]]
    # In a nest, a lymphocyte cannot be told from a small or dying tumour cell.
    depth = section.nests[tuple(np.rint(cells[axis] / MAP_STEP_PX).astype(int) for axis in "yx")]
    labels["types"][(depth > 8) & (cells["kind"] == Kind.LYMPHOCYTE)] = cell_types.ANY_TYPE
    planes = np.zeros((PLANES, *shape), np.float32)
    planes[:4] = _paint(section, nuclei=nuclei)
    if max(getattr(look, name) for name in _MARKERS) >= _LEAST_MARKER:
        planes[STRAY] = planes[DAB] > 0.17
        browned = Scene(planes, labels).at_nuclei(blurred(planes[DAB], 1.5)) > 0.3
        labels["positive"][browned] = np.nan
    planes[UNKNOWN] = blurred(planes[GREY] + planes[INK], 2) > 0.8
    planes[PIGMENT] = blurred(planes[GREY] > 0.7, 1.5) > 0.2 if look.carbon else 0
    return Scene(planes.astype(np.float16), labels)


def _paint(section: SectionPlan, *, nuclei: bool) -> NDArray[np.float32]:
    box = Box.of_shape(section.shape)
    stains = paint_background(section, box)
    if not nuclei:
        section = replace(section, cells=section.cells[section.cells["kind"] > Kind.LYMPHOCYTE])
    paint_cells(section, box, stains)
    paint_artefacts(section, box, stains)
    return np.maximum(stains, 0)


def _varied(look: Morphology, rng: np.random.Generator) -> Morphology:
    """Add the architecture that tells tumour from the rest."""
    between = partial(spread, rng)
    small_cell = look.nucleoli == 0 and look.hollow == 0 and look.spacing < 1.05
    diameter = float(np.exp(rng.triangular(*np.log([4.2, 6.0, 13.5]))))
    look = replace(
        look,
        tumour_cover=look.tumour_cover * (rng.uniform(0.4, 1) if rng.random() < 0.5 else 1),
        nest_um=between(14, 90),
        diameter_um=diameter,
        spacing=max(look.spacing, rng.uniform(0.8, 1.3) * (diameter < 6)),
        elongation=look.elongation if rng.random() < 0.85 else rng.uniform(1.6, 2.4),
        cytoplasm=max(look.cytoplasm, rng.uniform(0.2, 0.5) * (diameter < 5.8)),
        ragged=rng.uniform(0, 0.3),
        positive_size=rng.uniform(0.95, 1.25) if rng.random() < 0.7 else rng.uniform(1.25, 1.55),
        capsule=rng.uniform(-1.5, 2.5) * (rng.random() < 0.5),
        stroma=look.stroma if rng.random() < 0.8 else rng.uniform(0.6, 1.2),
        spindle_elongation=between(1.35, 2.8),
        spindle_size=rng.uniform(0.85, 1.35),
        other_darkness=between(0.7, 2),
        other_share=between(0.005, 0.15),
        lymphocyte_um=min(rng.uniform(3.4, 5.8), 0.78 * diameter),
        lymphocyte_spread=rng.uniform(0.07, 0.2),
        membrane_dab=0,
        smears=min(look.smears, 0.3),
        vacancy=rng.uniform(0, 0.7) * (rng.random() < 0.55),
        infiltration=look.infiltration / 2,
    )
    if small_cell:  # These stain heavily, which is often all that tells them from lymphocytes.
        share = max(look.positive_share, rng.uniform(0.3, 0.95))
        return replace(look, positive_share=share, diameter_um=rng.uniform(5.2, 8.5), vacancy=0)
    if rng.random() < 0.14:  # Neuroendocrine: small, round and alike, in even cytoplasm.
        return replace(
            look,
            tumour_cover=min(rng.uniform(0.7, 1.3), 1),
            positive_share=between(0.005, 0.2),
            diameter_um=between(4.3, 7.5),
            lymphocyte_um=rng.uniform(3.3, 4),
            size_spread=rng.uniform(0.06, 0.16),
            elongation=rng.uniform(1.08, 1.35),
            irregularity=between(0.015, 0.05),
            spacing=rng.uniform(0.95, 1.35),
            vacancy=rng.uniform(0.2, 0.65),
            cytoplasm=rng.uniform(0.3, 0.62),
            cytoplasm_mottle=rng.uniform(0.04, 0.2),
            haematoxylin_spread=rng.uniform(0.08, 0.25),
            hollow=look.hollow / 2,
        )
    if rng.random() < 0.3:
        wall = look.diameter_um * rng.uniform(1.5, 4)
        look = replace(
            look, epithelium_um=wall, apical=rng.uniform(0.1, 0.5), nest_um=between(30, 90)
        )
    if rng.random() < 0.35:  # Vesicular nuclei: a membrane and a nucleolus, round a pale middle.
        look = replace(
            look,
            diameter_um=max(diameter, rng.uniform(5, 7.5)),
            hollow=rng.uniform(0.3, 0.8),
            rim=rng.uniform(0.3, 1.2),
            nucleoli=rng.uniform(0.2, 1.8),
            cytoplasm=rng.uniform(0.1, 0.75),
            haematoxylin=between(0.08, 0.4),
            irregularity=between(0.02, 0.18),
        )
    if rng.random() < 0.3:
        look = replace(
            look, cell_walls=between(0.1, 0.9), spacing=look.spacing * rng.uniform(1, 1.4)
        )
        if rng.random() < 0.5:  # Clear cells.
            look = replace(
                look,
                cytoplasm=between(0.03, 0.2),
                spacing=rng.uniform(1.3, 3),
                diameter_um=max(look.diameter_um, 5.5),
            )
    if rng.random() < 0.22:
        look = replace(
            look,
            tumour_cover=look.tumour_cover * rng.uniform(0.3, 0.7) * (rng.random() < 0.75),
            other_share=between(0.01, 0.2) if rng.random() < 0.85 else rng.uniform(0.2, 0.8),
            lymphoid_cover=min(rng.uniform(0.3, 1.3), 1),
            lymphoid_spacing=between(0.8, 1.2) if rng.random() < 0.6 else between(1.2, 2),
            other_darkness=between(0.9, 2),
            stroma=min(look.stroma, 0.45),
        )
    return look
