"""Endless batches: scenes that are cut, joined, restained and put through a random scanner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask import cell_types
from ki67dask.geometry import Box
from ki67dask.nuclei.details import STEP_PX
from ki67dask.nuclei.levels import Restaining, network_input
from ki67dask.nuclei.targets import Batch, Example, make_batch
from ki67dask.slides.survey import cell_means, survey_chunk
from ki67dask.stains.estimate import estimate_stains, sample_contrasts
from ki67dask.synthetic.paint import DAB, GREY, HAEMATOXYLIN
from ki67dask.synthetic.scanner import scan
from ki67dask.synthetic.texture import ramp
from pipelines.bundled_model import staining
from pipelines.bundled_model.scene import PIGMENT, STRAY, UNKNOWN, Scene, blurred, grain, spread
from pipelines.bundled_model.variation import random_scanner

Random = np.random.Generator


@dataclass(frozen=True)
class Source:
    scenes: Sequence[Scene]
    weight: float
    zooms: tuple[float, float] = (0.75, 1.25)
    restain: bool = False  # its nuclei have outlines, and few have DAB of their own
    textures: Sequence[NDArray[np.float16]] = ()  # of tissue without its nuclei; unit variance


def batches(sources: Sequence[Source], *, size: int, crop_px: int, seed: int) -> Iterator[Batch]:
    rng = np.random.default_rng(seed)
    while True:
        yield make_batch([example(sources, crop_px, rng) for _ in range(size)])


def example(sources: Sequence[Source], side: int, rng: Random) -> Example:
    if rng.random() < 0.035:
        scene = _at_wrong_scale(sources, side, rng)
    else:
        scene = _stained(sources, side, rng)
    if rng.random() < 0.12:  # The edge of an image, beyond which inference puts white.
        edge = int(rng.integers(8, 48))
        scene.planes[:, :, :edge] = 0
        scene = replace(scene, labels=scene.labels[scene.labels["x"] > edge])
    else:
        edge = 0
    rgb, glass = _photographed(scene, rng)
    own = rgb[:, edge:]
    survey = survey_chunk(own, Box.of_shape(own.shape))
    stains = estimate_stains(sample_contrasts(survey, survey.grainy, glass))
    # A slide's stains are those of all its tissue, of which this may be a pale or a dark part.
    white = np.minimum(
        np.array(stains.white) * (1 + rng.exponential(0.02)), np.max([glass, stains.white], 0)
    )
    paler = (
        spread(rng, 0.6, 1.15) if _share(scene, cell_types.TUMOUR) < 0.3 else spread(rng, 0.75, 2.2)
    )
    stains = replace(stains, white=tuple(white), strength=stains.strength * paler)
    rgb[:, :edge] = 255
    planes = np.concatenate(
        [np.moveaxis(network_input(rgb, Restaining(stains)), 2, 0), scene.planes[UNKNOWN:]]
    )
    scene = Scene(planes, scene.labels[scene.labels["types"] > 0]).turned(rng)
    areas = np.stack([cell_means(plane, STEP_PX) for plane in scene.planes[-2:]])
    inputs = np.ascontiguousarray(np.moveaxis(scene.planes[:3], 0, 2))
    return Example(inputs, scene.labels, scene.planes[3] < 0.5, areas.clip(0, 1))


def _draw(sources: Sequence[Source], side: int, rng: Random) -> tuple[Scene, Source]:
    weights = np.array([source.weight for source in sources])
    source = sources[rng.choice(len(sources), p=weights / weights.sum())]
    scene = source.scenes[rng.integers(len(source.scenes))]
    window = min(round(side / spread(rng, *source.zooms)), scene.side)
    x, y = rng.integers(scene.side - window + 1, size=2)
    return scene.cut(x, y, window, side), source


def _stained(sources: Sequence[Source], side: int, rng: Random) -> Scene:
    scene, source = _draw(sources, side, rng)
    marked = _restain(scene, source, rng)
    if not marked and _share(scene, cell_types.TUMOUR) > 0.5 and rng.random() < 0.45:
        for _ in range(4):
            other, its_source = _draw(sources, side, rng)
            if _share(other, cell_types.TUMOUR) < 0.1 and not other.planes[STRAY].any():
                _restain(other, its_source, rng, marker=False)
                scene = _joined(scene, other.turned(rng), rng)
                break
    textures = [source.textures for source in sources if source.textures]
    if textures and rng.random() < 0.55:
        chosen = textures[rng.integers(len(textures))]
        _add_texture(scene, chosen[rng.integers(len(chosen))], rng)
    if rng.random() < 0.12:
        staining.add_pigment(scene, rng)
    return scene


def _restain(scene: Scene, source: Source, rng: Random, *, marker: bool = True) -> bool:
    """Returns whether the scene has a marker that is not nuclear."""
    if np.isnan(scene.labels["radius"]).any() or not len(scene.labels):
        return False
    lymphoid = np.mean(scene.labels["types"] == cell_types.IMMUNE) > 0.6
    if source.restain and rng.random() < (0.15 if lymphoid else 0.5):
        staining.vary_nuclei(scene, rng)
    if scene.planes[STRAY].any():
        return True
    positive = scene.labels["positive"] != 0
    if marker and positive.mean() < 0.03 and rng.random() < 0.13:
        staining.add_marker(scene, rng)
        return True
    if source.restain and rng.random() < 0.85:
        staining.paint_dab(scene, rng)
    if rng.random() < (0.3 if source.restain else 0.12):
        staining.add_blush(scene, rng)
    if rng.random() < 0.05:
        staining.add_debris(scene, rng)
    return False


def _share(scene: Scene, types: int) -> float:
    return float(np.count_nonzero(scene.labels["types"] & types) / max(len(scene.labels), 1))


def _blue(scene: Scene) -> float:
    """The haematoxylin of the scene's nuclei."""
    values = scene.at_nuclei(cv2.blur(scene.planes[HAEMATOXYLIN], (7, 7)))
    return max(float(np.median(values)), 0.05) if len(values) else 0.4


def _joined(tumour: Scene, other: Scene, rng: Random) -> Scene:
    """Nests of one scene in the stroma or lymphoid tissue of another."""
    side = tumour.side
    other.planes[HAEMATOXYLIN] *= spread(rng, 1.1, 3.5) * _blue(tumour) / _blue(other)
    field = 60 * grain(side, rng, 60.0) + 14 * grain(side, rng, 14.0)
    nest = field > np.quantile(field[::8, ::8], rng.uniform(0.3, 0.8))
    inside, outside = tumour.at_nuclei(nest), ~other.at_nuclei(nest)
    kept = [Scene(s.planes, s.labels[own]) for s, own in ((tumour, inside), (other, outside))]
    if not np.isnan(np.r_[tumour.labels["radius"], other.labels["radius"]]).any():
        # The seam goes round nuclei where it can.
        nest = (nest & (Scene(tumour.planes, tumour.labels[~inside]).outlines(1.15) == 0)) | (
            kept[0].outlines(1.3) > 0
        )
        nest &= (kept[1].outlines() == 0) | (kept[0].outlines() > 0)
    share = blurred(nest, 1.0)
    planes = share * tumour.planes + (1 - share) * other.planes
    planes[UNKNOWN] += abs(blurred(nest, 2.5) - 0.5) < 0.4
    return Scene(planes, np.concatenate([scene.labels for scene in kept]))


def _add_texture(scene: Scene, texture: NDArray[np.float16], rng: Random) -> None:
    """Real fibres and cytoplasm, round the scene's own nuclei."""
    if np.isnan(scene.labels["radius"]).any():
        return
    window = min(round(scene.side / spread(rng, 0.8, 1.6)), len(texture))
    texture = cv2.resize(texture[:window, :window].astype(np.float32), (scene.side,) * 2)
    blue, outside = scene.planes[HAEMATOXYLIN], 1 - 0.85 * blurred(scene.outlines() > 0, 1)
    tissue = ramp(blurred(blue, 3) / _blue(scene) - 0.03, 0.06)
    added = _blue(scene) * spread(rng, 0.04, 0.22) * (texture + rng.uniform(0, 1.5))
    added *= outside * tissue
    grey = rng.uniform(0, 0.6) * (rng.random() < 0.5)
    scene.planes[GREY] += grey * added.clip(0)
    blue += (1 - grey) * added
    np.maximum(blue, 0, out=blue)


def _at_wrong_scale(sources: Sequence[Source], side: int, rng: Random) -> Scene:
    """As with a false pixel size. All that is asked is how large the nuclei seem."""
    scene = _stained(sources, side, rng)
    radii = scene.labels["radius"]
    if len(radii) < 10 or np.isnan(radii).any():
        return scene
    zoom = spread(rng, 1.6, 5) if rng.random() < 0.5 else spread(rng, 0.25, 0.55)
    if zoom < 1:
        padding = ((0, 0), *[(0, round(side / zoom))] * 2)
        planes = np.pad(scene.planes, padding, mode="symmetric")
    else:
        planes = scene.planes
    scene = Scene(planes, scene.labels[:0]).cut(0, 0, round(side / zoom), side)
    scene.planes[UNKNOWN] = 1
    stain = (scene.planes[HAEMATOXYLIN] + scene.planes[DAB]).ravel()
    places = rng.choice(np.flatnonzero(stain >= np.quantile(stain, 0.7)), 60)
    labels = np.zeros(len(places), scene.labels.dtype)
    labels["y"], labels["x"] = np.divmod(places, side)
    labels["radius"], labels["types"] = zoom * np.median(radii), cell_types.ANY_TYPE
    labels["elongation"] = np.nan
    return replace(scene, labels=labels)


def _photographed(scene: Scene, rng: Random) -> tuple[NDArray[np.uint8], tuple[float, ...]]:
    """The scene as one of many labs would give it, and the colour of their glass."""
    scanner, stains = random_scanner(rng), scene.planes[:4].copy()
    if rng.random() < 0.7:
        stains[HAEMATOXYLIN] *= np.exp(rng.triangular(*np.log([0.045, 0.33, 1]))) / _blue(scene)
    stains[DAB] *= rng.uniform(0.9, 1.25)
    if rng.random() < 0.25:  # Some scanners never reach black, so strong DAB is a greyish brown.
        darkest = rng.uniform(0.6, 1.2)
        stains[HAEMATOXYLIN] += (
            rng.uniform(0, 0.25)
            * stains[DAB].clip(0, 1.5) ** 2
            * _blue(Scene(stains, scene.labels))
            / 0.3
        )
        stains[DAB] = darkest * np.tanh(stains[DAB] / darkest)
    if rng.random() < 0.15:  # A purple counterstain, and often a redder DAB.
        purple = np.array([0.56, 0.74, 0.37]) + rng.normal(0, 0.02, 3)
        scanner = replace(
            scanner, haematoxylin=tuple(purple), dab=(0.3, rng.uniform(0.55, 0.68), 0.7)
        )
    if rng.random() < 0.2:  # Stretched contrast, which drives a channel to black or to white.
        scanner = replace(scanner, flare=-rng.uniform(0, 0.5), saturation=rng.uniform(1, 1.5))
        scanner = replace(scanner, white=(rng.uniform(250, 268),) * 3)
        if rng.random() < 0.6:
            scanner = replace(
                scanner, haematoxylin=(0.87, 0.45, 0.2), blur_px=rng.uniform(0.6, 1.4)
            )
            stains[HAEMATOXYLIN] *= spread(rng, 0.2, 0.7) / _blue(Scene(stains, scene.labels))
    if rng.random() < 0.2:
        scanner = replace(
            scanner,
            white=tuple(
                np.multiply(scanner.white, np.exp(-rng.uniform(0, 0.15) * np.arange(3) / 2))
            ),
        )
    if scene.planes[PIGMENT].any():
        scanner = replace(scanner, blur_px=min(scanner.blur_px, 1.1))
    scanner = replace(scanner, noise=scanner.noise * rng.uniform(0.1, 0.8))
    rgb = scan(stains, scanner, rng)
    zoom = rng.choice([1, 1, 1, 2, rng.uniform(0.5, 1)])  # the pixel size of the file
    side = round(scene.side * zoom)
    rgb = cv2.resize(
        rgb, (side, side), interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    )
    if rng.random() < 0.65:
        quality = int(
            rng.integers(60, 96) if rng.random() < 0.75 or zoom < 1 else rng.integers(25, 60)
        )
        packed = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        rgb = cv2.imdecode(packed, cv2.IMREAD_COLOR_RGB)
    method = cv2.INTER_CUBIC if zoom < 1 else cv2.INTER_AREA
    rgb = cv2.resize(rgb, (scene.side,) * 2, interpolation=method)
    return rgb, tuple(np.minimum(scanner.white, 255))
