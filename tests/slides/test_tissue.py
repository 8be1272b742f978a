import numpy as np
import pytest

from ki67dask import Box, open_slide
from ki67dask.slides.region import read_region
from ki67dask.slides.tissue import find_tissue
from ki67dask.slides.working import WorkingImage, survey_slide
from ki67dask.synthetic.scanner import Scanner
from tests.scenes import render, save


@pytest.mark.parametrize(
    "white", [(255, 255, 255), (243, 242, 244), (205, 200, 185), (215, 212, 232)]
)
def test_tissue_is_found_on_any_glass_and_glass_is_not_written(white, tmp_path):
    rgb, truth = render((1536, 1536), margin=0.35, haematoxylin=0.2, scanner=Scanner(white=white))
    slide = open_slide(save(tmp_path / "a.tif", rgb), mpp=0.5)
    survey = survey_slide(WorkingImage.of(slide), tmp_path / "z").survey
    tissue = find_tissue(survey)
    assert tissue.white == pytest.approx(white, abs=3)
    assert tissue.holds(*truth.xy.T).all()
    assert not tissue.touches(Box(0, 0, 1536, 350))
    assert not list((tmp_path / "z" / "0" / "c").glob("0/[02]/[02]"))


def test_a_real_pale_tumour_is_not_glass(data, tmp_path):
    path = data / "regions/lung-lesion-1_CC10.jpg"
    slide = open_slide(path, mpp=1.7)
    survey = survey_slide(WorkingImage.of(slide), tmp_path / "z").survey
    y, x = np.mgrid[slide.bounds.slices][:, ::8, ::8].reshape(2, -1).astype(float)
    nodule = read_region(path.with_suffix(".geojson")).holds(x, y)
    assert find_tissue(survey).holds(x[nodule], y[nodule]).mean() > 0.995


@pytest.mark.parametrize("mpp", [0.12, 0.2271, 0.25, 0.346, 0.499, 0.7])
def test_a_spot_stays_in_place_at_the_analysis_resolution(mpp, tmp_path):
    rgb = np.full((1203, 2605, 3), 240, np.uint8)
    rgb[1100:1140, 2500:2540] = 100
    slide = open_slide(save(tmp_path / "a.tif", rgb), mpp=mpp)
    pyramid = survey_slide(WorkingImage.of(slide), tmp_path / "z").pixels
    assert pyramid.mean_mpp == pytest.approx(max(0.5, mpp), rel=0.045)
    darkness = (240 - pyramid.levels[0][0].astype(float)).clip(0).compute()
    for axis, middle in (("x", 2520), ("y", 1120)):
        assert (darkness * darkness[axis]).sum() / darkness.sum() == pytest.approx(
            middle * mpp, abs=0.3
        )
