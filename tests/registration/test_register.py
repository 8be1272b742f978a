import json
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ki67dask
from ki67dask.cli.main import main
from ki67dask.cluster.tasks import computing_on
from ki67dask.registration.field import ShiftField
from ki67dask.registration.request import Request
from ki67dask.workflows.register import run_request, stored_registration
from tests.registration.real_pairs import disguise, error, landmarks, pairs_of
from tests.rendering.pair import render_pair

SIDE = 448  # of a rendered section, in pixels of 4 µm
CELL_PX = 2.5  # Serial sections hold different cells, so this is as near as they can be placed.
PLACES = np.random.default_rng(0).uniform(0.25 * SIDE, 0.75 * SIDE, (200, 2))


@pytest.fixture(scope="module")
def sections(tmp_path_factory):
    """Two patients' H&E and Ki67 pictures, with the true map of each."""
    folder, made = tmp_path_factory.mktemp("sections"), []
    for seed in (3, 4):
        paths = folder / f"he{seed}.tif", folder / f"ki{seed}.tif"
        truth = render_pair(*paths, (SIDE, SIDE), seed=seed, angle=117, mirror=True, mpp=4)
        made.append((*(ki67dask.open_slide(path).read() for path in paths), truth))
    return made


def slide(path, *placed, size=None):
    """Pictures at their (x, y) on a slide of (width, height), with no pixel size."""
    size = size or placed[0][0].shape[1::-1]
    canvas = np.full((*size[::-1], 3), placed[0][0][0, 0])
    for rgb, (x, y) in placed:
        under = canvas[y : y + len(rgb), x : x + rgb.shape[1]]
        under[:] = np.minimum(under, rgb)
    cv2.imwrite(str(path), canvas[..., ::-1])
    return path


def register(fixed, moving, folder, **options):
    slides = map(ki67dask.open_slide, (fixed, moving))
    request = Request.checked(*slides, options.get("section"), None, options.get("landmarks"))
    with computing_on(None):
        return stored_registration(request, folder / "pair") or run_request(
            request, folder / "pair"
        )


def miss_px(result, here, there):
    return np.median(np.linalg.norm(result.transform.to_moving(here) - there, axis=1))


def test_angle_mirroring_and_scale_are_recovered_and_points_carried(sections, client, tmp_path):
    he, ki67, truth = sections[0]
    fixed = slide(tmp_path / "he.png", (he, (0, 0)))
    moving = slide(tmp_path / "ki.png", (cv2.resize(ki67, None, fx=1.6, fy=1.6), (0, 0)))
    pd.DataFrame(1.6 * truth(PLACES), columns=["x", "y"]).to_csv(tmp_path / "p.csv", index=False)
    out = tmp_path / "out"
    ki67dask.register(fixed, moving, out, points=tmp_path / "p.csv", client=client)
    record = json.loads((out / "registration.json").read_text())
    assert (record["status"], record["mirrored"]) == ("ok", True)
    assert record["rotation_degrees"] == pytest.approx(117, abs=2)
    assert record["scale"] == pytest.approx(1.6, rel=0.03)
    carried = pd.read_csv(out / "points.csv")[["x", "y"]].to_numpy()
    assert np.median(np.linalg.norm(carried - PLACES, axis=1)) < CELL_PX

    ours = (out / "points.csv").read_bytes()
    (out / "points.csv").write_bytes(ours + b"my note")
    with pytest.raises(ki67dask.UsageError, match="would be replaced"):
        ki67dask.register(fixed, moving, out, points=tmp_path / "p.csv")
    (out / "points.csv").write_bytes(ours)
    with pytest.raises(ki67dask.UsageError, match="lie outside"):
        ki67dask.register(
            moving, slide(tmp_path / "small.png", (he[:99], (0, 0))), out, points=tmp_path / "p.csv"
        )

    # Another pair must not cost this one its result, even if its file has the same name.
    saved = {path: path.read_bytes() for path in out.glob("[!.]*")}
    glass = slide(tmp_path / "glass.png", (np.full((300, 300, 3), 240, np.uint8), (0, 0)))
    moving.write_bytes(glass.read_bytes())
    for other in (glass, moving):
        with pytest.raises(ki67dask.UsageError, match=r"other images \(he.png fixed, ki.png"):
            ki67dask.register(fixed, other, out, client=client)
    assert saved == {path: path.read_bytes() for path in out.glob("[!.]*")}

    out = tmp_path / "other"
    result = ki67dask.register(fixed, glass, out, client=client)
    assert (result.status, result.transform) == ("failed", None)
    assert "No tissue was found on glass.png" in result.message
    assert {path.name for path in out.glob("[!.]*")} == {"registration.json", "report.html"}


def test_the_section_is_found_among_others_and_the_user_may_choose(sections, tmp_path):
    (he, ki67, truth), (other_he, _, _) = sections
    placed = (other_he, (0, 0)), (he, (500, 0)), (he[::-1], (1000, 0))
    fixed = slide(tmp_path / "he.png", *placed, size=(1500, 460))
    control = np.random.default_rng(0).integers(90, 200, (20, 20, 3), np.uint8)
    control = cv2.resize(control, (300, 300))
    control = np.where(np.hypot(*np.mgrid[-150:150, -150:150])[..., None] < 100, control, 255)
    moving = slide(tmp_path / "ki.png", (ki67, (330, 0)), (control, (0, 99)), size=(1000, 660))
    there = np.add(truth(PLACES), (330, 0))
    places = {2: np.add(PLACES, (500, 0)), 3: PLACES * (1, -1) + (1000, SIDE)}

    found = register(fixed, moving, tmp_path)
    chosen = found.record["section"]
    assert found.record["moving_section"] == 2
    assert chosen in places
    assert [piece["matches"] for piece in found.record["sections"]] == [False, True, True]
    assert miss_px(found, places[chosen], there) < CELL_PX
    assert not found.transform.confidence_at(places[5 - chosen]).any()

    found = register(fixed, moving, tmp_path, section=5 - chosen)
    assert miss_px(found, places[5 - chosen], there) < CELL_PX
    with pytest.raises(ki67dask.UsageError, match="has no section 4, only 3"):
        register(fixed, moving, tmp_path, section=4)

    marks = np.hstack([places[2], there + 3])[:6]
    marks[4, 2:] += 35
    pd.DataFrame(marks).to_csv(
        tmp_path / "marks.csv", header=["Fixed X", "Fixed Y", "Moving X", "Moving Y"], index=False
    )
    found = register(fixed, moving, tmp_path, landmarks=tmp_path / "marks.csv")
    assert (found.record["section"], found.record["scale_source"]) == (2, "landmarks")
    assert miss_px(found, places[2], there) < CELL_PX
    assert "disagree with landmark 5;" in found.message


def test_fragments_that_drifted_apart_are_each_placed(sections, tmp_path):
    (he, ki67, truth), (other_he, other_ki67, other_truth) = sections
    fixed = slide(tmp_path / "he.png", (he, (0, 0)), (other_he, (470, 0)), size=(930, 460))
    # Where the first one's pose puts the second, and then 50 px further.
    x, y = np.add(np.diff(truth([(0, 224), (470, 224)]), axis=0)[0], (40, -30)).astype(int)
    first, second = (max(-x, 0), max(-y, 0)), (max(x, 0), max(y, 0))
    moving = slide(tmp_path / "ki.png", (ki67, first), (other_ki67, second), size=(1100, 1100))
    found = register(fixed, moving, tmp_path)
    assert [piece["registered"] for piece in found.record["sections"]] == [True, True]
    assert miss_px(found, PLACES, truth(PLACES) + first) < CELL_PX
    assert miss_px(found, np.add(PLACES, (470, 0)), other_truth(PLACES) + second) < CELL_PX


def test_a_control_on_both_slides_does_not_make_them_a_pair(sections, tmp_path):
    (he, ki67, _), (other_he, _, _) = sections
    controls = [
        cv2.resize(rgb, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA) for rgb in (he, ki67)
    ]
    tonsil = np.random.default_rng(0).integers(90, 200, (30, 30, 3), np.uint8)
    tissues = other_he, cv2.resize(tonsil, (380, 380))
    fixed, moving = (
        slide(tmp_path / f"{n}.png", (controls[n], (470, 0)), (tissues[n], (9, 9)), size=(780, 460))
        for n in (0, 1)
    )
    found = register(fixed, moving, tmp_path)
    assert found.status == "failed"
    assert "as a control would" in found.message


def test_confidence_is_low_where_the_tissue_is_not_the_same(sections, tmp_path):
    he, ki67, truth = sections[0]
    x, y = truth([(SIDE / 2, SIDE / 2)])[0].astype(int)
    ki67, patch = ki67.copy(), np.s_[y - 70 : y + 70, x - 70 : x + 70]
    ki67[patch] = sections[1][1][patch]
    fixed, moving = (slide(tmp_path / f"{n}.png", (im, (0, 0))) for n, im in enumerate((he, ki67)))
    transform = register(fixed, moving, tmp_path).transform
    around = np.random.default_rng(0).uniform(0.15 * SIDE, 0.85 * SIDE, (2000, 2))
    distance, confident = np.hypot(*(around - SIDE / 2).T), transform.confidence_at(around) >= 0.5
    assert confident[distance < 45].mean() < 0.2
    assert confident[(distance > 125) & truth.on_tissue(around)].mean() > 0.9


def test_unrelated_tissue_fails_with_exit_status_1(sections, keys, tmp_path, monkeypatch, capsys):
    slide(tmp_path / "he.png", (sections[0][0], (0, 0)))
    slide(tmp_path / "ki.png", (sections[1][1], (0, 0)))
    (tmp_path / "p.csv").write_text("x,y\n200,200\n")
    monkeypatch.chdir(tmp_path)
    words = "register he.png ki.png --out out --points p.csv " + " ".join(
        f"--{name.replace('_', '-')} {value}" for name, value in keys.items()
    )
    monkeypatch.setattr(sys, "argv", ["ki67dask", *words.split()])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "no more detail than unrelated tissue" in capsys.readouterr().err
    assert json.loads((tmp_path / "out/registration.json").read_text())["status"] == "failed"
    assert {path.name for path in tmp_path.glob("out/[!.]*")} == {
        "registration.json",
        "report.html",
    }


@pytest.mark.parametrize("name", ["points.csv", "report.html"])
def test_a_users_file_is_not_replaced(sections, name, tmp_path):
    fixed = slide(tmp_path / "he.png", (sections[0][0], (0, 0)))
    for file in (name, "p.csv"):
        (tmp_path / file).write_text("x,y\n1,2\n")
    with pytest.raises(ki67dask.UsageError, match="would be replaced"):
        ki67dask.register(fixed, fixed, tmp_path, points=tmp_path / "p.csv")
    assert (tmp_path / name).read_text() == "x,y\n1,2\n"


def test_blocks_change_nothing(sections, tmp_path, monkeypatch):
    fixed, moving = (slide(tmp_path / f"{n}.png", (sections[0][n], (0, 0))) for n in (0, 1))
    whole = register(fixed, moving, tmp_path / "whole")
    monkeypatch.setattr("ki67dask.registration.deform.BLOCK_NODES", 40)
    cut = register(fixed, moving, tmp_path / "cut")
    assert np.abs(cut.transform.to_moving(PLACES) - whole.transform.to_moving(PLACES)).max() < 0.1


@given(st.integers(0, 999), st.floats(0.1, 5))
def test_no_deformation_folds(seed, roughness):
    rng = np.random.default_rng(seed)
    shifts = rng.normal(0, 10 * roughness, (12, 9, 2)).astype(np.float32)
    field = ShiftField(np.eye(2, 3), np.zeros(2), 10, shifts).unfolded()
    points = rng.uniform(0, 90, (1, 500, 2))
    across, down = (field(points + step) - field(points) for step in np.eye(2))
    assert (across[..., 0] * down[..., 1] > across[..., 1] * down[..., 0]).all()


@pytest.mark.parametrize(
    ("name", "number", "limit"),
    [
        ("lung-lesion-3", 0, 0.008),  # H&E and Ki67, cut far apart
        ("anhir", 6, 0.008),  # pale, and much bent
        ("anhir", 10, 0.002),  # a needle core
        ("anhir", 19, 0.002),  # a nearly featureless oval
    ],
)
def test_the_hardest_real_pairs_register(data, name, number, limit, tmp_path):
    fixed, moving = pairs_of(data, name)[number]
    found = register(fixed, moving, tmp_path)
    assert error(found.transform, landmarks(fixed), landmarks(moving)) < limit


def test_a_part_that_tore_and_slid_is_not_confident(data, tmp_path):
    fixed, moving = pairs_of(data, "lung-lesion-1")[0]
    torn, here, there = cv2.imread(str(moving)), landmarks(fixed), landmarks(moving).copy()
    torn[:, 1150:] = np.roll(torn[:, 1150:], 150, axis=0)
    there[there[:, 0] > 1150, 1] += 150
    cv2.imwrite(str(tmp_path / "torn.png"), torn)
    transform = register(fixed, tmp_path / "torn.png", tmp_path).transform
    misplaced = np.linalg.norm(transform.to_fixed(there) - here, axis=1) > 80
    confidence = transform.confidence_at(here)
    assert np.mean(confidence[misplaced] >= 0.5) <= 0.3
    assert np.mean(confidence[~misplaced] >= 0.5) > 0.7


def test_a_real_section_is_found_in_disguise(data, tmp_path):
    fixed, moving = pairs_of(data, "lung-lesion-3")[2]
    beside, path = data / "registration/lung-lesion-1/CD31.jpg", tmp_path / "disguised.png"
    moved = disguise(moving, path, angle=203, mirror=True, zoom=0.7, beside=beside)
    found = register(fixed, path, tmp_path)
    assert error(found.transform, landmarks(fixed), moved(landmarks(moving))) < 0.005


@pytest.mark.parametrize(
    "names",
    [
        ("lung-lesion-3/HE.jpg", "lung-lesion-1/Ki67.jpg"),
        ("anhir/317_kidney_1_fixed.jpg", "anhir/038_COAD_05_moving.jpg"),  # a core fits its edge
        ("rat-kidney/rat-kidney_HE.jpg", "anhir/480_mice-kidney_1_fixed.jpg"),
    ],
)
def test_real_specimens_that_look_alike_are_told_apart(data, names, tmp_path):
    found = register(*(data / "registration" / name for name in names), tmp_path)
    assert (found.status, found.transform) == ("failed", None)
    assert found.quality < 0.1
