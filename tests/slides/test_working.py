import cv2
import numpy as np
import pytest
import zarr
from ome_zarr_models.v05.image import Image
from ome_zarr_models.v05.image_label import ImageLabel

from ki67dask import Box, SlideError, open_pyramid, open_slide
from ki67dask.cluster.graphs import delay
from ki67dask.cluster.tasks import compute
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.working import WorkingImage, survey_slide, working_bytes
from ki67dask.stains import class_map
from tests.slides import writers


def write_classes(classes, path):
    stored = Pyramid(Box.of_shape(classes.shape), (0.5, 0.5), (1, 1), path)
    class_map.create_class_map(stored)
    shards = list(stored.bounds.tiles(class_map.SHARD_PX))
    halves = delay(class_map.write_shard, [(stored, 0, [b], [classes[b.slices]]) for b in shards])
    compute("", class_map.write_lower_levels(stored, dict(zip(shards, halves, strict=True))))
    class_map.finish_class_map(stored)


def test_a_class_map_is_a_few_files_holds_every_level_and_is_not_a_slide(tmp_path):
    classes = np.random.default_rng(0).integers(4, size=(1100, 9001), dtype=np.uint8)
    write_classes(classes, target := tmp_path / "map")
    Image.from_zarr(group := zarr.open_group(target, mode="r"))
    assert ImageLabel.from_zarr(group).ome_attributes.image_label.source is None
    levels = open_pyramid(target).levels
    for number, level in enumerate(levels):
        np.testing.assert_array_equal(level[0], classes[:: 2**number, :: 2**number])
    assert (len(levels), len(list(target.glob("*/c/*/*/*")))) == (6, 9)
    with pytest.raises(SlideError, match="class map"):
        open_slide(target)


@pytest.mark.parametrize(("shape", "mpp"), [((1500, 2100), 0.5), ((1500, 2100), 0.45)])
def test_noise_from_edge_to_edge_nearly_fills_the_estimate(shape, mpp, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    slide = open_slide(writers.tiff(tmp_path / "a.tif", noise), mpp=mpp)
    survey_slide(WorkingImage.of(slide), tmp_path / "store")
    write_classes(noise[..., 0] % 4, tmp_path / "store" / "classes")
    used = sum(max(path.stat().st_size, 4096) for path in (tmp_path / "store").rglob("*"))
    assert working_bytes(slide) / 2 < used <= working_bytes(slide)


def test_a_scratch_image_reads_as_the_pyramid_does_and_notices_a_lost_file(scene, tmp_path):
    rgb = np.full((1300, 1700, 3), 240, np.uint8)
    rgb[:700, :600], rgb[1100:1150, 1600:] = scene.rgb[:700, :600], scene.rgb[:50, :100]
    cv2.imwrite(str(tmp_path / "a.png"), rgb)
    image = WorkingImage.of(open_slide(tmp_path / "a.png", mpp=0.5))
    kept, scratch = (survey_slide(image, tmp_path / str(k), keep=k).pixels for k in (True, False))
    for box in (image.bounds.grown(40), Box(500, 3, 1650, 1111), Box(1800, 0, 1900, 9)):
        np.testing.assert_array_equal(scratch.read(box), kept.read(box))
    (tmp_path / "False" / "0-0").unlink()
    with pytest.raises(FileNotFoundError):
        scratch.read(image.bounds)


@pytest.mark.parametrize("mpp", [0.25, 0.42, 0.5])
def test_any_box_from_the_file_is_that_of_the_store(scene, mpp, tmp_path):
    rgb = np.tile(scene.rgb, (3, 3, 1))[:2301, :2503].copy()
    rgb[1100:1500, 1200:1600] = 0  # never scanned
    writers.tiff(tmp_path / "a.tif", rgb)
    image = WorkingImage.of(open_slide(tmp_path / "a.tif", mpp=mpp))
    stored, unstored = (survey_slide(image, store).pixels for store in (tmp_path / "z", None))
    for box in (Box(-32, -32, 1056, 1056), Box(480, 501, 1300, 1200), Box(700, 30, 710, 45)):
        np.testing.assert_array_equal(unstored.read(box), stored.read(box))
