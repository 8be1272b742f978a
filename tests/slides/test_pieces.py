import cv2
import numpy as np
import pytest
import shapely

from ki67dask.geometry import Box
from ki67dask.slides.cells import CellGrid
from ki67dask.slides.pieces import tissue_pieces
from ki67dask.slides.raster import Raster
from ki67dask.slides.tissue import Tissue


def pieces_of(mask):
    """A cell of the mask is 8 µm, and 32 pixels of the source."""
    box = Box.of_shape(mask.shape).finer(16)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, cv2.getStructuringElement(2, (5, 5)))
    return tissue_pieces(
        Tissue(mask > 0, CellGrid.of(box), (255,) * 3), Raster(box, (0.5, 0.5), (2, 2))
    )


def test_pieces_are_outlined_in_source_pixels_and_crumbs_are_not_pieces():
    mask = np.zeros((200, 300), np.uint8)
    mask[20:120, 200:] = mask[30:80, :100] = mask[180:184, 10:14] = 1
    left, right = pieces_of(mask)
    assert left.outline.equals(shapely.box(0, 30 * 32, 100 * 32, 80 * 32))
    assert (left.number, right.number) == (1, 2)
    assert (left.area_mm2, right.area_mm2) == pytest.approx((0.32, 0.64))


@pytest.mark.parametrize("radius", [19, 38])
@pytest.mark.parametrize("pitch", [1.95, 2, 2.15, 3])
@pytest.mark.parametrize("staggered", [False, True])
def test_each_core_of_a_microarray_is_a_piece_even_where_they_touch(radius, pitch, staggered):
    mask, step = np.zeros((radius * 12, radius * 16), np.uint8), radius * pitch
    centres = [
        (
            round(2 * radius + step * (column + staggered * (row % 2) / 2)),
            round(2 * radius + step * row * (0.9 if staggered else 1)),
        )
        for row in range(3)
        for column in range(4)
    ]
    for centre in centres:
        cv2.circle(mask, centre, radius, 1, -1)
    cv2.circle(mask, centres[5], radius // 4, 0, -1)  # a gland's lumen
    pieces = pieces_of(mask)
    assert len(pieces) == 12
    for piece, centre in zip(pieces, centres, strict=True):
        assert piece.outline.centroid.distance(shapely.Point(np.array(centre) * 32)) < 5 * radius
        assert piece.area_mm2 == pytest.approx(np.pi * (radius * 0.008) ** 2, rel=0.15)


def test_a_needle_biopsy_with_a_waist_and_a_crack_is_one_piece():
    mask = np.zeros((200, 900), np.uint8)
    mask[50:150, 20:880] = 1
    mask[50:110, 300:340] = mask[:, 600:605] = 0
    assert len(pieces_of(mask)) == 1
