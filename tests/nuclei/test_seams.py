import numpy as np
import pandas as pd
import pytest

import ki67dask
from ki67dask.nuclei.tiles import DETECTION, merge_across_seams
from ki67dask.scoring.matching import pair_up
from tests.scenes import BLUE, BROWN, discs, render, save


@pytest.mark.parametrize("block_px", [512, 4096])
def test_nuclei_on_seams_and_corners_are_counted_once(block_px, score, tmp_path):
    """A lattice whose rows and columns drift across the seams at 512, and meet on the corner."""
    i, j = np.mgrid[-14:7, -14:7].reshape(2, -1)
    centres = 512 + np.column_stack([28 * i + 0.3 * j, 28 * j + 0.3 * i])
    positive = (i + 2 * j) % 3 == 0
    rgb = discs((730, 730), centres, [BROWN if p else BLUE for p in positive])
    row = score(save(tmp_path / "a.png", rgb), mpp=0.5, block_px=block_px)
    assert (row.positive, row.negative) == (positive.sum(), (~positive).sum())
    nuclei = pd.read_parquet(tmp_path / "out" / "a" / "nuclei.parquet")
    assert (pair_up(nuclei[["x", "y"]].to_numpy(), centres, within=3) >= 0).all()


@pytest.mark.parametrize(
    ("depths", "kept"),
    [([0.5, 1], [1]), ([-0.5, -1], [-0.5]), ([1, -1], [1]), ([-1], []), ([0], [0])],
)
def test_one_of_two_tiles_keeps_a_nucleus_that_they_place_differently(depths, kept):
    detections = np.zeros(len(depths), DETECTION)
    detections["depth"], detections["tile"] = depths, range(len(depths))
    detections["x"] = 512 + detections["depth"] * (2 * detections["tile"] - 1)
    assert merge_across_seams(detections, within=4)["depth"].tolist() == kept


@pytest.mark.parametrize("mpp", [0.3, 0.5, 0.7])
def test_block_size_and_worker_count_change_nothing(mpp, scene, client, tmp_path):
    path = save(tmp_path / "a.tif", np.tile(scene.rgb, (2, 2, 1)))
    ki67dask.score(path, tmp_path / "one", mpp=mpp, workers=1)
    ki67dask.score(
        path, tmp_path / "two", mpp=mpp, settings=ki67dask.Settings(block_px=512), client=client
    )
    for table in ("scores.csv", "a/patches.csv"):
        assert (tmp_path / "one" / table).read_text() == (tmp_path / "two" / table).read_text()
    one, two = (pd.read_parquet(tmp_path / out / "a" / "nuclei.parquet") for out in ("one", "two"))
    assert len(one) > 2000
    pd.testing.assert_frame_equal(one, two, check_exact=True)


@pytest.mark.parametrize("shape", [(131, 157), (513, 65), (97, 1025)])
def test_small_and_odd_images_are_counted_to_their_edges(shape, score, tmp_path):
    rgb, truth = render(shape, tumour_cover=1, gap_cover=0.02)
    row = score(save(tmp_path / "a.png", rgb), mpp=0.5)
    assert row.positive + row.negative == pytest.approx(len(truth.xy), rel=0.12)


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (20, 20)])
def test_an_image_too_small_for_nuclei_gets_no_score(shape, scene, score, tmp_path):
    row = score(save(tmp_path / "a.png", scene.rgb[: shape[0], : shape[1]]), mpp=0.25)
    assert (row.status, row.ki67_percent) == ("no_score", None)
