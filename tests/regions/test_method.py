import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.cluster import KMeans

from ki67dask.geometry import Box
from ki67dask.regions.evaluation import score_against_marks
from ki67dask.regions.expression import MarkerDifference, compare_marker
from ki67dask.regions.split import find_tumour, two_means
from ki67dask.regions.typed import tissue_near
from ki67dask.regions.windows import Grid, window_sums
from ki67dask.regions.yiq import fit_yiq
from ki67dask.slides.cells import CellGrid
from ki67dask.slides.tissue import Tissue
from tests.regions.livers import UNIFORM, liver, whole_image
from tests.scenes import render


def split(density):
    return find_tumour(density, np.ones(density.shape, bool), density)


def test_the_sums_of_a_chunk_are_exact_at_the_limits_of_sixteen_bits():
    layer = np.random.default_rng(0).integers(32_000, 2**15, (512, 512), np.int16)
    sums = window_sums([layer, layer > 32_400], np.array([0, 100, 512]), np.array([0, 512, 512]))
    assert sums[0].tolist() == [[layer[:, :100].sum(), layer[:, 100:].sum()], [0, 0]]
    assert sums[1].sum() == (layer > 32_400).sum()


def test_the_network_is_shown_all_of_a_wanted_window_and_little_else():
    cells = CellGrid.of(Box(0, 0, 640, 480))  # at half the source's size
    tissue, wanted = Tissue(np.ones(cells.shape, bool), cells, (255,) * 3), np.zeros((4, 6), bool)
    wanted[1, 3] = True
    near = tissue_near(wanted, tissue, Grid(Box(0, 0, 1280, 960), 250), (2, 2), (0.25, 0.25))
    window, shown = Box(375, 125, 500, 250), near.pixels(cells.box)
    assert shown[window.slices].all()
    assert shown[window.grown(32).slices].sum() == shown.sum()


def test_the_clusters_are_those_of_k_means_from_the_extremes():
    values = np.random.default_rng(0).gamma(2, size=300)
    extremes = np.array([[values.min()], [values.max()]])
    expected = KMeans(2, init=extremes, tol=0).fit_predict(values[:, None])
    assert ((values > two_means(values, values.min(), values.max())) == expected).all()


@pytest.mark.parametrize("nuclei", [1, 3, 20])
def test_nuclei_that_fall_by_chance_are_hardly_ever_two_regions(nuclei):
    fields = np.random.default_rng(0).poisson(nuclei, (50, 8, 8)) * 0.2 / nuclei
    assert sum(split(field) is not None for field in fields) <= 1


def test_a_small_tumour_is_found_among_noisy_windows():
    tumour = np.zeros((20, 20), bool)
    tumour[3:10, 4:10] = True
    found = split(np.random.default_rng(0).poisson(np.where(tumour, 9, 3)) / 30)
    assert (found != tumour).sum() <= 4


def test_one_blot_does_not_hide_two_regions():
    tumour = np.indices((10, 10))[1] < 5
    density = np.random.default_rng(0).normal(np.where(tumour, 0.15, 0.05), 0.01)
    density[2, 2] = 1
    assert (split(density) == tumour).all()


@pytest.mark.parametrize(
    "changes",
    [{"dab": (0.3, 0.3), "shading": 0.35}, {"dab": (0, 0), "dab_gradient": 1}, {"dab": (0, 1.2)}],
)
def test_light_and_marker_are_not_taken_for_nuclear_density(changes):
    found = whole_image(liver(**UNIFORM, **changes)[0])
    assert np.isfinite(found.density).all()
    assert not (found.tumour | found.normal).any()


@pytest.mark.parametrize("glass", [243, 205])
def test_glass_is_not_normal_tissue_even_in_dim_light(glass):
    rgb, _ = liver((256, 400), **UNIFORM)
    rgb[:, 244:] = glass
    found = whole_image(rgb)
    assert np.isnan(found.density[:, 8:]).all()
    assert np.isfinite(found.density[:, :7]).all()
    assert not found.tumour.any()


def test_a_bubble_with_its_rim_and_dust_is_not_normal_tissue():
    rgb, _ = liver((256, 512), **UNIFORM)
    rgb[:, 224:] = 243
    cv2.circle(rgb, (384, 128), 110, (205,) * 3, -1)
    cv2.circle(rgb, (384, 128), 110, (90,) * 3, 3)
    for x, y in np.random.default_rng(0).integers((304, 48), (464, 208), (40, 2)).tolist():
        cv2.circle(rgb, (x, y), 2, (120,) * 3, -1)
    found = whole_image(rgb)
    assert np.isnan(found.density[:, 8:]).all()
    assert np.isfinite(found.density[:, :7]).all()


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"dab": (0, 0.2), "sinusoids": (0, 0), "haze": (0, 0)}, "over"),
        ({"dab": (0.2, 1.2)}, "over"),
        ({"dab": (1.2, 0.2)}, "under"),
        ({"dab": (0.9, 0.6), "sinusoids": (0, 0)}, "under"),
        ({"dab": (0, 0)}, "no_difference"),
        ({"dab": (0.5, 0.5), "sinusoids": (0.35, 0)}, "no_difference"),
        ({"dab": (0.3, 0.3), "shading": 0.4}, "no_difference"),
    ],
)
def test_darker_cytoplasm_is_more_expression_whatever_the_gaps_and_light(changes, verdict):
    rgb, tumour = liver((512, 512), mpp=1, **changes)
    found = whole_image(rgb, 64)
    assert (found.tumour == (tumour.reshape(8, 64, 8, 64).mean((1, 3)) > 0.5)).mean() > 0.9
    assert found.comparison.verdict(0.05) == verdict


def test_air_between_thin_brown_walls_is_not_taken_for_less_marker():
    rgb, _ = liver((256, 384), tumour_share=1, dab=(0.4, 0.4))
    y, x = np.indices((256, 192)) % 16
    rgb[:, 192:][(y > 3) & (x > 3)] = 243
    found = whole_image(rgb)
    assert found.tumour[:, :6].all()
    assert found.comparison.verdict(0.1) != "over"


def test_brown_nuclei_are_nuclei_too():
    cold, hot = (render((384, 384), positive_share=s, tumour_cover=1).rgb for s in (0, 0.5))
    density = whole_image(np.hstack([cold, hot]), 128).density
    assert density[:, 3:].mean() == pytest.approx(density[:, :3].mean(), rel=0.25)


@pytest.mark.parametrize("sigma", [0, 1, 2])
def test_the_interval_holds_the_true_difference_although_neighbours_are_alike(sigma):
    left, rng = np.indices((32, 32))[1] < 16, np.random.default_rng(0)
    fields = [gaussian_filter(rng.normal(size=left.shape), sigma, mode="wrap") for _ in range(200)]
    results = [compare_marker(field + 0.3 * left, left, ~left) for field in fields]
    assert 0.88 <= np.mean([one.low <= 0.3 <= one.high for one in results]) <= 0.99


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.1, 0.3, "over"),
        (-0.3, -0.1, "under"),
        (0.01, 0.03, "no_difference"),
        (-0.1, 0.5, None),
        (-0.3, 0.3, None),
    ],
)
def test_there_is_no_verdict_that_the_interval_does_not_bear_out(low, high, verdict):
    assert MarkerDifference(0, 0, (low + high) / 2, low, high).verdict(0.05) == verdict


def test_the_papers_masks_tell_blue_nuclei_from_brown_and_from_pale():
    colours = np.array([(70, 70, 140), (190, 140, 90), (225, 222, 228)], np.uint8)
    nuclei, brown = fit_yiq(colours.repeat(50, 0)).masks(colours)
    assert (nuclei.tolist(), brown.tolist()) == ([True, False, False], [False, True, False])


def test_the_figures_leave_out_glass_and_the_svm_learns_from_other_windows_alone():
    density = np.tile([np.nan, 0.1, 0.1, 0.1, 0.1, 0.2, 0.2, 0.5, 0.9], (8, 1))
    figures = score_against_marks(density, density > 0.6, density > 0.15)
    assert (figures["f_score"], figures["accuracy"]) == (0.4, 0.625)
    assert (figures["mean_f_score"], figures["mean_accuracy"]) == (0.6667, 0.75)
    density[:] = 0.1
    density[:2, :2] = 0.9
    assert score_against_marks(density, density > 0.5, density > 0.5)["svm_f_score"] == 0
