from ki67dask.scoring.patients import patient_rows


def slide(name, patient, positive=None, negative=None, status="scored"):
    counts = {"positive": positive, "negative": negative, "pixel_percent": None, "wanted": name}
    return {"slide": name, "patient": patient, "status": status, "settings_id": "s"} | counts


def test_the_mean_weighs_cores_alike_and_the_pool_nuclei():
    (row,) = patient_rows(
        [slide("a", "P1", 50, 50), slide("b", "p1", 90, 810), slide("c", "P1", status="failed")]
    )
    assert (row["mean_ki67_percent"], row["pooled_ki67_percent"]) == (30, 14)
    assert (row["slides"], row["slides_counted"], row["message"]) == (3, 2, "No index for c.")


def test_slides_of_no_known_patient_are_not_pooled_and_007_is_not_7():
    rows = patient_rows([slide("a", who, 1, 99) for who in ("", "NA", "n/a", "007", "7")])
    assert [row["patient"] for row in rows] == ["007", "7"]


def test_a_patient_has_no_figure_until_all_their_slides_are_finished():
    (row,) = patient_rows([slide("a", "1", 50, 50), slide("b", "1", status="waiting")])
    assert (row["mean_ki67_percent"], row["pooled_ki67_percent"]) == (None, None)
