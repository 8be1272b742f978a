import cv2
import numpy as np
import pytest

from ki67dask import open_slide
from tests.rendering.pair import render_pair


def test_the_true_map_lays_the_architecture_over_itself_but_not_the_cells(tmp_path):
    he, ki67 = tmp_path / "he.tif", tmp_path / "ki67.tif"
    options = {"angle": 70, "mirror": True, "deformation": 0.015, "mpp": 1.1, "ki67_mpp": 1.4}
    truth = render_pair(he, ki67, (600, 800), seed=0, percent=0, **options)
    assert open_slide(ki67).mpp == pytest.approx((1.4, 1.4))
    points = np.dstack(np.meshgrid(np.arange(800), np.arange(600))) + 0.5
    there = truth(points)
    assert np.abs(truth.to_he(there[::9, ::9]) - points[::9, ::9]).max() < 0.02
    fixed = open_slide(he).read()[..., 0].astype("f")
    moving = cv2.remap(
        open_slide(ki67).read()[..., 0].astype("f"), there.astype("f") - 0.5, None, 1
    )
    on_ki67 = (moving > 0) & (moving < 236)
    assert (on_ki67 == truth.on_tissue(points)).mean() > 0.97

    def detail(image):
        return (image - cv2.GaussianBlur(image, (0, 0), 4))[truth.in_tumour(points)]

    assert np.corrcoef(detail(fixed), detail(moving))[0, 1] < 0.2


def test_nuclei_take_up_more_of_the_h_and_e_where_ki67_is_high(tmp_path):
    dark = []
    for percent in (10, 80):
        he = tmp_path / f"{percent}.tif"
        render_pair(he, tmp_path / "ki67.tif", (400, 400), seed=1, percent=percent, mpp=1.1)
        dark.append((open_slide(he).read()[..., 0] < 130).mean())
    assert dark[1] > 1.5 * dark[0] > 0
