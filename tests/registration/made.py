"""Transforms made by hand, with the formula that each was sampled from."""

import numpy as np

from ki67dask.registration.fragment_map import FragmentMap
from ki67dask.registration.transform import Frame, Transform, write_transform
from ki67dask.storage.stamped import write_stamped


def wave(points, height):
    x, y = np.moveaxis(np.asarray(points, float), -1, 0)
    return height * np.stack([np.sin(y / 60), np.cos(x / 45)], axis=-1)


def similarity(fixed, moving, degrees=0.0, scale=1.0, mirrored=False):
    """The affine map that takes the middle of one frame to that of the other."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = scale * np.array([[cos, -sin], [sin, cos]]) * (-1 if mirrored else 1, 1)
    middles = [np.array([frame.width, frame.height]) / 2 for frame in (fixed, moving)]
    return np.column_stack([linear, middles[1] - linear @ middles[0]])


def made(fixed=(600, 400), moving=(700, 700), *, bend=0.0, section=None, step=4.0, **turn):
    """Each side is a slide or a size. `section` is x0, y0, x1, y1; it is all confident."""
    frames = [
        Frame(*side, None, "") if isinstance(side, tuple) else Frame.of(side)
        for side in (fixed, moving)
    ]
    width, height = frames[0].width, frames[0].height
    x, y = np.meshgrid(*(np.arange(-step / 2, side + step, step) for side in (width, height)))
    x0, y0, x1, y1 = section or (-step, -step, width + step, height + step)
    inside = (x >= x0) & (x < x1) & (y >= y0) & (y < y1)
    shifts = wave(np.dstack([x, y]), bend).astype(np.float32)
    affine, origin = similarity(*frames, **turn), np.full(2, -step / 2)
    fragment = FragmentMap(affine, origin, step, shifts, np.float32(0.9) * inside, inside)
    return Transform(*frames, (fragment,))


def save_registration(folder, transform, **record):
    folder.mkdir(exist_ok=True)
    write_transform(transform, folder / "transform.safetensors")
    write_stamped(folder / "registration.json", {"status": "ok"} | record)
    return folder
