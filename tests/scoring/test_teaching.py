import numpy as np
import pytest
from safetensors.numpy import save

from ki67dask import UsageError
from ki67dask.cell_types import CellType
from ki67dask.nuclei.model_file import open_model
from ki67dask.scoring.nuclei_table import MEASURED
from ki67dask.scoring.teaching import examples_of, read_classifier, teach

TUMOUR, IMMUNE, STROMAL, NORMAL = CellType
MPP, SIDE_PX = (0.5, 0.5), 800
# The model's type, area in µm², elongation, and nuclei in a square of 400 µm.
TISSUES = {
    "tumour": (TUMOUR, 45, 1.4, 900),
    "glands": (TUMOUR, 22, 1.4, 900),
    "small-celled": (IMMUNE, 24, 1.3, 1400),
    "lymphoid": (IMMUNE, 12, 1.2, 2500),
    "stroma": (STROMAL, 11, 2.5, 300),
}


def slide(*tissues, shares=None, seed=0, growth=1.35):
    """Squares of tissue in a row, and the square of each nucleus. `shares` are positive."""
    rng, parts = np.random.default_rng(seed), []
    for number, name in enumerate(tissues):
        kind, area, elongation, count = TISSUES[name]
        part = np.zeros(count, MEASURED)
        part["x"], part["y"] = rng.uniform(0, SIDE_PX, (2, count))
        part["x"] += number * SIDE_PX
        part["positive"] = positive = rng.random(count) < (shares[number] if shares else 0.2)
        part["area_um2"] = area * rng.lognormal(0, 0.3, count) * np.where(positive, growth, 1)
        part["elongation"] = 1 + (elongation - 1) * rng.lognormal(0, 0.3, count)
        part["haematoxylin_od"] = rng.lognormal(-1, 0.3, count) * np.where(positive, 0.3, 1)
        part["confidence"], part["dab_od"] = rng.uniform(0.4, 0.9, count), 0.8 * positive
        part["cell_type"] = kind
        parts.append(part)
    nuclei = np.concatenate(parts)
    return nuclei, (nuclei["x"] // SIDE_PX).astype(int)


def dabbed(nuclei, *types):
    """Three dabs of 80 µm in each of the first squares."""
    square, x = np.divmod(nuclei["x"], SIDE_PX)
    near = [np.hypot(x - at, nuclei["y"] - at) < 80 for at in (200, 400, 600)]
    rows = np.flatnonzero(np.any(near, axis=0) & (square < len(types)))
    return examples_of(nuclei, MPP, rows, np.take(types, square[rows].astype(int)))


def shares(kind, types, squares):
    return np.bincount(squares, types == kind) / np.bincount(squares)


def test_normal_glands_are_taught_on_one_slide_and_found_on_another_at_any_pixel_size():
    classifier = teach([dabbed(slide("tumour", "glands")[0], TUMOUR, NORMAL)])
    other, squares = slide("glands", "tumour", "stroma", seed=1)
    types = classifier.types_of(other, MPP)
    assert shares(NORMAL, types, squares) == pytest.approx([1, 0, 0], abs=0.06)
    other["x"] *= 2
    assert (classifier.types_of(other, (0.25, 0.5)) == types).all()


def test_small_tumour_cells_are_taught_and_what_was_not_dabbed_keeps_its_type():
    classifier = teach([dabbed(slide("small-celled", "stroma")[0], TUMOUR, STROMAL)])
    other, squares = slide("tumour", "small-celled", "stroma", seed=1)
    types = classifier.types_of(other, MPP)
    assert shares(TUMOUR, types, squares) == pytest.approx([1, 1, 0], abs=0.1)
    node, _ = slide("lymphoid")
    assert (classifier.types_of(node, MPP) == IMMUNE).mean() > 0.98


@pytest.mark.parametrize("growth", [1, 1.6])
def test_dabs_on_hot_tumour_and_cold_glands_do_not_teach_that_brown_is_tumour(growth):
    taught, _ = slide("tumour", "glands", shares=(0.7, 0), growth=growth)
    classifier = teach([dabbed(taught, TUMOUR, NORMAL)])
    other, squares = slide("tumour", "glands", shares=(0.03, 0.7), seed=1, growth=growth)
    types = classifier.types_of(other, MPP)
    assert shares(TUMOUR, types, squares) == pytest.approx([1, 0], abs=0.07)


def test_tissues_that_differ_only_in_their_index_are_not_told_apart():
    taught, _ = slide("tumour", "tumour", shares=(0.7, 0))
    classifier = teach([dabbed(taught, TUMOUR, NORMAL)])
    other, squares = slide("tumour", "tumour", shares=(0.7, 0), seed=1)
    hot, cold = shares(TUMOUR, classifier.types_of(other, MPP), squares)
    assert hot == pytest.approx(cold, abs=0.15)


def test_dabs_that_agree_with_the_model_change_nothing():
    nuclei, _ = slide("tumour", "stroma", "glands", "lymphoid")
    classifier = teach([dabbed(nuclei, TUMOUR, STROMAL)])
    assert (classifier.types_of(nuclei, MPP) == nuclei["cell_type"]).all()
    assert not len(classifier.types_of(nuclei[:0], MPP))


def test_the_order_of_slides_makes_no_difference():
    one, other = (dabbed(slide("tumour", "glands", seed=n)[0], TUMOUR, NORMAL) for n in (0, 1))
    none = examples_of(slide("stroma")[0], MPP, [], [])
    assert teach([one, other]).sha256 == teach([other, none, one]).sha256 != teach([one]).sha256


def test_too_little_to_learn_from_is_refused_with_what_to_dab():
    nuclei, _ = slide("tumour", "stroma")
    few = examples_of(nuclei, MPP, [0, 1, 1000], [TUMOUR, TUMOUR, STROMAL])
    for examples, wanted in (
        ([], "dab more tumour, and more lymphocytes"),
        ([few], "has 2 and 1"),
        ([dabbed(nuclei, TUMOUR)], "dab more lymphocytes"),
        ([dabbed(nuclei, NORMAL, STROMAL)], r"dab more tumour\."),
    ):
        with pytest.raises(UsageError, match=wanted):
            teach(examples)
    classifier = teach([dabbed(nuclei, TUMOUR, STROMAL)])
    nuclei["area_um2"] = nuclei["elongation"] = np.nan
    for call in (lambda: dabbed(nuclei, TUMOUR), lambda: classifier.types_of(nuclei, MPP)):
        with pytest.raises(UsageError, match="bundled model"):
            call()


@pytest.mark.parametrize("other_type", [NORMAL, STROMAL], ids=["corrects", "agrees"])
def test_a_classifier_is_read_back_from_its_file(other_type, tmp_path):
    nuclei, _ = slide("tumour", "glands" if other_type == NORMAL else "stroma")
    classifier = teach([dabbed(nuclei, TUMOUR, other_type)])
    (tmp_path / "types").write_bytes(classifier.to_bytes())
    read = read_classifier(tmp_path / "types")
    assert read.sha256 == classifier.sha256
    assert (read.types_of(nuclei, MPP) == classifier.types_of(nuclei, MPP)).all()


def test_a_damaged_or_wrong_file_is_refused(tmp_path):
    good = teach([dabbed(slide("tumour", "glands")[0], TUMOUR, NORMAL)]).to_bytes()
    flipped = good[:-500] + bytes([good[-500] ^ 1]) + good[-499:]
    path = tmp_path / "types"
    with pytest.raises(UsageError, match="no file"):
        read_classifier(path)
    for content, wanted in (
        *((bad, "damaged") for bad in (b"", b"slide,x,y\n" * 9, good[:-9], flipped, save({}))),
        (good.replace(b'version\\": 1', b'version\\": 2'), "newer"),
        (open_model(None).path.read_bytes(), "finds nuclei"),
    ):
        path.write_bytes(content)
        with pytest.raises(UsageError, match=wanted):
            read_classifier(path)
    path.write_bytes(good)
    with pytest.raises(UsageError, match="--cell-types"):
        open_model(path)
