"""The real pairs with their landmarks, and ways to disguise a slide."""

import cv2
import numpy as np
import pandas as pd

SETS = ("lung-lesion-1", "lung-lesion-3", "rat-kidney", "anhir")


def pairs_of(data, name):
    folder = data / "registration" / name
    table = pd.read_csv(folder / "pairs.csv")
    return [(folder / row.fixed, folder / row.moving) for row in table.itertuples()]


def whole_pairs(data):
    names = (("pancreas", "p40-ck7"), ("bs25", "synaptophysin"), ("node", "cytokeratin"))
    return [
        tuple(data / "whole" / f"{block}-{stain}.tif" for stain in ("he", marker))
        for block, marker in names
    ]


def landmarks(image):
    return pd.read_csv(image.with_suffix(".csv"))[["x", "y"]].to_numpy()


def error(transform, fixed_marks, moving_marks):
    """The median distance of the landmarks, over the fixed image's diagonal."""
    count = min(len(fixed_marks), len(moving_marks))
    misses = transform.to_fixed(moving_marks[:count]) - fixed_marks[:count]
    diagonal = np.hypot(transform.fixed.width, transform.fixed.height)
    return float(np.median(np.linalg.norm(misses, axis=1)) / diagonal)


def disguise(image, out, *, angle=0, mirror=False, zoom=1, beside=None, fill=255):
    """Write `image` turned, mirrored, rescaled, or on a wide canvas `beside` another.

    Returns the map of its points.
    """
    pixels = cv2.imread(str(image))
    size = np.array(pixels.shape[1::-1])
    small = np.rint(size * zoom).astype(int)
    pixels = cv2.resize(pixels, small, interpolation=cv2.INTER_AREA)
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    turn = np.array([[cos, -sin], [sin, cos]]) * (-1 if mirror else 1, 1)
    canvas = np.ceil(np.abs(turn) @ small - 1e-6).astype(int)
    centre = canvas / 2
    if beside:
        other = cv2.imread(str(beside))
        factor = canvas[1] / max(other.shape)
        other = cv2.resize(other, None, fx=factor, fy=factor)
        gap = canvas[1] // 10
        centre += (canvas[1] + 2 * gap, gap)
        canvas += (canvas[1] + 8 * gap, 2 * gap)
    shift = centre - turn @ small / 2
    indices = np.column_stack([turn, shift + turn @ (0.5, 0.5) - 0.5])
    pixels = cv2.warpAffine(pixels, indices, canvas, borderValue=(fill,) * 3)
    if beside:
        pixels[gap : gap + other.shape[0], gap : gap + other.shape[1]] = other
    cv2.imwrite(str(out), pixels)
    return lambda points: (points * small / size) @ turn.T + shift


def scatter(image, out, count, rng, fill=255):
    """Write `image` cut into `count` fragments, each turned and moved at random.

    Returns the map of its points.
    """
    pixels = cv2.imread(str(image))
    places = np.dstack(np.meshgrid(*map(np.arange, pixels.shape[1::-1])))
    seeds = rng.uniform(0.1, 0.9, (count, 2)) * pixels.shape[1::-1]

    def nearest(points):
        return np.linalg.norm(points[..., None, :] - seeds, axis=-1).argmin(axis=-1)

    few = places[::16, ::16]
    seeds = np.array([few[nearest(few) == n].mean(axis=0) for n in range(count)])
    labels = nearest(places)
    circles = [cv2.minEnclosingCircle(np.float32(places[labels == n][::7])) for n in range(count)]
    cell = int(2.1 * max(radius for _, radius in circles))
    canvas, affines = np.full((cell * -(-count // 3), 3 * cell, 3), fill, np.uint8), []
    for n, (slot, (centre, _)) in enumerate(zip(rng.permutation(count), circles, strict=True)):
        affine = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), 1)
        affine[:, 2] += cell * np.add((slot % 3, slot // 3), 0.5) - centre
        size = canvas.shape[1::-1]
        inside = cv2.warpAffine(np.uint8(labels == n), affine, size) > 0
        canvas[inside] = cv2.warpAffine(pixels, affine, size, borderMode=cv2.BORDER_REFLECT)[inside]
        affines.append(affine)
    cv2.imwrite(str(out), canvas)

    def moved(points):
        own = np.array(affines)[nearest(points)]
        return np.einsum("nij,nj->ni", own[..., :2], points - 0.5) + own[..., 2] + 0.5

    return moved


def punch_cores(image, centres, out, radius, rng, *, columns, lost=(), turned=()):
    """Write discs of `image` as a microarray, each a little shifted and turned.

    Those in `turned` are at any angle. Returns each core's (2, 3) map from `image`.
    """
    pitch, rows = 2.6 * radius, -(-len(centres) // columns)
    size = int(pitch * (columns + 0.4)), int(pitch * (rows + 0.4))
    canvas, affines = np.full((*size[::-1], 3), 245, np.uint8), []
    for n, centre in enumerate(centres):
        place = pitch * (np.array([n % columns, n // columns]) + 0.7 + rng.normal(0, 0.03, 2))
        angle = rng.uniform(60, 300) if n in turned else rng.normal(0, 4)
        affine = cv2.getRotationMatrix2D(centre, angle, 1)
        affine[:, 2] += place - centre
        affines.append(affine)
        if n not in lost:
            disc = cv2.circle(np.zeros(size[::-1], np.uint8), place.astype(int), radius, 1, -1) > 0
            canvas[disc] = cv2.warpAffine(image, affine, size)[disc]
    cv2.imwrite(str(out), canvas[..., ::-1])
    return np.array(affines)
