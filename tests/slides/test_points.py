import numpy as np
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from ki67dask.slides.points import PointIndex, points_in

# On a grid, so that many lie exactly on an edge.
X, Y = 10.0 * np.random.default_rng(0).integers((301, 201), size=(60_000, 2)).T
corners = st.lists(st.tuples(st.integers(-2, 32), st.integers(-2, 22)), min_size=3, max_size=7)


@settings(max_examples=12)
@given(corners)
def test_many_points_are_in_an_area_as_each_is_alone(points):
    area = shapely.make_valid(shapely.Polygon(100 * np.array(points)), method="structure")
    np.testing.assert_array_equal(points_in(area, X, Y), shapely.intersects_xy(area, X, Y))


def test_a_box_holds_the_points_on_its_edge():
    wanted = np.flatnonzero((X >= 100) & (X <= 250) & (Y >= 30) & (Y <= 90))
    np.testing.assert_array_equal(np.sort(PointIndex(X, Y).within(100, 30, 250, 90)), wanted)
