import numpy as np
import shapely
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from ki67dask.slides.outlines import mask_outline


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)))
def test_an_outline_is_the_union_of_the_cells(mask):
    y, x = np.nonzero(mask)
    outline = mask_outline(mask)
    assert outline.is_valid
    assert outline.area == mask.sum()
    assert shapely.covers(outline, shapely.box(x, y, x + 1, y + 1)).all()
