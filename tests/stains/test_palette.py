import numpy as np
import pytest
from sklearn.cluster import KMeans

from ki67dask.optics import Stains
from ki67dask.stains.absorbance import StainClass
from ki67dask.stains.colours import BINS, bin_of, classes_of, colour_of, coordinates, count_colours
from ki67dask.stains.palette import cluster_colours, elbow, palette_of
from tests.scenes import BLUE, BROWN, CYTOPLASM, GLASS


def histogram_of(pixels):
    """Of {colour: how many pixels}, with noise."""
    colours = np.repeat(list(pixels), list(pixels.values()), axis=0)
    noisy = colours + np.random.default_rng(0).normal(0, 4, colours.shape)
    return np.bincount(bin_of(noisy.clip(0, 255).astype(np.uint8)[None])[0], minlength=BINS)


def pixels_by_class(histogram, **options):
    return np.bincount(palette_of(histogram, Stains(GLASS), **options).classes, histogram, 4)


@pytest.mark.parametrize("space", ["hsv", "rgb", "lab"])
@pytest.mark.parametrize("brown", [0, 50, 600, 15_000, 30_000])
def test_the_ratio_is_right_from_no_brown_to_no_blue(brown, space):
    histogram = histogram_of({CYTOPLASM: 100_000, BLUE: 30_000 - brown, BROWN: brown})
    _, _, negative, positive = pixels_by_class(histogram, k=2 if brown == 50 else 6, space=space)
    assert positive == pytest.approx(brown, rel=0.02, abs=2)
    assert negative == pytest.approx(30_000 - brown, abs=300)


def test_a_users_class_for_a_cluster_wins():
    histogram = histogram_of({CYTOPLASM: 5000, BLUE: 3000, BROWN: 1000})
    assert pixels_by_class(histogram, k=3).tolist() == [0, 5000, 3000, 1000]
    darkest_as_dirt = {1: StainClass.BACKGROUND}
    assert pixels_by_class(histogram, k=3, assigned=darkest_as_dirt).tolist() == [0, 6000, 3000, 0]


def test_the_fit_is_near_that_of_exact_k_means(scene):
    histogram = np.bincount(bin_of(scene.rgb).ravel(), minlength=BINS)
    bins = np.flatnonzero(histogram)
    points, counts = coordinates(colour_of(bins), "hsv"), histogram[bins]
    exact = KMeans(6, n_init=5, random_state=0).fit(points, sample_weight=counts)
    assert cluster_colours(points, counts, k=6)[1] < 1.03 * exact.inertia_ / counts.sum()


def test_the_elbow_is_at_the_number_of_colours():
    curves = elbow(histogram_of({CYTOPLASM: 5000, BLUE: 3000, BROWN: 3000}), largest_k=3)
    assert set(curves) == {"rgb", "hsv", "lab"}
    assert all(left[0] == 1 and left[1] > 0.1 and left[2] < 0.03 for left in curves.values())


def test_hues_on_either_side_of_red_are_close():
    first, second = coordinates(np.array([[200.0, 52, 50], [200, 50, 52]]), "hsv")
    assert np.linalg.norm(first - second) < 0.03


def test_pixels_are_counted_and_classed_by_their_top_six_bits():
    rng = np.random.default_rng(0)
    rgb = rng.integers(256, size=(300, 257, 3), dtype=np.uint8)
    mask, table = rng.random(rgb.shape[:2]) < 0.5, rng.integers(4, size=BINS, dtype=np.uint8)
    bins = np.ravel_multi_index(tuple(rgb.transpose(2, 0, 1) // 4), (64,) * 3)
    assert np.array_equal(count_colours(rgb, mask), np.bincount(bins[mask], minlength=BINS))
    assert np.array_equal(classes_of(rgb, table), table[bins])
