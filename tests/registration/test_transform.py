import json
from dataclasses import astuple

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from ki67dask import Box, UsageError
from ki67dask.registration.transform import read_transform, write_transform
from tests.registration.made import made, wave

transforms = st.builds(
    made,
    bend=st.floats(0, 25),
    degrees=st.floats(-180, 180),
    scale=st.floats(0.1, 10),
    mirrored=st.booleans(),
    section=st.just((100, 50, 500, 300)),
    step=st.sampled_from([8.0, 12.5]),
)
POINTS = np.random.default_rng(0).uniform(-200, 800, (200, 2))


def test_a_point_is_shifted_and_then_turned():
    transform = made((600, 400), (800, 1200), bend=10, degrees=90, scale=2)
    points = np.random.default_rng(0).uniform(2, 400, (50, 2))
    x, y = (points + wave(points, 10) - (300, 200)).T
    expected = np.column_stack([400 - 2 * y, 600 + 2 * x])
    np.testing.assert_allclose(transform.to_moving(points), expected, atol=0.03)


@given(transforms)
def test_there_and_back_is_the_same_place(transform):
    np.testing.assert_allclose(transform.to_fixed(transform.to_moving(POINTS)), POINTS, atol=0.01)


@pytest.mark.parametrize("stretch", [0.05, 3, 8])
def test_a_strong_stretch_that_does_not_fold_is_undone(stretch):
    transform = made()
    [fragment] = transform.fragments
    x = fragment.origin[0] + fragment.step_px * np.arange(fragment.shifts.shape[1])
    fragment.shifts[..., 0] = (stretch - 1) * (x.clip(200, 400) - 300)
    np.testing.assert_allclose(transform.to_fixed(transform.to_moving(POINTS)), POINTS, atol=0.01)


@given(transforms, st.integers(-300, 800), st.integers(-300, 600), st.integers(1, 400))
def test_a_part_is_the_same_inside_its_box(transform, x, y, side):
    part = transform.part(Box(x, y, x + side, y + side))
    points = np.array([x, y]) + np.random.default_rng(0).uniform(0, side, (100, 2))
    for method in ("to_moving", "confidence_at", "covers"):
        np.testing.assert_allclose(
            getattr(part, method)(points), getattr(transform, method)(points), atol=1e-8
        )
    assert max(part.fragments[0].section.shape) <= side / transform.fragments[0].step_px + 3


@given(transforms)
def test_a_saved_transform_comes_back_whole(tmp_path_factory, transform):
    path = tmp_path_factory.getbasetemp() / "transform"
    write_transform(transform, path)
    np.testing.assert_equal(astuple(read_transform(path)), astuple(transform))


def test_a_newer_or_damaged_file_is_refused(tmp_path):
    path, transform = tmp_path / "transform", made()
    write_transform(transform, path)
    whole = path.read_bytes()
    newer = safetensors.numpy.save({}, {"format_version": "3", "transform": json.dumps({})})
    for content, reason in [(newer, "newer"), (whole[:-9], "damaged"), (b"", "damaged")]:
        path.write_bytes(content)
        with pytest.raises(UsageError, match=reason):
            read_transform(path)
