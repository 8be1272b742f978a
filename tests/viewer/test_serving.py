import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np
import pandas as pd
import pytest

import ki67dask
from ki67dask import Box, UsageError
from ki67dask.cohort.sources import SOURCES
from ki67dask.viewer.layers import NEGATIVE_STAIN, POSITIVE_STAIN
from tests.scenes import save
from tests.viewer.asking import address, fetch, read


def pixels(url):
    return cv2.cvtColor(
        cv2.imdecode(np.frombuffer(fetch(url)[1], np.uint8), -1), cv2.COLOR_BGRA2RGBA
    )


def about(folder, **options):
    with ki67dask.view(folder, browser=False, **options) as viewer:
        return read(f"{address(viewer)}/about")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_page_can_neither_read_nor_post_even_with_the_secret(viewer, headers):
    slide = address(viewer)
    assert fetch(slide + "/edits")[0] == 200
    for part in ("edits", "regions", "teach", "apply-to-all"):
        assert fetch(f"{slide}/{part}", **headers)[0] == 403
        assert fetch(f"{slide}/{part}", '{"kind": "cutoff", "dab_od": 0.5}', **headers)[0] == 403
    assert read(slide + "/edits")["history"] == []


def test_nothing_is_served_without_the_secret_or_outside_the_results(viewer):
    root, slide = viewer.url.rsplit("/", 2)[0], address(viewer)
    assert root.startswith("http://127.0.0.1:")
    for path in ("/", "/slides", "/viewer.js", "/wrong/slides"):
        assert fetch(root + path)[0] == fetch(root + path, "{}")[0] == 403
    _, page, headers = fetch(f"{root}/old/", Accept="text/html")
    assert headers["Content-Type"].startswith("text/html")
    assert b"earlier start of the viewer" in page
    for path in ("../slides.csv", "%2e%2e/slides.csv", "../server.py", SOURCES, "scores.csv"):
        assert fetch(viewer.url + path)[0] == fetch(f"{slide}/{path}")[0] == 404
    for path in ("label/0/0/0", "slide/0/3/0", "slide/-1/0/0", "nuclei/9/0/0", "heat-1/0/0/0"):
        assert fetch(f"{slide}/{path}")[0] == 404
    for url in (viewer.url, f"{slide}/report.html", f"{slide}/slide/0/0/0"):
        status, _, headers = fetch(url)
        assert status == 200
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        assert not any(name.startswith("Access-Control") for name in headers)


def test_stain_classes_and_patches_lie_where_score_put_them(viewer, cohort):
    classes = ki67dask.open_pyramid(cohort / "tumour" / "stain_classes.ome.zarr")
    stored = classes.read(Box(512, 512, 1024, 777))[..., 0]
    shown = pixels(f"{address(viewer)}/classes/0/1/1")
    for number, colour in ((2, NEGATIVE_STAIN), (3, POSITIVE_STAIN)):
        assert (stored == number).any()
        np.testing.assert_array_equal((shown == (*colour, 255)).all(axis=2), stored == number)
    patches = pd.read_csv(cohort / "tumour" / "patches.csv").query("patch_px == 224")
    patches = patches[patches.enough_cover].sort_values("pixel_percent")
    heat = pixels(f"{address(viewer)}/patches-224/2/0/0")
    greens = heat[patches.y.astype(int) // 4 + 5, patches.x.astype(int) // 4 + 5, 1].tolist()
    assert greens == sorted(greens)  # as viridis rises
    assert greens[0] < greens[-1]


def test_results_do_not_say_where_a_scored_slide_is(cohort):
    files = [cohort / SOURCES, *filter(lambda p: p.is_file(), (cohort / "tumour").rglob("*"))]
    assert not [file for file in files if b"Jane-Doe" in file.read_bytes()]


def test_a_moved_slide_is_found_by_its_likeness_and_a_changed_one_is_not_shown(
    scene, score, tmp_path
):
    slide = save(tmp_path / "study" / "a.png", scene.rgb[:300, :400])
    score(slide, mpp=0.5, out="study/out", method="nuclei")
    study = (tmp_path / "study").rename(tmp_path / "renamed")
    out, slide = study / "out", study / "a.png"
    assert about(out)["layers"] == ["slide", "nuclei", "heat-100", "heat-250"]

    with ki67dask.view(out, browser=False) as viewer:
        url = address(viewer)
        assert "slide" in read(f"{url}/about")["layers"]
        shutil.copy(slide, tmp_path / "moved.png")
        save(slide, scene.rgb[300:600, :400])
        assert fetch(f"{url}/edits", '{"kind": "cutoff", "dab_od": 0.5}')[0] == 422
        assert "has changed since it was scored" in read(f"{url}/about")["notices"][0]
        assert fetch(f"{url}/slide/0/0/0")[0] == 404
    slide.rename(study / "other.png")
    assert "no longer at" in about(out)["notices"][0]
    assert "None of the files" in about(out, slides=study)["notices"][0]
    assert "slide" in about(out, slides=tmp_path)["layers"]


def test_results_that_a_later_run_outdates_are_not_shown(scene, score, tmp_path):
    slide = save(tmp_path / "a.png", scene.rgb[:300, :400])
    score(slide, mpp=0.5, method="pixels")
    with ki67dask.view(tmp_path / "out", browser=False) as viewer:
        old = address(viewer)
        assert read(f"{old}/about")["layers"] == ["slide", "classes", "patches-224", "patches-600"]
        flip = '{"kind": "flip", "x": 5, "y": 5}'
        assert "No nuclei were counted" in read(f"{old}/edits", flip)["error"]
        save(slide, scene.rgb[300:600, :400])
        assert score(slide).status == "failed"  # for its pixel size, which leaves the old files
        assert fetch(f"{old}/about")[0] == 410
        assert read(f"{address(viewer)}/about")["layers"] == ["slide"]
        assert fetch(f"{address(viewer)}/report.html")[0] == 404


def test_results_of_release_0_1_0_open_once_their_slide_is_given():
    released = Path(__file__).parents[1] / "released" / "0.1.0"
    results = released / "results"
    assert "do not say where rendered.jpg is" in about(results)["notices"][0]
    row = pd.read_csv(results / "scores.csv").iloc[0]
    with ki67dask.view(results, slides=released / "manifest.csv", browser=False) as viewer:
        url = address(viewer)
        layers = read(f"{url}/about")["layers"]
        assert {"slide", "nuclei", "classes", "heat-100", "patches-224"} <= set(layers)
        assert all(pixels(f"{url}/{layer}/0/0/0")[..., 3].any() for layer in layers)
        marks = read(f"{url}/nuclei?x1=9999&y1=9999")["columns"]["mark"]
        assert (marks.count(1), marks.count(0)) == (row.positive, row.negative)
        assert "score the slide again to edit" in read(f"{url}/about")["not_editable"]


def test_a_wrong_folder_or_a_port_in_use_is_explained(viewer, cohort, tmp_path):
    for folder, options, message in [
        (tmp_path / "absent", {}, "holds no results"),
        (cohort / "tumour", {}, "one slide's folder"),
        (cohort, {"slides": tmp_path / "absent"}, "no file or folder"),
        (cohort, {"port": urlsplit(viewer.url).port}, "Cannot listen"),
    ]:
        with pytest.raises(UsageError, match=message):
            ki67dask.view(folder, browser=False, **options)


def test_the_command_prints_its_address_and_ends_cleanly_at_ctrl_c(cohort):
    command = [sys.executable, "-m", "ki67dask", "view", cohort, "--no-browser"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            assert fetch(run.stdout.readline().split()[-1])[0] == 200
            run.send_signal(signal.SIGINT)
            assert (run.communicate(timeout=60)[1], run.returncode) == ("", 0)
        finally:
            run.kill()
