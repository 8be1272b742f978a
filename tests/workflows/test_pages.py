"""What the report and index.html tell a reader, on screen and on paper."""

import io
import re
from dataclasses import asdict
from datetime import date
from pathlib import Path

import pandas as pd
import pypdf

import ki67dask
from ki67dask.quality import flags
from ki67dask.report.cohort_page import FLAG_MEANINGS, cohort_page
from ki67dask.scoring.row import SlideScore
from tests.scenes import save


def printed(page):
    return [sheet.extract_text() for sheet in pypdf.PdfReader(io.BytesIO(page.pdf())).pages]


def test_a_report_names_its_patient_date_and_slide_on_paper(scene, client, browser, tmp_path):
    def run(patient):
        table = {"path": [str(image)], "slide": ['A"</style>1'], "patient": [patient]}
        return ki67dask.score(pd.DataFrame(table), out, mpp=0.5, client=client).folder[0]

    image, out = save(tmp_path / "a.png", scene.rgb[:400, :400]), tmp_path / "out"
    page, before = browser.new_page(), date.today()
    page.goto((report := out / run("wrong") / "report.html").as_uri())
    assert page.inner_text("#patient") == "wrong"
    assert any(f"report of {day}" in page.inner_text("body") for day in (before, date.today()))
    run("<b>right")
    page.reload()
    assert page.inner_text("#patient") == "<b>right"
    sheets = printed(page)
    assert len(sheets) > 1
    assert all('A"</style>1' in sheet for sheet in sheets)
    page.click("nav a")
    assert page.title() == "Ki67 cohort"
    ki67dask.score(image, out, mpp=0.4, client=client)
    assert not list(report.parent.glob("*-earlier-*"))


def test_the_index_explains_flags_sorts_grades_and_repeats_its_header(browser, tmp_path):
    figures = {"positive": 100, "negative": 900, "ki67_percent": 10, "ci_low": 8, "ci_high": 12}
    rows = [
        asdict(SlideScore(f"s{n}", "", "scored", **figures, guideline="breast", grade=grade))
        | {"pictured": False, "flags": "non_nuclear"}
        for n, grade in enumerate(["high", "low", "intermediate"] * 30)
    ]
    (tmp_path / "index.html").write_text(cohort_page(rows, [], []))
    page = browser.new_page()
    page.goto((tmp_path / "index.html").as_uri())
    assert "non-nuclear Much of the brown" in page.inner_text("#meanings")
    page.click("th button:text-is('Grade')")
    grades = page.locator("#slides td:nth-child(8)").all_inner_texts()
    assert list(dict.fromkeys(grades)) == ["low", "intermediate", "high"]
    sheets = [sheet for sheet in printed(page) if re.search(r"s\d", sheet)]
    assert len(sheets) > 2
    assert all("Patient" in sheet for sheet in sheets)


def test_every_flag_has_a_meaning():
    names = set(re.findall(r'Flag\(\s*"(\w+)"', Path(flags.__file__).read_text()))
    assert len(names) >= 8
    assert {name.replace("_", "-") for name in names} <= FLAG_MEANINGS.keys()
