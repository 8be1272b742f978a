"""The real pairs with their landmarks, and ways to disguise a slide."""

import cv2
import numpy as np
import pandas as pd

SETS = ("lung-lesion-1", "lung-lesion-3", "rat-kidney", "anhir")


def pairs_of(data, name):
    folder = data / "registration" / name
    table = pd.read_csv(folder / "pairs.csv")
    return [(folder / row.fixed, folder / row.moving) for row in table.itertuples()]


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
