"""Stain a scene anew: DAB on its nuclei, markers that are not nuclear, and pigment.

Each function changes its scene in place.
"""

import cv2
import numpy as np

from ki67dask import cell_types
from ki67dask.synthetic.paint import DAB, GREY, HAEMATOXYLIN
from ki67dask.synthetic.texture import ramp
from pipelines.bundled_model.scene import PIGMENT, STRAY, UNKNOWN, Scene, blurred, grain, spread

Random = np.random.Generator


def _bodies(scene: Scene) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's nucleus, how much of the pixel it fills, and each nucleus's haematoxylin.

    An ellipse gives the rough outline, and the nucleus's own stain gives the edge.
    """
    blue, inner, outer = scene.planes[HAEMATOXYLIN], scene.outlines(0.85), scene.outlines(1.2)
    numbers, count = np.where(inner > 0, inner, outer), len(scene.labels) + 1
    means = np.bincount(inner.ravel(), blue.ravel(), count) / np.bincount(
        inner.ravel(), None, count
    ).clip(1)
    means = means.astype(np.float32).clip(0.02)
    ground = np.float32(np.quantile(blue[::4, ::4], 0.4)).clip(0, 0.75 * means[numbers])
    edge = ramp((blue - ground) / (means[numbers] - ground) - 0.55, 0.4) * (outer > 0)
    return numbers, blurred(np.maximum(edge, inner > 0), 0.6), means


def vary_nuclei(scene: Scene, rng: Random) -> None:
    """Make each nucleus paler or darker, and some of them hollow."""
    numbers, body, _ = _bodies(scene)
    factors = np.exp(rng.normal(rng.uniform(-0.35, 0.05), 0.22, len(scene.labels) + 1))
    hollow = rng.uniform(0, 0.65) * rng.uniform(0.3, 1.1, len(factors))
    hollow[1:] *= np.where(scene.labels["types"] == cell_types.IMMUNE, 0.2, 1)
    middle = blurred(scene.outlines(0.68) > 0, 0.9)
    middle *= np.exp(0.25 * grain(scene.side, rng, 1.0))
    change = factors[numbers] * (1 - (hollow[numbers] * middle).clip(0, 0.85))
    scene.planes[HAEMATOXYLIN] *= 1 + body * (change - 1)


def paint_dab(scene: Scene, rng: Random) -> None:
    """Turn some negative nuclei positive. Their own chromatin gives the DAB its texture."""
    labels, side = scene.labels, scene.side
    tumour = rng.choice([spread(rng, 0.02, 0.3), rng.uniform(0.2, 0.9)])
    others = np.full(len(labels), spread(rng, 0.005, 0.18))
    if np.count_nonzero(labels["types"] == cell_types.IMMUNE) > 120 and rng.random() < 0.15:
        centre = scene.at_nuclei(grain(side, rng, 60.0))  # a germinal one
        others[centre >= np.quantile(centre, rng.uniform(0, 0.6))] = rng.uniform(0.4, 0.95)
    chance = np.where(labels["types"] & cell_types.TUMOUR, tumour, others)
    # A cell grows before it divides.
    growth = (labels["radius"] / np.median(labels["radius"])) ** rng.uniform(0, 4)
    chance *= growth / growth.mean()
    chosen = (rng.random(len(labels)) < chance) & (labels["positive"] == 0)
    if not chosen.any():
        return
    numbers, body, means = _bodies(scene)
    faintest = 0.08 + 0.16 * means[1:] + 1.1 * np.median(scene.planes[DAB, ::8, ::8])
    weak = rng.random(len(labels)) < rng.uniform(0.05, 0.6)
    strong = np.maximum(spread(rng, 0.5, 3.5) * rng.uniform(0.45, 1.3, len(labels)), faintest)
    amounts = np.where(weak, faintest * rng.uniform(1, 2.4, len(labels)), strong) * chosen
    blue = scene.planes[HAEMATOXYLIN]
    texture = (blue / means[numbers]).clip(0.2, 2) ** rng.uniform(0.3, 1.3)
    specks = 0.6 * grain(side, rng, 0.6) + 0.8 * grain(side, rng, 1.5)
    roughness = np.r_[0, spread(rng, 0.1, 0.5) * rng.uniform(0.4, 1.6, len(labels))]
    texture *= np.exp(roughness[numbers] * specks - roughness[numbers] ** 2 / 2)
    # Early in the cycle, Ki67 lies in a few specks on a nucleus that is otherwise blue.
    speckled = np.r_[False, weak & (rng.random(len(labels)) < 0.45)][numbers]
    dots = ramp(0.4 * grain(side, rng, 0.6) + grain(side, rng, rng.choice([1.0, 1.5])) - 0.8, 0.8)
    texture *= np.where(speckled, 0.35 + 2.5 * dots, 1)
    brown = (np.r_[0, amounts][numbers] * body * texture).astype(np.float32)
    scene.planes[DAB] += brown + rng.uniform(0, 0.25) * blurred(brown, 2) * (1 - body)
    kept = np.where(weak, rng.uniform(0.5, 1, len(labels)), rng.uniform(0.3, 0.9, len(labels)))
    blue *= 1 - body * np.r_[0, (1 - kept) * chosen][numbers]
    labels["positive"][chosen] = 1


def add_blush(scene: Scene, rng: Random) -> None:
    """Background DAB, which is no marker. It is stronger only beside many strong nuclei."""
    positive = scene.labels["positive"] == 1
    dab, amount = scene.planes[DAB], spread(rng, 0.02, 0.13)
    if positive.sum() > 15 and positive.mean() > 0.5:
        amount = max(amount, rng.uniform(0, 0.3) * np.median(scene.at_nuclei(dab)[positive]))
    tissue = blurred(scene.planes[HAEMATOXYLIN] + dab, 1.2)
    tissue = (tissue / max(np.median(tissue[::4, ::4]), 0.02)).clip(0, 1.3)
    faint = positive & (scene.at_nuclei(blurred(dab, 2)) < 0.06 + 1.5 * amount)
    scene.labels["positive"][faint] = np.nan
    outside = 1 - 0.8 * blurred(scene.outlines() > 0, 0.8)
    dab += amount * tissue * outside * np.exp(0.3 * grain(scene.side, rng, 14.0))


def add_marker(scene: Scene, rng: Random) -> None:
    """DAB in the cytoplasm or membranes of cells, on a scene that has none in its nuclei."""
    labels, side, numbers = scene.labels, scene.side, scene.outlines()
    if not numbers.any():
        return
    distance, nearest = cv2.distanceTransformWithLabels(
        (numbers == 0).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    cell = np.r_[0, numbers[numbers > 0]][nearest]
    patch = scene.at_nuclei(grain(side, rng, 60.0)) * rng.choice([0, 2])
    chosen = patch + rng.normal(size=len(labels)) > rng.uniform(-2.5, 0.5)
    strength = spread(rng, 0.4, 2.5)
    amount = np.r_[0, strength * chosen * np.exp(rng.normal(0, 0.3, len(labels)))][cell]
    # A lymphocyte's membrane lies so close that it covers the nucleus too.
    tight = np.median(labels["radius"]) < 7.5 and rng.random() < 0.7
    reach = rng.uniform(1.8, 4.5) if tight else rng.uniform(4, 12)
    wavy = distance + (0.3 * reach + 0.5) * grain(side, rng, 2.5) + 0.5 * grain(side, rng, 1.0)
    within, nucleus = ramp(reach - wavy, rng.uniform(1, 4)), blurred(numbers > 0, 0.9)
    if tight or rng.random() < 0.55:
        over = rng.uniform(0.1, 0.95 if tight else 0.4) * rng.uniform(0.5, 1.2, len(labels) + 1)
        brown = within * (1 - nucleus * (1 - over[cell]))
        if tight:  # with threads and flecks between the cells
            flecks = ramp(grain(side, rng, 1.5) + grain(side, rng, 4.0) - 0.8, 1.5)
            brown += rng.uniform(0, 0.6) * flecks * ramp(8 - distance, 6) * (1 - within)
    else:
        walls = (cell != np.roll(cell, 1, 0)) | (cell != np.roll(cell, 1, 1))
        brown = 2 * blurred(walls, rng.uniform(0.6, 1.5)) * within
        brown += 3 * within * (1 - within) + rng.uniform(0, 0.3) * within * (1 - nucleus)
    mottle = 0.6 * grain(side, rng, 1.0) + 0.8 * grain(side, rng, 2.5)
    brown = blurred(amount, 0.7) * brown * np.exp(rng.uniform(0.1, 0.5) * mottle)
    scene.planes[DAB] += brown
    scene.planes[HAEMATOXYLIN] *= 1 + (rng.uniform(0, 1) * nucleus if tight else 0)
    scene.planes[STRAY] = np.maximum(scene.planes[STRAY], brown > 0.17)
    scene.planes[UNKNOWN] += blurred(brown * nucleus, 2) > 1.2
    # It must never learn that a plainly brown nucleus is negative.
    labels["positive"][scene.at_nuclei(blurred(brown, 1.5)) > 0.3] = np.nan


def add_debris(scene: Scene, rng: Random) -> None:
    """Ragged streaks of DAB, as in dead tissue and at the edges of tears."""
    side = scene.side
    line = ramp(
        rng.uniform(0.05, 0.2) - abs(grain(side, rng, 14.0) + 0.25 * grain(side, rng, 2.5)), 0.15
    )
    line *= ramp(grain(side, rng, 14.0) - 0.6, 0.6) * np.exp(0.6 * grain(side, rng, 1.5))
    line *= spread(rng, 0.3, 1.5) * (1 - blurred(scene.outlines(1.2) > 0, 1))
    scene.planes[DAB] += line
    scene.planes[HAEMATOXYLIN] += rng.uniform(0, 0.5) * line
    scene.planes[STRAY] = np.maximum(scene.planes[STRAY], line > 0.17)


def add_pigment(scene: Scene, rng: Random) -> None:
    """Heaps of granules: melanin, haemosiderin or carbon."""
    side, canvas = scene.side, np.zeros((2 * scene.side,) * 2, np.uint8)
    size, widest = rng.uniform(0.7, 2), rng.choice([6, 11])
    for centre in rng.uniform(0, side, (rng.integers(2, 150 // widest), 2)):
        reach = spread(rng, 2.8, widest) * np.exp(rng.normal(0, 0.25, 2))
        count = int(np.clip(reach.prod() / size**2 * spread(rng, 0.8, 4), 12, 250))
        for x, y in (2 * (centre + reach * rng.normal(size=(count, 2)))).astype(int).tolist():
            radius = round(2 * size * rng.uniform(0.6, 1.4))
            cv2.circle(canvas, (x, y), radius, int(rng.integers(150, 256)), -1)
    heap = cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA) / np.float32(255)
    brown = rng.choice([0, min(rng.uniform(0.4, 1.3), 1)], p=[0.25, 0.75])
    amount = spread(rng, 0.8, 2.4) * heap
    scene.planes[DAB] += brown * amount
    scene.planes[GREY] += (1 - brown) * amount
    cover = blurred(heap, 2.2)
    scene.planes[PIGMENT] = np.maximum(scene.planes[PIGMENT], cover > 0.12)
    hidden = scene.at_nuclei(cover) > 0.35
    scene.labels["types"][hidden] = 0
