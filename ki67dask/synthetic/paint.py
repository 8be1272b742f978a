"""Paint any window of a section as amounts of stain."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ki67dask.geometry import Box
from ki67dask.synthetic.morphology import Morphology
from ki67dask.synthetic.section import MAP_STEP_PX, Kind, SectionPlan
from ki67dask.synthetic.texture import fibres, noise, ramp

Plane = NDArray[np.float32]
HAEMATOXYLIN, DAB, GREY, INK = range(4)


def paint_cells(section: SectionPlan, box: Box, stains: NDArray[np.float32]) -> None:
    """Add the section's cells to the optical densities from `paint_background`, in place."""
    cells = section.cells
    reach = _reach(cells["radius"], cells["elongation"])
    near = (cells["x"] > box.x0 - reach) & (cells["x"] < box.x1 + reach)
    near &= (cells["y"] > box.y0 - reach) & (cells["y"] < box.y1 + reach)
    painted, cover = np.zeros_like(stains), np.zeros(box.shape, np.float32)
    for cell in cells[near]:
        _paint_cell(cell, section.morphology, box, painted, cover)
    stains *= 1 - cover
    stains += painted


def _reach(radius: Any, elongation: Any) -> Any:
    """How far from its centre a cell leaves stain, for one cell or an array of them."""
    return 1.4 * radius * np.sqrt(elongation) + 6


def paint_background(section: SectionPlan, box: Box) -> NDArray[np.float32]:
    """Cytoplasm, stroma and gaps, as (4, y, x) optical densities. Noise makes some negative.

    The planes are haematoxylin, DAB, grey dirt and pen ink.
    """
    look = section.morphology
    y, x = np.mgrid[box.y0 : box.y1, box.x0 : box.x1].astype(np.float32)

    def grain(layer: int, sigma_px: float) -> Plane:
        return noise(box, section.seed + layer, sigma_px)

    def plan(values: Plane) -> Plane:
        at = x / MAP_STEP_PX, y / MAP_STEP_PX
        return np.asarray(cv2.remap(values, *at, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE))

    depth = plan(section.nests)
    nest = ramp(depth + 1.5 * grain(0, 4.0), 3)
    mottle = 0.5 * grain(1, 1.0) + 0.55 * grain(2, 2.5) + 0.6 * grain(3, 14.0)
    cytoplasm = np.exp(look.cytoplasm_mottle * (mottle + 0.3 * grain(19, 4.0)))
    cytoplasm *= 1 + look.membranes * np.exp(-((grain(4, 7.0) / 0.14) ** 2))
    if look.vacuoles:
        holes = 0.8 * grain(5, 4.0) + 0.35 * grain(6, 1.5) + 0.5 * grain(7, 14.0)
        cytoplasm *= 1 - 0.9 * ramp(holes - 2.2 + 5.5 * look.vacuoles, 0.5)

    flat = look.tumour_cover in (0, 1)
    across = (0.8 * y + 0.6 * x if flat else depth) + 4 * grain(8, 14.0)
    along = 0.8 * x - 0.6 * y
    streaks = 0.7 * fibres(across, along, width_px=1.0) + 0.7 * fibres(across, along, width_px=2.5)
    stroma = np.exp(0.33 * streaks + 0.25 * grain(9, 14.0) + 0.12 * grain(10, 1.0))
    stroma *= ramp(streaks + 0.6 * grain(11, 4.0) + 1.5, 0.8)

    edge = plan(section.tissue) + 1.5 * grain(12, 2.5)
    tissue = ramp(edge, 2) * (1 + 0.5 * np.exp(-np.abs(edge) / 2.5))
    walls = np.zeros_like(cytoplasm)
    if look.cell_walls:
        walls, shade = _cell_walls(section, x + 1.5 * grain(30, 4.0), y + 1.5 * grain(31, 4.0))
        walls *= np.exp(0.45 * grain(32, 4.0) + 0.2 * grain(33, 1.0))
        cytoplasm *= shade
    if look.capsule:
        line = np.exp(-(((depth + 2) / 2.5) ** 2)) * np.exp(0.4 * grain(34, 7.0))
        stroma *= np.maximum(1 + look.capsule * line, 0)
    cytoplasm *= nest * tissue
    stroma *= (1 - nest) * tissue
    stains = np.zeros((4, *box.shape), np.float32)
    stains[HAEMATOXYLIN] = look.haematoxylin * (look.cytoplasm * cytoplasm + look.stroma * stroma)
    stains[HAEMATOXYLIN] += look.haematoxylin * look.cell_walls * walls * nest * tissue
    stains[DAB] = look.cytoplasm_dab * cytoplasm * np.exp(0.3 * grain(13, 14.0))
    stains[DAB] += look.stroma_dab * stroma
    if look.membrane_dab:
        walls = np.exp(-((grain(4, 7.0) / 0.2) ** 2)) * np.exp(0.3 * grain(18, 2.5))
        stains[DAB] += look.membrane_dab * walls * nest * tissue
    if look.smears:
        blotch = ramp(grain(14, 14.0) + 0.4 * grain(15, 2.5) - 1.5, 1.2)
        stains[DAB] += look.smears * blotch * tissue * np.exp(0.35 * grain(16, 1.0))
    stains[GREY] = 0.007 * (cytoplasm + stroma) * (1.5 + grain(17, 0.6))
    return stains


def _cell_walls(section: SectionPlan, x: Plane, y: Plane) -> tuple[Plane, Plane]:
    """At each point: how much it lies between two tumour cells, and how dark its own cell is."""
    cells = section.cells.compress(np.isin(section.cells["kind"], [Kind.TUMOUR, Kind.LUMP]))
    nuclei, lumps = (cells[cells["kind"] == kind] for kind in (Kind.TUMOUR, Kind.LUMP))
    # Some cells have their nucleus in another section.
    cells = np.concatenate([nuclei, lumps[::2]])
    if len(cells) < 2:
        return np.zeros_like(x), np.ones_like(x)
    distance, nearest = cKDTree(np.column_stack([cells["x"], cells["y"]])).query(
        np.dstack([x, y]), 2
    )
    walls = np.exp(-((np.diff(distance)[..., 0] / 1.8) ** 2))
    shade = 0.6 + 0.8 * (cells["seed"] % 101 / 100)
    return walls.astype(np.float32), shade[nearest[..., 0]].astype(np.float32)


def _paint_cell(
    cell: np.void, look: Morphology, box: Box, stains: NDArray[np.float32], cover: Plane
) -> None:
    """Add one cell to `stains`, and to `cover` the share of the ground that it hides."""
    x, y, radius, elongation, angle, kind, positive, seed = cell.item()
    rng = np.random.default_rng(seed)
    own = Box(int(x), int(y), int(x) + 1, int(y) + 1)
    window = own.grown(int(_reach(radius, elongation))).clipped(box)
    if window.empty:
        return
    dx = np.arange(window.x0 + 0.5 - x, window.x1 - x, dtype=np.float32)[None, : window.width]
    dy = np.arange(window.y0 + 0.5 - y, window.y1 - y, dtype=np.float32)[: window.height, None]
    cos, sin, stretch = float(np.cos(angle)), float(np.sin(angle)), elongation**0.5
    u, v = (dx * cos + dy * sin) / stretch, (dy * cos - dx * sin) * stretch
    bearing = np.arctan2(v, u)
    rough = look.irregularity * rng.uniform(0.4, 1.5)
    outline = 1 + rough * 0.45 * noise(window, seed + 1, 1.5)
    if positive and seed % 100 < 100 * look.ragged:
        outline += 0.16 * noise(window, seed + 6, 1.5)
    for lobes in (2, 3, 4):
        outline += rough * rng.normal() * 2 / lobes * np.cos(lobes * bearing + rng.uniform(0, 7))
    inside = radius * np.clip(outline, 0.6, 1.35) - np.hypot(u, v)

    blurred = rng.random() < look.defocus
    body = ramp(inside, rng.uniform(2.5, 7) if blurred else rng.uniform(0.9, 1.8))
    detail = 0.35 if blurred else 1.0
    fine, coarse = noise(window, seed + 2, 0.6), noise(window, seed + 3, 1.5)
    slope = 1 + (rng.normal(0, 0.1) * u + rng.normal(0, 0.1) * v) / radius
    blue = look.haematoxylin * np.exp(look.haematoxylin_spread * np.clip(rng.normal(), -1.6, 2))
    cytoplasm = look.haematoxylin * look.cytoplasm
    if kind == Kind.TUMOUR and rng.random() < look.grazed:
        blue = cytoplasm + rng.uniform(0.4, 0.7) * (blue - cytoplasm)
        body = ramp(inside - 0.1 * radius, rng.uniform(2, 5))
        detail = 0.5
    # A nucleus no darker than its cytoplasm would be invisible, and so a false training label.
    blue = float(max(blue, 1.35 * cytoplasm + 0.025))
    at = window.within(box)
    planes = stains[:, at[0], at[1]]

    if kind == Kind.SPECK:
        which = int(rng.integers(3))
        planes[which] += body * (2 * blue if which == HAEMATOXYLIN else rng.uniform(0.3, 1.4))
        return
    if kind == Kind.LUMP:
        lump = ramp(inside, rng.uniform(2, 6)) * (1 - cover[at]) * rng.uniform(0.2, 1)
        lump *= np.exp(0.25 * fine + 0.2 * coarse)
        planes[HAEMATOXYLIN] += lump * 0.2 * look.haematoxylin * (1 - look.cytoplasm)
        planes[DAB] += lump * look.cytoplasm_dab * rng.random()
        planes[GREY] += lump * 0.02 * rng.random()
        return
    if kind == Kind.RED_CELL:
        disc = body * (1 - 0.5 * ramp(inside - 0.5 * radius, 3))
        planes[DAB] += disc * rng.uniform(0, 0.11)
        edge = np.exp(0.5 * coarse - (inside / 0.8) ** 2)
        planes[GREY] += disc * 0.03 + rng.uniform(0.04, 0.22) * edge
        cover[at] = np.maximum(cover[at], body)
        return

    rim = np.exp(-(((inside - 0.9) / 1.1) ** 2))
    rim *= np.exp(2 * look.irregularity * noise(window, seed + 7, 2.5))
    chromatin = np.exp(detail * look.chromatin * (0.7 * fine + 0.7 * coarse)) * slope
    nucleoli = np.zeros_like(body)
    if kind == Kind.TUMOUR:
        for _ in range(rng.integers(1, 4)):
            nu, nv = rng.uniform(-0.5, 0.5, 2) * radius
            size = rng.uniform(0.1, 0.24) * radius
            nucleoli += np.exp(-((u - nu) ** 2 + (v - nv) ** 2) / (2 * size**2)).astype(np.float32)
        chromatin *= 1 - look.hollow * rng.uniform(0.2, 1.2) * ramp(inside - 2.2, 2.5)
        chromatin += detail * (look.rim * rim + look.nucleoli * rng.random() * nucleoli)
    else:
        blue *= rng.uniform(1.3, 2.3) if kind == Kind.LYMPHOCYTE else rng.uniform(0.9, 2.1)
        blue = max(blue * look.other_darkness, 1.3 * look.haematoxylin * look.stroma + 0.025)
        if look.other_darkness < 1:  # A pale one shows its membrane.
            chromatin *= 1 - 0.6 * look.hollow * rng.random() * ramp(inside - 1.8, 2)
            chromatin += 0.5 * detail * look.rim * rim

    if positive:
        weak = rng.random() < look.weak_share
        faintest = 0.08 + 0.14 * blue + 1.1 * look.cytoplasm_dab
        amount = faintest * rng.uniform(1, 2.4) if weak else look.dab * rng.uniform(0.45, 1.3)
        amount = max(amount, faintest)
        grains = look.granularity * rng.uniform(0.4, 1.6) * detail
        brown = np.exp(grains * (0.6 * fine + 0.8 * noise(window, seed + 4, 1.5)) - grains**2 / 2)
        style = rng.random()
        if style < (0.45 if weak else 0.15):  # Ki67 gathers in the nucleoli early in the cycle.
            brown = 0.6 * brown + rng.uniform(1, 2.5) * nucleoli
        elif weak and style < 0.7:  # or in a few specks, on a nucleus that is otherwise blue.
            brown = 0.45 * brown + 2.5 * ramp(0.5 * fine + noise(window, seed + 5, 1.0) - 1.0, 0.8)
        elif style > 0.85:
            brown *= 1 + 0.4 * rim - rng.uniform(0.2, 0.7) * ramp(inside - 0.45 * radius, 3)
        planes[DAB] += amount * body * brown * np.clip(slope, 0.4, 1.6) ** 1.5
        halo = np.exp(np.minimum(inside, 0) / rng.uniform(1.2, 2.6)) * ramp(inside + 5, 3)
        planes[DAB] += amount * look.bleed * halo * (1 - body) * np.exp(0.4 * coarse)
        blue *= rng.uniform(0.4, 1.05) if weak else rng.uniform(0.25, 0.9)
    else:
        planes[DAB] += body * look.cytoplasm_dab * rng.uniform(0.1, 0.8)
    planes[HAEMATOXYLIN] += blue * body * chromatin * (1 - 0.4 * cover[at])
    cleared = look.clearing * rng.random() * ramp(inside + 3.5, 3) if kind == Kind.TUMOUR else 0
    cover[at] = np.maximum(cover[at], np.maximum(body, cleared))
