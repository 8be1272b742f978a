"""Reviewing a microarray in the viewer's page."""

import pandas as pd
from playwright.sync_api import expect

import ki67dask
from tests.rendering.array import save_array
from tests.viewer.driving import drag, edits_made, on_screen, opened

SHARES = [[0.05, 0.3, 0.8], [0.3, "stroma", 0.05], [0.8, 0.3, None]]


def test_a_placing_and_verdicts_on_cores_reach_the_patients(browser, client, tmp_path):
    planned = save_array(tmp_path / "array.svs", SHARES, tilt=4, turns=2)
    at = {"ABC"[core.row] + str(core.column + 1): 2 * core.centre for core in planned}
    (tmp_path / "map.csv").write_text("P1,P2,P3\nP2,P4,P1\nP3,P5,P6\n")
    out = tmp_path / "out"

    def score(**options):
        ki67dask.score(
            tmp_path / "array.svs", out, tma=tmp_path / "map.csv", client=client, **options
        )
        return pd.read_csv(out / "cores.csv"), pd.read_csv(
            out / "patients.csv", index_col="patient"
        )

    assert set(score()[0].status) == {"unplaced"}
    with ki67dask.view(out, browser=False) as viewer, opened(browser, viewer.url) as page:
        page.get_by_label("Placing of the map").select_option("turned-180")
        page.get_by_text("Use this placing").click()
        expect(page.locator("#unscored-cores li")).to_have_count(2)
        page.get_by_text("Reject core").click()
        page.mouse.click(*on_screen(page, at["A1"]))
        page.get_by_text("Move core").click()
        lost = at["C2"] + (at["C2"] - at["C1"])
        drag(page, on_screen(page, [lost, at["C2"]]))
        edits_made(page, 3)
    reviewed = pd.read_csv(out / "cores.csv")
    cores, patients = score()
    pd.testing.assert_frame_equal(cores, reviewed)
    assert cores.status.tolist() == [
        *("rejected", "scored", "scored"),
        *("scored", "too_little_tumour", "scored"),
        *("scored", "missing", "scored"),
    ]
    assert patients.negative["P1"] == cores.negative[5]
    assert 24 < patients.pooled_ki67_percent["P6"] < 36

    with ki67dask.view(out, browser=False) as viewer, opened(browser, viewer.url) as page:
        page.get_by_label("Placing of the map").select_option("upright")
        page.get_by_text("Use this placing").click()
        expect(page.locator("#facts")).to_contain_text("another map or placing are not applied")
    assert "rejected" not in set(pd.read_csv(out / "cores.csv").status)
