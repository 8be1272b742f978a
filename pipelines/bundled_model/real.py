"""Real scenes, from the open slides that the model may learn from.

Each is unmixed into amounts of stain. A network that has learnt from rendered tissue finds its
nuclei, and the slide's own stains give their types. So all is model-labelled but the endometrium's
centres, which are its authors' marks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import cKDTree

import ki67dask
from ki67dask import cell_types
from ki67dask.cell_types import CellType
from ki67dask.geometry import Box
from ki67dask.nuclei.targets import new_labels
from ki67dask.optics import Rgb, Stains, optical_density
from ki67dask.synthetic.morphology import RENDER_MPP
from ki67dask.synthetic.paint import DAB, GREY, HAEMATOXYLIN
from ki67dask.synthetic.texture import ramp
from pipelines.bundled_model.batches import Source
from pipelines.bundled_model.scene import PIGMENT, PLANES, STRAY, UNKNOWN, Plane, Scene, blurred

Rgbs = NDArray[np.uint8]
Finder = Callable[[Plane], NDArray[np.void]]  # from the planes of a scene to `NUCLEUS` records
SIDE_PX = 352
SURE = 0.3  # A detection with less confidence is neither taught as a nucleus nor as none.
HELD_OUT = (
    "endometrium-03",
    "endometrium-05",
    "endometrium-09",
    "endometrium-11",
    "endometrium-13",
)
# The inked edge of the lymph nodes' fat, as shares of the slide's width and height.
_INKED = (0.6, 0.1, 0.76, 0.95), (0.6, 0.55, 0.9, 0.95)


@dataclass(frozen=True)
class Slide:
    rgb: Rgbs  # at `RENDER_MPP`
    white: Rgb

    @classmethod
    def read(cls, path: Path, mpp: float | None = None) -> "Slide":
        slide = ki67dask.open_slide(path, mpp=mpp)
        zoom = slide.require_mpp()[0] / RENDER_MPP
        method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
        rgb = cv2.resize(slide.read(), None, None, zoom, zoom, method)
        return cls(rgb, tuple(np.quantile(rgb[::7, ::7], 0.97, axis=(0, 1))))

    def squares(self, count: int, chosen: Callable[[Plane], Plane]) -> Iterator[tuple[Box, Plane]]:
        """Optical densities, drawn by the mean of `chosen` over each, which takes densities too."""
        step, rng = 16, np.random.default_rng(0)
        coarse = optical_density(self.rgb[::step, ::step], self.white).astype(np.float32)
        side = SIDE_PX // step
        chance = cv2.blur(chosen(coarse).astype(np.float32), (side, side), anchor=(0, 0))
        chance = chance[:-side, :-side].clip(0).astype(float)
        for at in rng.choice(chance.size, count, p=chance.ravel() / chance.sum()):
            y, x = (step * int(n) for n in divmod(at, chance.shape[1]))
            box = Box(x, y, x + SIDE_PX, y + SIDE_PX)
            yield box, optical_density(self.rgb[box.slices], self.white).astype(np.float32)


def real_sources(data: Path, find: Finder) -> dict[str, Source]:
    whole, slides = data / "whole", data / "slides"
    sources = _node(Slide.read(whole / "node-cytokeratin.tif"), find)
    sources |= _pancreas(Slide.read(whole / "pancreas-p40-ck7.tif"), find)
    sources |= _duodenum(Slide.read(whole / "bs25-synaptophysin.tif"), find)
    scans = [Slide.read(slides / f"OS-2-{scanner}.ome.tif") for scanner in ("ndpi", "vsi")]
    sources["OS-2"] = Source(
        [s for scan in scans for s in _ki67(scan, find)], 0.06, (0.55, 1.1), True
    )
    for name, path, count, weight in (
        ("OS-1", slides / "OS-1-detail.ome.tif", 12, 0.03),
        ("CMU-1", slides / "CMU-1-Small-Region.svs", 80, 0.03),
        ("pancreas H&E", whole / "pancreas-he.tif", 300, 0.04),
        ("duodenum H&E", whole / "bs25-he.tif", 200, 0.02),
    ):
        scenes, textures = zip(*_h_and_e(Slide.read(path), count, find), strict=True)
        zooms = (0.75, 1.35) if name[-1] == "1" else (0.65, 1.0)
        sources[name] = Source(scenes, weight, zooms, True, textures)
    sources["endometrium"] = Source(
        list(_endometrium(data / "fields/endometrium", find)), 0.04, (0.96, 1.3)
    )
    return sources


def _planes(density: Plane, stains: Stains, *, noise: float = 0.0) -> Plane:
    """JPEG keeps less detail of hue than of brightness, so only shares are taken from the hue.

    DAB under `noise` times the haematoxylin is taken for none.
    """
    blue, brown = np.moveaxis(blurred(density, 0.8) @ stains.unmixing, 2, 0).clip(1e-4)
    brown = (brown - noise * (blue + 0.1)).clip(0)
    amount, share = density.sum(axis=2).clip(0) / 1.64, brown / (blue + brown)
    planes = np.zeros((PLANES, *amount.shape), np.float32)
    planes[HAEMATOXYLIN], planes[DAB] = amount * (1 - share), amount * share
    return planes


def _labelled(planes: Plane, found: NDArray[np.void], types: NDArray[np.integer] | int) -> Scene:
    labels = new_labels(len(found))
    for name in ("x", "y", "positive", "elongation", "angle"):
        labels[name] = found[name]
    labels["radius"] = np.sqrt(found["area_um2"] / np.pi) / RENDER_MPP
    labels["types"] = types
    # A nucleus is darker than what lies round it. A network may take a vacuole for a hollow one.
    stain, contrast = (planes[HAEMATOXYLIN] + planes[DAB]).ravel(), []
    inner, outer = (Scene(planes, labels).outlines(grown).ravel() for grown in (1, 1.7))
    for numbers in (inner, outer * (inner == 0)):
        sums, counts = (np.bincount(numbers, w, len(labels) + 1)[1:] for w in (stain, None))
        contrast.append(sums / counts.clip(1))
    ratio = contrast[0] / (contrast[1] + 0.01)
    sure = (found["confidence"] >= SURE) & (ratio > 1.1)
    doubtful = (
        Scene(planes, labels[~sure & (ratio > 1.25 - found["confidence"] / 2)]).outlines(1.2) > 0
    )
    planes = planes.copy()
    planes[UNKNOWN] += doubtful & (Scene(planes, labels[sure]).outlines(0.8) == 0)
    return Scene(planes.astype(np.float16), labels[sure])


def _likely_types(
    found: NDArray[np.void], allowed: int, *, sure: float = 0.85
) -> NDArray[np.uint8]:
    """The network's own choice among `allowed` types where it is `sure`, and else all of them."""
    chances = (found["chances"] + 1e-4) * (allowed >> np.arange(3) & 1)
    chances /= chances.sum(axis=1, keepdims=True)
    types = np.where(chances[:, CellType.TUMOUR] < 1 - sure, allowed & ~cell_types.TUMOUR, allowed)
    return np.where(chances.max(axis=1) > sure, 1 << chances.argmax(axis=1), types).astype(np.uint8)


def _types_by_neighbours(found: NDArray[np.void]) -> NDArray[np.uint8]:
    """For tissue whose stains tell no type. Epithelium of any kind goes with tumour."""
    types = np.full(len(found), cell_types.ANY_TYPE, np.uint8)
    if len(found) > 8:
        xy, own = np.column_stack([found["x"], found["y"]]), found["chances"][:, CellType.TUMOUR]
        around = own[cKDTree(xy).query(xy, 8)[1]].mean(axis=1)
        types[(around > 0.4) & (own > 0.15)] = cell_types.TUMOUR
    return types


def _at(plane: NDArray[np.generic], found: NDArray[np.void]) -> NDArray[np.generic]:
    return plane[found["y"].astype(int), found["x"].astype(int)]


def _without_dab(planes: Plane, find: Finder, *, stray: bool = True) -> NDArray[np.void]:
    """The nuclei of a scene whose DAB is not nuclear. It marks that DAB in `planes`."""
    blue = planes.copy()
    blue[DAB] = 0
    found, brown = find(blue), blurred(planes[DAB], 1)
    found["positive"] = False
    planes[STRAY] = (brown > 0.15) & stray
    planes[UNKNOWN] = blurred(planes[DAB], 3) > 0.45  # Too dark to unmix.
    return found[_at(planes[UNKNOWN], found) == 0]


def _node(slide: Slide, find: Finder) -> dict[str, Source]:
    """Lymph nodes and their fat hold no tumour, but for a deposit that cytokeratin shows."""
    stains = Stains(slide.white, (0.73, 0.61, 0.3), (0.38, 0.58, 0.72))
    height, width = slide.rgb.shape[:2]
    inked = np.zeros(slide.rgb[::16, ::16].shape[:2], bool)
    for x0, y0, x1, y1 in _INKED:
        inked[
            int(y0 * height / 16) : int(y1 * height / 16),
            int(x0 * width / 16) : int(x1 * width / 16),
        ] = True
    clear = cv2.dilate(inked.view(np.uint8), np.ones((25, 25), np.uint8)) == 0

    def scenes(count: int, chosen: Callable[[Plane], Plane]) -> list[Scene]:
        made = []
        for _, density in slide.squares(count, chosen):
            planes = _planes(density, stains, noise=0.3)
            if planes[DAB].mean() < 0.004:
                planes[DAB] = 0
            found = _without_dab(planes, find)
            crowd = _at(blurred(planes[HAEMATOXYLIN], 14), found) > 0.2
            types = _likely_types(found, cell_types.NOT_TUMOUR)
            types[crowd & (found["elongation"] < 1.7)] = cell_types.IMMUNE
            # Strands of fat are grey, and nuclei blue.
            blue = _at(blurred(density[..., 0] - density[..., 2], 1.5), found) > 0.03
            made.append(_labelled(planes, found[blue], types[blue]))
        return made

    ink = []
    for _, density in slide.squares(120, lambda od: inked * (blurred(od[..., 2], 2) > 0.12)):
        planes = _planes(density, stains)
        grey = planes[:2].min(axis=0)
        planes[:2] -= grey
        planes[GREY] = 1.9 * grey
        planes[UNKNOWN] = blurred(planes[HAEMATOXYLIN], 2) > 0.12
        planes[PIGMENT] = blurred(planes[GREY] > 0.6, 2) > 0.2
        planes[STRAY] = blurred(planes[DAB], 1) > 0.15
        ink.append(Scene(planes.astype(np.float16), new_labels(0)))

    def blue(od: Plane) -> Plane:
        return blurred(od[..., 0] - od[..., 2], 3)

    return {
        "node": Source(scenes(700, lambda od: clear * (blue(od) > 0.04)), 0.07, (0.75, 1.25), True),
        "capsule": Source(
            scenes(250, lambda od: clear * (abs(blue(od) - 0.025) < 0.017)),
            0.045,
            (0.75, 1.25),
            True,
        ),
        "fat": Source(
            scenes(200, lambda od: clear * (blue(od) < 0.005) * (od[..., 1] > 0.04)), 0.02
        ),
        "ink": Source(ink, 0.012),
    }


def _pancreas(slide: Slide, find: Finder) -> dict[str, Source]:
    """Red cytoplasm marks the carcinoma. Some of its nuclei hold DAB."""
    vectors = np.array([(0.70, 0.62, 0.36), (0.40, 0.62, 0.68), (0.22, 0.86, 0.46)], np.float32)

    def amounts(density: Plane) -> Plane:
        return np.moveaxis(density @ np.linalg.inv(vectors), 2, 0)

    def scenes(count: int, chosen: Callable[[Plane], Plane]) -> Iterator[Scene]:
        rng = np.random.default_rng(0)
        for _, density in slide.squares(count, chosen):
            blue, brown, red = amounts(blurred(density, 0.8)).clip(1e-4)
            detail = density.sum(axis=2).clip(0) / blurred(density.sum(axis=2), 0.8).clip(0.01)
            nuclear = ramp(blurred(brown, 1) - 0.42, 0.2)
            planes = np.zeros((PLANES, *blue.shape), np.float32)
            planes[HAEMATOXYLIN] = (blue + 0.6 * brown * (1 - nuclear)) * detail
            planes[DAB] = 1.5 * brown * nuclear * detail
            found = find(planes)
            found["positive"] = _at(blurred(nuclear, 2), found) > 0.5
            planes[HAEMATOXYLIN] += rng.uniform(0, 0.14) * red * detail
            marked = blurred((red > 0.42) | (nuclear > 0.5), 6)
            types = _likely_types(found, cell_types.NOT_TUMOUR)
            types[_at(marked, found) > 0.25] = cell_types.ANY_TYPE
            # Dead tissue is red too, and holds only shrunken nuclei.
            types[(_at(marked, found) > 0.6) & (found["area_um2"] > 28)] = cell_types.TUMOUR
            yield _labelled(planes, found, types)

    def carcinoma(od: Plane) -> Plane:
        blue, brown, red = amounts(od)
        return blurred(brown > 0.6, 8).clip(0, 0.03) * blurred((red > 0.45) & (blue > 0.12), 5) ** 2

    def stroma(od: Plane) -> Plane:
        return (amounts(od)[0] > 0.1) & (blurred(amounts(od)[2], 4) < 0.15)

    return {
        "carcinoma": Source(list(scenes(600, carcinoma)), 0.07, (0.55, 0.95), True),
        "stroma": Source(list(scenes(500, stroma)), 0.09, (0.72, 1.2), True),
    }


def _duodenum(slide: Slide, find: Finder) -> dict[str, Source]:
    """Synaptophysin marks the tumour's cytoplasm."""
    stains = Stains(slide.white, (0.72, 0.61, 0.33), (0.36, 0.57, 0.74))
    marked, bare = [], []
    for index, (_, density) in enumerate(slide.squares(700, lambda od: od[..., 1] > 0.08)):
        planes = _planes(density, stains, noise=0.15)
        found = _without_dab(planes, find)
        types = np.full(len(found), cell_types.ANY_TYPE)
        types[_at(blurred(planes[DAB] > 0.2, 10), found) > 0.75] = cell_types.TUMOUR
        scene = _labelled(planes, found, types)
        if index % 2 or planes[UNKNOWN].mean() > 0.15:
            marked.append(scene)
        else:
            planes = scene.planes.copy()
            planes[DAB] = planes[STRAY] = 0
            types = np.where(types == cell_types.TUMOUR, types, _types_by_neighbours(found))
            bare.append(_labelled(planes, found, types))
    return {
        "synaptophysin": Source(marked, 0.04, (0.8, 1.3)),
        "duodenum": Source(bare, 0.05, (0.8, 1.35), True),
    }


def _ki67(slide: Slide, find: Finder) -> Iterator[Scene]:
    """A carcinoma with little stroma."""
    stains = Stains(slide.white, (0.81, 0.51, 0.28), (0.39, 0.57, 0.72))
    for _, density in slide.squares(40, lambda od: od[..., 0] > 0.05):
        planes = _planes(density, stains, noise=0.1)
        found = find(planes)
        found["chances"][:, CellType.TUMOUR] *= 10
        yield _labelled(planes, found, _likely_types(found, cell_types.ANY_TYPE, sure=0.75))


def _h_and_e(slide: Slide, count: int, find: Finder) -> Iterator[tuple[Scene, NDArray[np.float16]]]:
    """Nuclei are found without the eosin. Some of it then stands for a counterstain's haze."""
    rng = np.random.default_rng(0)
    unmixing = np.linalg.pinv([(0.66, 0.70, 0.27), (0.14, 0.90, 0.41)]).astype(np.float32)
    for _, density in slide.squares(count, lambda od: od[..., 1] > 0.15):
        blue, pink = np.moveaxis(blurred(density, 0.8) @ unmixing, 2, 0).clip(1e-4)
        detail = density.sum(axis=2).clip(0) / blurred(density.sum(axis=2), 0.8).clip(0.01)
        planes = np.zeros((PLANES, *blue.shape), np.float32)
        planes[HAEMATOXYLIN] = (blue - 0.25 * pink).clip(0.2 * blue) * detail
        found = find(planes)
        found["positive"] = False
        planes[HAEMATOXYLIN] += rng.uniform(0, 0.4) * pink * detail
        scene = _labelled(planes, found, _types_by_neighbours(found))
        outside = 1 - blurred(scene.outlines(1.3) > 0, 1.5)
        texture = (pink * detail - blurred(pink, 20)) * outside
        yield scene, (texture / texture.std()).clip(-3, 3).astype(np.float16)


def _endometrium(folder: Path, find: Finder) -> Iterator[Scene]:
    """The marks give centres, and miss some pale nuclei. The network gives their stain."""
    points = pd.read_csv(folder / "points.csv")
    for row in pd.read_csv(folder / "manifest.csv").itertuples():
        if row.slide in HELD_OUT:
            continue
        rgb, white = Slide.read(folder / row.path, row.mpp).rgb, (243.0, 242.0, 240.0)
        stains = Stains(white, (0.71, 0.61, 0.35), (0.36, 0.57, 0.74))
        planes = _planes(optical_density(rgb, white).astype(np.float32), stains)
        side = max(planes.shape[1:])
        planes = np.pad(planes, [(0, 0), *((0, side - size) for size in planes.shape[1:])])
        found = find(planes)
        marks = points[points.slide == row.slide][["x", "y"]].to_numpy() * row.mpp / RENDER_MPP
        xy = np.column_stack([found["x"], found["y"]])
        distance, nearest = cKDTree(xy).query(marks)
        labels = new_labels(len(marks))
        labels["x"], labels["y"], labels["types"] = *marks.T, cell_types.ANY_TYPE
        labels["positive"] = np.where(distance < 5, found["positive"][nearest], np.nan)
        unmarked = found[(cKDTree(marks).query(xy)[0] > 8) & ~found["positive"]]
        unmarked["confidence"] = 0
        yield replace(_labelled(planes, unmarked, 0), labels=labels)
