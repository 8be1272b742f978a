import hashlib
import json
import re

import cv2
import numpy as np
import pandas as pd
import pytest

from ki67dask import Box
from ki67dask.nuclei.model_file import BUNDLED_MODEL
from ki67dask.scoring.grades import shown
from ki67dask.scoring.matching import Comparison, Points, pair_up, pooled
from ki67dask.synthetic.morphology import Morphology
from ki67dask.synthetic.scanner import Scanner
from ki67dask.synthetic.section import Kind, plan_section
from ki67dask.synthetic.slide import photograph, render_slide
from tests.scenes import BLUE, BROWN, GLASS, feature, render, ring, save, save_geojson


def points(table):
    return Points(table[["x", "y"]].to_numpy(), (table.label == "positive").to_numpy(bool))


def test_a_rendered_slide_gives_its_true_index_and_nuclei(score, tmp_path):
    truth = points(render_slide(tmp_path / "a.tif", (2301, 2603), zoom=2))
    row = score(tmp_path / "a.tif", elbow=True)
    assert (row.status, row.mpp) == ("scored", 0.25)
    assert row.ki67_percent == pytest.approx(truth.percent, abs=1)
    assert row.ci_low < row.ki67_percent < row.ci_high
    folder = tmp_path / "out" / "a"
    nuclei = pd.read_parquet(folder / "nuclei.parquet")
    assert list(nuclei) == [
        *("x", "y", "label", "confidence", "dab_od"),
        *("cell_type", "area_um2", "haematoxylin_od", "elongation", "angle"),
    ]
    assert nuclei.label.value_counts().to_dict() == {
        "negative": row.negative,
        "positive": row.positive,
    }
    figures = pooled([Comparison(points(nuclei).scaled(0.5), truth.scaled(0.5))])
    assert min(figures["negative"]["f1"], figures["positive"]["f1"]) > 0.93
    record = json.loads((folder / "record.json").read_text())
    assert record["model"]["sha256"] == hashlib.sha256(BUNDLED_MODEL.read_bytes()).hexdigest()
    page = (folder / "report.html").read_text()
    assert f"{shown(row.ki67_percent)}%" in page
    assert "nuclei that the model classes as tumour" in page
    assert "Elbow plot" in page
    assert {link[:11] for link in re.findall(r'(?:src|href)="(.*?)"', page)} == {
        "data:image/",
        "../index.ht",
    }


@pytest.mark.parametrize("share", [0, 1])
def test_tissue_of_one_class_scores_at_the_end_of_the_scale(share, score, tmp_path):
    rgb, _ = render((700, 700), positive_share=share, tumour_cover=1)
    row = score(save(tmp_path / "a.png", rgb), mpp=0.5)
    # The faintest rendered positives have next to no DAB.
    assert row.ki67_percent == pytest.approx(100 * share, abs=5 if share else 0.5)
    # By colour alone, the bluest cytoplasm passes for nuclei.
    assert row.pixel_percent == pytest.approx(100 * share, abs=20 if share else 0.5)


SMALL_CELL = {"diameter_um": 6, "spacing": 0.9, "haematoxylin": 0.8, "hollow": 0, "nucleoli": 0}


@pytest.mark.parametrize(
    "look",
    [
        SMALL_CELL | {"tumour_cover": 1, "positive_share": 0.6, "rim": 0.1},
        {"haematoxylin": 0.13},
        {"red_cells_mm2": 3000, "specks_mm2": 800, "dust": 0.7, "fold": 0.6, "carbon": 0.3},
        {"cytoplasm_dab": 0.12, "membrane_dab": 0.4, "smears": 0.3},
        {"scanner": Scanner(blur_px=1.6, white=(215, 205, 190), flare=0.15)},
    ],
    ids=[
        "small cell",
        "pale",
        "dirty",
        "brown cytoplasm",
        "blurred",
    ],
)
def test_hard_tissue_is_counted(look, score, tmp_path):
    rgb, truth = render((800, 800), **look)
    row = score(save(tmp_path / "a.png", rgb), mpp=0.5, method="nuclei")
    left_out = pd.read_parquet(tmp_path / "out" / "a" / "nuclei_left_out.parquet")
    on_pigment = len(left_out.query("reason != 'not_tumour' and cell_type == 'tumour'"))
    assert bool(on_pigment) == ("carbon" in look)
    assert row.positive + row.negative + on_pigment == pytest.approx(len(truth.xy), rel=0.12)
    assert row.ki67_percent == pytest.approx(truth.percent, abs=3)


def test_small_dark_cells_that_hardly_divide_get_an_index_only_of_all_cells(score, tmp_path):
    """Nothing tells them from lymphocytes, and the few that pass for tumour must give no figure."""
    rgb, truth = render((800, 800), **SMALL_CELL, tumour_cover=1, positive_share=0.02, rim=0.1)
    assert "--cells all" in score(save(tmp_path / "a.png", rgb), mpp=0.5, method="nuclei").message
    row = score(tmp_path / "a.png", mpp=0.5, method="nuclei", cells="all")
    assert row.positive + row.negative == pytest.approx(len(truth.xy), rel=0.05)
    assert row.ki67_percent == pytest.approx(truth.percent, abs=0.5)


def test_most_lymphocytes_and_spindle_cells_are_left_out(score, tmp_path):
    look = Morphology(lymphocytes_mm2=9000, spindle_cells_mm2=3000, tumour_cover=0.5)
    section = plan_section((800, 800), look, seed=1)
    score(save(tmp_path / "a.png", photograph(section, Box(0, 0, 800, 800), Scanner())), mpp=0.5)
    found = points(pd.read_parquet(tmp_path / "out" / "a" / "nuclei.parquet")).xy

    def share_counted(kind):
        cells = section.cells[section.cells["kind"] == kind]
        return (pair_up(np.column_stack([cells["x"], cells["y"]]), found, within=4) >= 0).mean()

    assert share_counted(Kind.TUMOUR) > 0.93
    assert max(share_counted(Kind.LYMPHOCYTE), share_counted(Kind.SPINDLE)) < 0.25


@pytest.mark.parametrize("method", ["both", "pixels"])
@pytest.mark.parametrize("kind", ["white", "black", "shaded", "dusty"])
def test_glass_gets_no_score(kind, method, score, tmp_path):
    rng = np.random.default_rng(0)
    shading = np.linspace(1, 0.88, 1500)[:, None, None]
    rgb = (
        (np.array(GLASS) * shading + rng.normal(0, 3, (1500, 1500, 3)))
        .clip(0, 255)
        .astype(np.uint8)
    )
    for x, y in rng.integers(1500, size=(25 * (kind == "dusty"), 2)).tolist():
        cv2.circle(rgb, (x, y), 6, (90, 80, 70), cv2.FILLED)
    rgb[:] = {"white": 255, "black": 0}.get(kind, rgb)
    row = score(save(tmp_path / "a.jpg", rgb), mpp=0.5, method=method)
    assert (row.status, row.ki67_percent, row.pixel_percent) == ("no_score", None, None)
    assert "glass" in row.message


def test_lone_nuclei_far_from_the_tissue_are_listed_as_left_out(score, tmp_path):
    rgb = np.full((400, 1300, 3), GLASS, np.uint8)
    rgb[:256, :256] = render((256, 256), tumour_cover=1).rgb
    places = {(640, 128): BLUE, (840, 263): BROWN, (1200, 300): BLUE}
    for place, colour in places.items():
        cv2.circle(rgb, place, 9, colour, cv2.FILLED)
    score(save(tmp_path / "a.png", rgb), mpp=0.5, method="nuclei")
    left_out = pd.read_parquet(tmp_path / "out" / "a" / "nuclei_left_out.parquet")
    alone = left_out.query("reason == 'off_tissue'").sort_values("x")
    assert alone[["x", "y"]].to_numpy() == pytest.approx(np.array([*places]), abs=3)
    assert list(alone.label) == ["negative", "positive", "negative"]


@pytest.mark.parametrize("method", ["both", "nuclei"])
def test_h_and_e_gets_no_score(method, score, tmp_path):
    eosin = Scanner(haematoxylin=(0.65, 0.70, 0.29), dab=(0.07, 0.95, 0.3))
    rgb, _ = render((500, 500), positive_share=0, cytoplasm_dab=0.3, stroma_dab=0.4, scanner=eosin)
    row = score(save(tmp_path / "a.png", rgb), mpp=0.5, method=method)
    assert (row.status, row.ki67_percent) == ("no_score", None)
    assert "H&E" in row.message


def test_coarse_pixels_give_the_pixel_ratio_alone(scene, score, tmp_path):
    coarse = cv2.resize(scene.rgb, None, None, 0.25, 0.25, cv2.INTER_AREA)
    row = score(save(tmp_path / "a.png", coarse), mpp=2)
    assert (row.status, row.ki67_percent, row.positive) == ("scored", None, None)
    assert row.pixel_percent == pytest.approx(scene.truth.percent, abs=5)
    assert "too coarse" in row.message


def test_only_what_is_inside_the_region_counts(score, tmp_path):
    halves = [render((500, 400), positive_share=share, tumour_cover=1).rgb for share in (0, 1)]
    path = save(tmp_path / "a.png", np.hstack(halves).repeat(2, 0).repeat(2, 1))
    roi = save_geojson(
        tmp_path / "a.geojson",
        feature("Polygon", [ring(0, 0, 1600, 1000), ring(100, 100, 400, 400)], "Tumor"),
        feature("Polygon", [ring(780, 0, 1600, 1000)], "Ignore*"),
    )
    whole, part = score(path, mpp=0.25, out="whole"), score(path, mpp=0.25, roi=roi)
    assert whole.ki67_percent == pytest.approx(50, abs=3)
    assert max(part.ki67_percent, part.pixel_percent) < 0.5
    kept, others = (
        pd.read_parquet(tmp_path / "out" / "a" / f"nuclei{end}.parquet")
        for end in ("", "_left_out")
    )
    assert len(kept) == part.negative + part.positive
    assert len(kept) + (others.cell_type == "tumour").sum() == whole.negative + whole.positive
    assert 760 < kept.x.max() <= 780
    assert not (kept.x.between(101, 399) & kept.y.between(101, 399)).any()


def test_a_region_from_another_slide_fails(scene, score, tmp_path):
    roi = save_geojson(tmp_path / "a.geojson", feature("Polygon", [ring(5000, 0, 6000, 900)]))
    row = score(save(tmp_path / "a.png", scene.rgb), mpp=0.5, roi=roi)
    assert row.status == "failed"
    assert "drawn on this slide" in row.message


def test_a_cut_off_for_dab_decides_the_weak_nuclei(score, tmp_path):
    rgb, truth = render((700, 700), positive_share=0.4, weak_share=0.5)
    path = save(tmp_path / "a.png", rgb)
    assert score(path, mpp=0.5, dab_cutoff=0.07).ki67_percent == pytest.approx(truth.percent, abs=3)
    assert score(path, mpp=0.5, dab_cutoff=0.45).ki67_percent == pytest.approx(
        truth.percent / 2, abs=4
    )
    nuclei = pd.read_parquet(tmp_path / "out" / "a" / "nuclei.parquet")
    assert ((nuclei.label == "positive") == (nuclei.dab_od >= 0.45)).all()
