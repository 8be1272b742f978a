import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from ome_zarr_models import v05

from ki67dask import Box
from ki67dask.stains.patches import PatchGrid, count_patches
from tests.scenes import BLUE, BROWN, CYTOPLASM, GLASS, save


@given(st.integers(1, 40), st.integers(1, 40), st.integers(2, 25), st.integers(3, 30))
def test_patches_add_up_across_blocks(height, width, patch_px, block_px):
    classes = np.random.default_rng(0).integers(4, size=(height, width), dtype=np.uint8)
    grid = PatchGrid.empty(Box(0, 0, width, height), patch_px)
    for block in grid.bounds.tiles(block_px):
        part = classes[block.slices]
        grid.add(block, count_patches(part, part > 1, block, [patch_px])[patch_px])
    for patch in grid.bounds.tiles(patch_px):
        _, *counts = np.bincount(classes[patch.slices].ravel(), minlength=4)
        own = grid.counts[:, patch.y0 // patch_px, patch.x0 // patch_px]
        assert own.tolist() == [sum(counts), counts[1], counts[2], counts[1] + counts[2]]


def test_the_table_and_the_class_map_show_what_was_painted(score, tmp_path):
    """Squares of 8 px every 16 px: a quarter brown on the left, and none but one on the right."""
    rgb = np.full((672, 896, 3), CYTOPLASM, np.uint8)
    rgb[448:] = GLASS
    for y in range(4, 448, 16):
        for x in range(4, 672, 16):
            rgb[y : y + 8, x : x + 8] = BROWN if x < 448 and x % 64 == 4 else BLUE
    rgb[100:108, 800:808] = BROWN
    row = score(save(tmp_path / "a.png", rgb), mpp=0.5, method="pixels", block_px=512)
    assert row.pixel_percent == pytest.approx(100 * (7 * 28 + 1) / (42 * 28 + 1), abs=0.01)
    assert row.ki67_percent is None

    table = pd.read_csv(tmp_path / "out" / "a" / "patches.csv")
    assert set(table.patch_px) == {224, 600}
    top = table[(table.patch_px == 224) & (table.y == 0)]
    assert top.x.tolist() == [0, 224, 448, 672]
    assert top.pixel_percent.tolist() == pytest.approx([400 / 14, 300 / 14, 0, 100], abs=0.01)
    assert top.enough_cover.tolist() == [True, True, True, False]

    store = zarr.open_group(tmp_path / "out" / "a" / "stain_classes.ome.zarr", mode="r")
    assert v05.ImageLabel.from_zarr(store).ome_attributes.image_label.colors
    classes = store["0"][0]
    assert [classes[y, x] for x, y in [(8, 600), (14, 14), (24, 8), (8, 8)]] == [0, 1, 2, 3]
