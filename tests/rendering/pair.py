"""Write an H&E slide and a Ki67 slide of one block, with the true map between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ki67dask.geometry import Box
from ki67dask.synthetic.morphology import RENDER_MPP
from ki67dask.synthetic.scanner import Scanner, scan
from ki67dask.synthetic.slide import HALO_PX, TILE_PX, write_tiles
from tests.rendering.block import NESTS, SHARE, TISSUE, Block, plan_block
from tests.rendering.serial import SerialSection, paint_serial

Points = NDArray[np.float64]  # (..., 2): x and y
_WAVES = 8


@dataclass(frozen=True)
class Pose:
    """How the Ki67 section lies on its slide: bent by waves, then turned and moved. In µm."""

    turn: NDArray[np.float64]  # (2, 2)
    offset: NDArray[np.float64]
    waves: NDArray[np.float64]  # (n, 5): wave vector, phase, and the shift at a crest

    def forward(self, points: Points) -> Points:
        return np.asarray((points + self._bend(points)) @ self.turn.T + self.offset)

    def back(self, points: Points) -> Points:
        wanted = found = (points - self.offset) @ self.turn
        while np.abs(miss := wanted - found - self._bend(found)).max(initial=0) > 0.01:
            found = found + miss
        return np.asarray(found)

    def _bend(self, points: Points) -> Points:
        phases = np.asarray(points @ self.waves[:, :2].T + self.waves[:, 2], np.float32)
        return np.asarray(np.sin(phases) @ self.waves[:, 3:])


@dataclass(frozen=True)
class PairTruth:
    """Points are (..., 2) in a slide's pixels; those of the H&E slide unless said otherwise."""

    block: Block
    placement: Pose
    mpp: float
    ki67_mpp: float

    def __call__(self, points: ArrayLike) -> Points:
        """The same places on the Ki67 slide."""
        return self.placement.forward(np.multiply(points, self.mpp)) / self.ki67_mpp

    def to_he(self, ki67_points: ArrayLike) -> Points:
        return self.placement.back(np.multiply(ki67_points, self.ki67_mpp)) / self.mpp

    def on_tissue(self, points: ArrayLike) -> NDArray[np.bool_]:
        return self._at(points, TISSUE) > 0

    def in_tumour(self, points: ArrayLike) -> NDArray[np.bool_]:
        return np.asarray(self.on_tissue(points) & (self._at(points, NESTS) > 0))

    def percent_at(self, points: ArrayLike) -> NDArray[np.float64]:
        """The share of tumour nuclei that are positive, from 0 to 100."""
        return 100 * self._at(points, SHARE)

    def _at(self, points: ArrayLike, which: int) -> NDArray[np.float64]:
        row = np.multiply(points, self.mpp).reshape(1, -1, 2)
        # OpenCV maps no more than 32,766 points in a row.
        parts = np.array_split(row, row.shape[1] // 30_000 + 1, axis=1)
        values = np.hstack([self.block.at(part)[0, :, which] for part in parts])
        return values.reshape(np.shape(points)[:-1]).astype(float)


def render_pair(
    he_path: Path,
    ki67_path: Path,
    shape: tuple[int, int],
    *,
    seed: int,
    percent: float | None = None,
    spread: float = 0.8,
    angle: float | None = None,
    mirror: bool = False,
    deformation: float = 0.007,
    mpp: float = RENDER_MPP,
    ki67_mpp: float | None = None,
) -> PairTruth:
    """Write serial sections of the patient `seed`: the same architecture, with other cells.

    On H&E, nuclei are larger and more crowded where Ki67 is high. Each patient's stain strengths,
    tint and nuclear size (within 5%) are drawn apart from Ki67.

    Parameters
    ----------
    shape : The (height, width) of the H&E slide. The Ki67 slide holds the turned section.
    percent : The Ki67 share of the patient's median region; by default, drawn from 10 to 80.
    spread : How far regions differ from it: a standard deviation, in logits.
    angle : Clockwise, in degrees, after `mirror` has swapped left and right. Random by default.
    deformation : Its root mean square, as a share of the shorter side; 0.015 at most.
    mpp, ki67_mpp : The slides' pixel sizes in µm; the same, by default.
    """
    if not 0 <= deformation <= 0.015:
        raise ValueError("A deformation above 0.015 could fold.")
    rng, ki67_mpp = np.random.default_rng([seed, 1]), ki67_mpp or mpp
    size = np.array(shape[::-1]) * mpp
    drawn, turned, moved = rng.uniform(10, 80), rng.uniform(0, 360), rng.uniform(-0.02, 0.02, 2)
    share = (drawn if percent is None else percent) / 100
    block = plan_block((size[0], size[1]), share=share, spread=spread, seed=seed)

    radians = np.radians(turned if angle is None else angle)
    cos, sin = np.cos(radians), np.sin(radians)
    turn = np.array([[cos, -sin], [sin, cos]]) * (-1 if mirror else 1, 1)
    canvas = np.linalg.norm(turn * size, axis=1)
    shift = moved * size.min()
    waves = _waves(rng, size.min(), deformation)
    placement = Pose(turn, canvas / 2 + shift - turn @ size / 2, waves)
    width, height = np.round(canvas / ki67_mpp).astype(int).tolist()

    def strength() -> tuple[float, float]:
        return rng.uniform(0.8, 1.25), rng.uniform(0.75, 1.3)

    nuclei = rng.uniform(0.95, 1.05)
    he = SerialSection(block, np.asarray, mpp, True, strength(), nuclei, 2 * seed)
    ki67 = SerialSection(block, placement.back, ki67_mpp, False, strength(), nuclei, 2 * seed + 1)
    _write(he_path, he, shape, _he_scanner(rng))
    _write(ki67_path, ki67, (height, width), Scanner())
    return PairTruth(block, placement, mpp, ki67_mpp)


def _waves(rng: np.random.Generator, side_um: float, deformation: float) -> NDArray[np.float64]:
    lengths = side_um * np.geomspace(0.2, 1.2, _WAVES)
    # Shifts in step with the lengths strain the tissue alike at every scale.
    shifts = lengths * deformation * side_um / np.sqrt((lengths**2).sum() / 2)
    heading, phase, way = rng.uniform(0, 2 * np.pi, (3, _WAVES))
    vectors = np.array([np.cos(heading), np.sin(heading)]) * 2 * np.pi / lengths
    return np.column_stack([*vectors, phase, shifts * np.cos(way), shifts * np.sin(way)])


def _he_scanner(rng: np.random.Generator) -> Scanner:
    def near(colour: tuple[float, float, float], spread: float) -> tuple[float, float, float]:
        red, green, blue = colour + rng.uniform(-spread, spread, 3)
        return red, green, blue

    return Scanner(
        haematoxylin=near((0.62, 0.72, 0.3), 0.05),
        dab=near((0.1, 0.93, 0.3), 0.05),  # eosin
        white=near((243, 242, 244), 5),
        blur_px=rng.uniform(0.6, 0.9),
    )


def _write(path: Path, section: SerialSection, shape: tuple[int, int], scanner: Scanner) -> None:
    rng = np.random.default_rng(section.seed)
    glass = scan(np.zeros((4, TILE_PX, TILE_PX), np.float32), scanner, rng)

    def tiles() -> Iterator[NDArray[np.uint8]]:
        for box in Box.of_shape(shape).tiles(TILE_PX):
            wide = box.grown(HALO_PX)
            stains = paint_serial(section, wide)
            yield glass if stains is None else scan(stains, scanner, rng)[box.within(wide)]

    write_tiles(path, tiles(), shape, section.mpp)
