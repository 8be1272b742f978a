import shutil
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import ki67dask
from ki67dask.cli.main import app
from ki67dask.he.dataset import open_dataset
from ki67dask.registration.fragment_map import FragmentMap
from ki67dask.registration.transform import Frame, Transform, write_transform
from ki67dask.workflows import he_pair
from tests.rendering.pair import render_pair
from tests.scenes import render

MPP, SIDE = 1.1, 96


def make(client, folder, *rows, header="he,ki67,patient", **options):
    (folder / "pairs.csv").write_text("\n".join([header, *rows]))
    options = {"patch_px": SIDE, "client": client} | options
    return ki67dask.he_dataset(folder / "pairs.csv", folder / "out", **options)


by_pixels = partial(make, label_by="pixels")


@pytest.fixture(scope="module")
def rendered(client, tmp_path_factory):
    """One pair, and a coarser one that fails, through the real registration."""
    folder = tmp_path_factory.mktemp("pairs")
    options = {"percent": 45, "spread": 1.5, "mirror": True, "mpp": MPP, "ki67_mpp": 0.9}
    truth = render_pair(folder / "he.tif", folder / "ki67.tif", (1100, 1100), seed=3, **options)
    for grey in (240, 245):
        Image.new("RGB", (300, 300), (grey,) * 3).save(folder / f"{grey}.png")
    rows = "he.tif,ki67.tif,=<b>", "240.png,245.png,bare glass,2.4"
    dataset = make(client, folder, *rows, header="he,ki67,patient,mpp")
    return SimpleNamespace(folder=folder, truth=truth, dataset=dataset)


def test_a_patch_takes_the_ki67_of_its_own_place(rendered):
    table, truth = open_dataset(rendered.folder / "out").table, rendered.truth
    corners = table[["x", "y"]].to_numpy()
    points = corners[:, None] + np.mgrid[4:SIDE:8, 4:SIDE:8].reshape(2, -1).T
    true = np.average(truth.percent_at(points), axis=1, weights=truth.in_tumour(points))
    assert len(table) > 25
    assert true.std() > 15
    assert np.abs(table.ki67_percent - true).mean() < 6
    assert np.abs(table[["ki67_x", "ki67_y"]] - truth(corners + SIDE / 2)).max(axis=None) < 20
    assert truth.in_tumour(points).mean(axis=1).min() > 0.45
    for label, holds in {"low": table.ki67_percent < 30, "high": table.ki67_percent > 60}.items():
        assert holds.any()
        assert ((table.label == label) == holds).all()


def test_a_label_counts_the_tumour_nuclei_that_score_finds_there(rendered, score, tmp_path):
    score(rendered.folder / "ki67.tif", method="nuclei")
    nuclei, dataset = pd.read_parquet(tmp_path / "out/ki67/nuclei.parquet"), rendered.dataset
    x, y = (rendered.truth.to_he(nuclei[["x", "y"]].to_numpy()) // SIDE * SIDE).T
    true = nuclei.assign(x=x, y=y).groupby(["x", "y"]).label.value_counts().unstack(fill_value=0)
    table = dataset.table.set_index(["x", "y"])
    assert dataset.label_by == dataset.pairs[0]["label_by"] == "nuclei"
    for label in ("negative", "positive"):
        assert (table[label] - true[label][table.index]).abs().sum() < 0.1 * table[label].sum()
    assert np.allclose(table.ki67_percent, 100 * table.positive / (table.positive + table.negative))


def test_the_array_holds_the_slides_pixels_in_the_tables_order(rendered):
    dataset, pixels = rendered.dataset, ki67dask.open_slide(rendered.folder / "he.tif").read()
    corners = dataset.table[["x", "y"]].to_numpy(int)
    wanted = [pixels[y : y + SIDE, x : x + SIDE] for x, y in corners]
    assert (dataset.read(range(len(wanted))) == wanted).all()


def test_a_failed_pair_gives_no_patches_and_does_not_set_the_pixel_size(rendered):
    dataset = rendered.dataset
    good, bad = dataset.pairs
    assert (good["status"], bad["status"]) == ("ok", "failed")
    assert set(dataset.table.patient) == {"=<b>"}
    assert dataset.mpp == pytest.approx(MPP)
    dropped = sum(count for name, count in good.items() if name.startswith("dropped"))
    assert good["patches"] - dropped == good["kept"] == len(dataset.table)
    page = (dataset.path / "report.html").read_text()
    assert "No tissue was found" in page
    assert "model-derived" in page
    assert "<b>" not in page
    assert set(pd.read_csv(dataset.path / "patches.csv").patient) == {"'=<b>"}


def test_too_few_patients_are_not_split_unless_by_region_on_request(rendered, client, tmp_path):
    dataset = rendered.dataset
    assert (dataset.split_by, set(dataset.table.split)) == ("", {""})
    assert "Too few patients" in dataset.cautions[0]

    folder = shutil.copytree(rendered.folder / "out", tmp_path / "out").parent
    row = f"{rendered.folder}/he.tif,{rendered.folder}/ki67.tif,=<b>"
    files = [*folder.glob("out/pairs/*/measured.parquet"), folder / "out/patches.zarr/he/c/0/0/0/0"]
    times = [file.stat().st_mtime_ns for file in files]
    again = make(client, folder, row, split_by="region", low=10, high=20)
    assert {"train", "test"} <= set(again.table.split)
    assert ((again.table.label == "high") == (dataset.table.ki67_percent > 20)).all()
    assert again.fingerprint != dataset.fingerprint
    assert [file.stat().st_mtime_ns for file in files] == times

    fewer = make(client, folder, row, min_cover=0.9).table
    rows = dataset.table.reset_index().merge(fewer, on=["x", "y"])["index"]
    assert 0 < len(fewer) < len(dataset.table)
    assert (open_dataset(folder / "out").read(fewer.index) == dataset.read(rows)).all()


@pytest.fixture
def squares(monkeypatch, tmp_path):
    """Patches of known ratios, on a Ki67 slide of twice the resolution that is turned and cut off.

    The registration is given, so that each rule has a row of patches to drop.
    """
    y, x = np.mgrid[: 10 * SIDE, : 10 * SIDE]
    nucleus = (y % 24 < 14) & (x % 24 < 14)
    brown = nucleus & (y // 24 % 8 < 2 * (x // (2 * SIDE)))  # 0, 25, 50, 75 and 100%
    row = y // (2 * SIDE)
    ki67, he = np.full((2, *x.shape, 3), [[[(215, 220, 232)]], [[(235, 150, 205)]]], np.uint8)
    ki67[nucleus & (row != 2)], ki67[brown & (row != 2)] = (90, 120, 180), (110, 70, 40)
    he[nucleus & (row != 1)] = 80, 40, 130
    he[(y % 48 >= 40) & (x % 48 < 16)] = 245  # gaps, which show the colour of the glass
    Image.fromarray(np.pad(he[::2, ::2], ((0, 40), (0, 40), (0, 0)), constant_values=245)).save(
        tmp_path / "he.png"
    )
    ki67 = np.pad(ki67[:-20], ((0, 0), (0, 80), (0, 0)), constant_values=245)
    Image.fromarray(ki67.swapaxes(0, 1)).save(tmp_path / "ki67.png")

    def register(request, folder):
        confidence = np.ones((66, 66), np.float32)
        confidence[3 * SIDE // 8 : 4 * SIDE // 8 + 1] = 0.2
        affine, shifts = np.array([[0.0, 2, 0], [2, 0, 0]]), np.zeros((66, 66, 2), np.float32)
        frames = Frame.of(request.fixed), Frame.of(request.moving)
        fragment = FragmentMap(affine, np.zeros(2), 8, shifts, confidence, confidence > 0)
        transform = Transform(*frames, (fragment,))
        write_transform(transform, folder / "transform.safetensors")
        return SimpleNamespace(transform=transform, quality=1.0, message="")

    monkeypatch.setattr(he_pair, "run_request", register)
    return tmp_path


def test_ratios_are_exact_and_each_rule_counts_what_it_drops(squares, threads):
    header = "he,ki67,patient,he_mpp,ki67_mpp"
    dataset = by_pixels(threads, squares, "he.png,ki67.png,p,1.2,0.6", header=header)
    assert dataset.table.ki67_percent.tolist() == [0, 25, 50, 75, 100]
    assert dataset.table.label.tolist() == ["low", "low", "", "high", "high"]
    (pair,) = dataset.pairs
    rules = ("he_cover", "ki67_cover", "unconfident", "off_slide")
    assert [pair[f"dropped_{rule}"] for rule in rules] == [5, 5, 5, 5]
    sheet = cv2.imread(str(dataset.path / "contact_sheet.png"))
    he, ki67 = (sheet[30:206, left : left + 176, 2] < 150 for left in (8, 186))
    assert (he == ki67).mean() > 0.85

    # The same name, with other pixels.
    pixels = np.array(Image.open(squares / "ki67.png"))
    pixels[(pixels == (110, 70, 40)).all(axis=2)] = 90, 120, 180
    Image.fromarray(pixels).save(squares / "ki67.png")
    dataset = by_pixels(threads, squares, "he.png,ki67.png,p,1.2,0.6", header=header)
    assert dataset.table.ki67_percent.tolist() == [0] * 5
    assert "No patch is high" in dataset.cautions[-1]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("ki67.png,he.png,p,1.2,0.6", "in the he column: The tissue is not pink"),
        ("he.png,ki67.png,p,1.2,1.2", "one of them is wrong"),
    ],
)
def test_swapped_columns_or_a_wrong_scale_fail_with_status_1(
    squares, threads, row, words, monkeypatch
):
    monkeypatch.setattr(
        "ki67dask.cohort.workers.local_cluster", lambda *_, **__: nullcontext(threads)
    )
    (squares / "pairs.csv").write_text(f"he,ki67,patient,he_mpp,ki67_mpp\n{row}")
    command = ["he", "dataset", squares / "pairs.csv", "--out", squares / "out"]
    result = CliRunner().invoke(app, list(map(str, command)))
    assert result.exit_code == 1
    assert words in result.stderr
    assert open_dataset(squares / "out").table.empty


def test_a_slide_too_coarse_for_nuclei_gives_pixel_ratios_and_says_so(squares, threads):
    header = "he,ki67,patient,he_mpp,ki67_mpp"
    dataset = make(threads, squares, "he.png,ki67.png,p,2.4,1.2", header=header)
    assert dataset.table.ki67_percent.tolist() == [0, 25, 50, 75, 100]
    assert open_dataset(dataset.path).label_by == "pixels"
    assert "too coarse to count nuclei" in dataset.cautions[0]


def test_a_patch_across_two_fragments_gets_no_label(squares, threads, monkeypatch):
    register = he_pair.run_request

    def torn(request, folder):  # The last half patch lies elsewhere on the Ki67 slide.
        found = register(request, folder)
        [whole], left = found.transform.fragments, np.arange(66) < 4.5 * SIDE / 8
        parts = (
            replace(whole, section=whole.section & left),
            replace(whole, section=whole.section & ~left, affine=whole.affine - [0, 0, 30]),
        )
        found.transform = replace(found.transform, fragments=parts)
        return found

    monkeypatch.setattr(he_pair, "run_request", torn)
    header = "he,ki67,patient,he_mpp,ki67_mpp"
    dataset = by_pixels(threads, squares, "he.png,ki67.png,p,1.2,0.6", header=header)
    assert dataset.table.ki67_percent.tolist() == [0, 25, 50, 75]


def test_a_patch_that_two_rows_share_is_stored_once(squares, threads):
    shutil.copy(squares / "he.png", squares / "copy.png")
    rows = "he.png,ki67.png,p,1.2,0.6,1", "copy.png,ki67.png,p,1.2,0.6,2"
    header = "he,ki67,patient,he_mpp,ki67_mpp,section"
    dataset = by_pixels(threads, squares, *rows, header=header)
    assert [(pair["kept"], pair["dropped_repeated"]) for pair in dataset.pairs] == [(5, 0), (0, 5)]
    assert len(dataset.table) == 5


def test_pen_on_the_ki67_slide_gives_no_label_and_is_reported(squares, threads):
    pixels = np.array(Image.open(squares / "ki67.png"))
    pixels[6 * SIDE :, : 2 * SIDE] = 20, 50, 170  # blue ink, over the two highest patches
    Image.fromarray(pixels).save(squares / "ki67.png")
    header = "he,ki67,patient,he_mpp,ki67_mpp"
    for _ in ("measured", "reused"):
        dataset = by_pixels(threads, squares, "he.png,ki67.png,p,1.2,0.6", header=header)
        assert dataset.table.ki67_percent.tolist() == [0, 25, 50]
        assert "marked with pen" in dataset.pairs[0]["message"]


def test_a_slide_that_score_refuses_gives_no_labels(squares, threads):
    cytoplasmic = render((400, 400), positive_share=0, cytoplasm_dab=0.6)
    Image.fromarray(cytoplasmic.rgb).save(squares / "ki67.png")
    header = "he,ki67,patient,he_mpp,ki67_mpp"
    dataset = make(threads, squares, "he.png,ki67.png,p,1.2,0.6", header=header)
    assert (dataset.pairs[0]["status"], len(dataset.table)) == ("failed", 0)
    assert "not in the shape of nuclei" in dataset.pairs[0]["message"]
    assert "--roi" not in dataset.pairs[0]["message"]


def test_a_users_file_is_not_overwritten(squares, threads):
    (squares / "out").mkdir()
    (squares / "out/summary.csv").write_text("mine")
    with pytest.raises(ki67dask.UsageError, match=r"has summary\.csv"):
        make(threads, squares, "he.png,ki67.png,p", mpp=1.2)
    assert (squares / "out/summary.csv").read_text() == "mine"


def test_the_real_lung_pair_gives_patches_of_its_low_ki67(data, client, tmp_path):
    lung = data / "registration/lung-lesion-3"
    table = make(client, tmp_path, f"{lung}/HE.jpg,{lung}/Ki67.jpg,3", mpp=3.5, patch_px=64).table
    assert len(table) > 10
    pixels = open_dataset(tmp_path / "out").read(table.index)
    assert (pixels[..., 1] > 225).mean(axis=(1, 2)).max() < 0.4  # Air is no cell cover.
    assert set(table.label) == {"low"}
    # The brown nuclei are in the lesion, which fills the middle of the image.
    most = table.nlargest(5, "ki67_percent")
    assert most.x.between(120, 650).all()
    assert most.y.between(100, 550).all()
