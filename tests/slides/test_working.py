import numpy as np
import pytest
import zarr
from ki67dask.stains.graph import CLASS_MAP, class_map_path, colour_histogram, map_classes
from ome_zarr_models.v05.image import Image
from ome_zarr_models.v05.image_label import ImageLabel

from ki67dask import SlideError, open_pyramid, open_slide
from ki67dask.optics import Stains
from ki67dask.slides.tissue import find_tissue
from ki67dask.slides.working import detach_labels, working_bytes, write_working_pyramid
from ki67dask.stains.palette import fit_palette
from tests.slides import writers


def classed(slide, store):
    pyramid, survey = write_working_pyramid(slide, store)
    tissue = find_tissue(survey)
    histogram = colour_histogram(pyramid, tissue, block_px=4096)
    palette = fit_palette(histogram, Stains(tissue.white), k=6, space="hsv", assigned={})
    map_classes(pyramid, tissue, palette, region=None, patch_px=[256], block_px=4096)
    return pyramid


def test_a_detached_class_map_stands_alone_and_is_no_slide(scene, tmp_path):
    pyramid = classed(open_slide(writers.tiff(tmp_path / "a.tif", scene.rgb)), tmp_path / "store")
    classes, target = open_pyramid(class_map_path(pyramid)).read(pyramid.bounds), tmp_path / "map"
    detach_labels(pyramid.path, CLASS_MAP, target)

    assert Image.from_zarr(zarr.open_group(pyramid.path, mode="r")).labels is None
    alone = zarr.open_group(target, mode="r")
    Image.from_zarr(alone)
    assert ImageLabel.from_zarr(alone).ome_attributes.image_label.source is None
    assert classes.any()
    np.testing.assert_array_equal(open_pyramid(target).read(pyramid.bounds), classes)
    with pytest.raises(SlideError, match="class map"):
        open_slide(target)


@pytest.mark.parametrize(("shape", "mpp"), [((1500, 2100), 0.5), ((1500, 2100), 0.45)])
def test_noise_from_edge_to_edge_nearly_fills_the_estimate(shape, mpp, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    slide = open_slide(writers.tiff(tmp_path / "a.tif", noise), mpp=mpp)
    classed(slide, tmp_path / "store")
    used = sum(max(path.stat().st_size, 4096) for path in (tmp_path / "store").rglob("*"))
    assert working_bytes(slide) / 2 < used <= working_bytes(slide)
