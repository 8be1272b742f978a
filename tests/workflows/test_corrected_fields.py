import shutil

import numpy as np
import pytest
import shapely

import ki67dask
from ki67dask import UsageError
from ki67dask.cell_types import IMMUNE, NOT_TUMOUR, STROMAL, TUMOUR, Reason
from ki67dask.report.corrected_fields import corrected_fields_geojson
from ki67dask.scoring.marks import read_marks
from ki67dask.scoring.nuclei_table import MEASURED
from ki67dask.slides.drawn_on import tag_for
from ki67dask.workflows.train import open_marked
from tests.scenes import render, save_marked_set

FIELD = shapely.box(8, 8, 330, 250)


def test_the_marks_reader_gets_every_type_and_stain_and_every_field(tmp_path):
    nuclei = np.zeros(6, MEASURED)
    nuclei["x"], nuclei["y"], nuclei["area_um2"] = np.arange(10, 70, 10), 5, np.nan
    nuclei["cell_type"], nuclei["positive"] = [0, 0, 1, 2, 3, 0], [1, 0, 1, 0, 1, 1]
    nuclei["reason"] = [0, Reason.REGION, *[Reason.NOT_TUMOUR] * 3, Reason.PEN]
    fields = [shapely.box(0, 0, 55, 10), shapely.box(5, 0, 70, 10), shapely.box(0, 50, 10, 60)]
    (tmp_path / "a.geojson").write_text(corrected_fields_geojson(fields, nuclei, {}))
    marks = read_marks(tmp_path / "a.geojson", ["a"])["a"]
    assert marks.points.xy[:, 0].tolist() == [10, 20, 30, 40, 50]
    assert marks.points.positive.tolist() == [1, 0, 1, 0, 1]
    assert marks.types.tolist() == [TUMOUR, TUMOUR, IMMUNE, STROMAL, NOT_TUMOUR]
    assert marks.region.area.area == 70 * 10 + 10 * 10


def test_train_and_evaluate_take_the_corrected_fields_of_a_results_folder(client, tmp_path):
    scenes = [render((256, 384), seed=n, positive_share=0.3, tumour_cover=1) for n in range(3)]
    manifest, _ = save_marked_set(tmp_path / "slides", scenes, patients="pqr")
    out, model = tmp_path / "results", tmp_path / "lab"
    ki67dask.score(manifest, out, settings=ki67dask.Settings(method="nuclei"), client=client)

    def correct(number):
        """As a lab would that calls every nucleus positive."""
        xy = scenes[number].truth.xy
        xy = xy[shapely.intersects_xy(FIELD, *xy.T)]
        nuclei = np.zeros(len(xy), MEASURED)
        nuclei["x"], nuclei["y"], nuclei["positive"] = *xy.T, True
        tag = tag_for(ki67dask.open_slide(manifest.with_name(f"s{number}.png")))
        text = corrected_fields_geojson([FIELD], nuclei, tag)
        (out / f"s{number}" / "corrected_fields.geojson").write_text(text)
        return len(xy)

    for given, wanted in ((out, "No field"), (manifest, "POINTS"), (out / "s0", "one slide's")):
        with pytest.raises(UsageError, match=wanted):
            ki67dask.train(given, out=model)
    counts = [correct(0)]
    with pytest.raises(UsageError, match="two patients"):
        ki67dask.train(out, out=model)
    counts.append(correct(2))
    assert [
        (one.name, one.patient, one.slide.mpp, len(one.marks.types))
        for one in open_marked(out, None, mpp=None)
    ] == [("s0", "p", (0.5, 0.5), counts[0]), ("s2", "r", (0.5, 0.5), counts[1])]
    result = ki67dask.train(out, out=model, steps=1, device="cpu")
    assert result["split_by"] == "patient"
    assert result["held_out_marks"] in counts

    moved = shutil.move(tmp_path / "slides", tmp_path / "moved")
    with pytest.raises(UsageError, match=r"s0: The slide is no longer.*--slides"):
        ki67dask.evaluate(out, client=client)
    figures = ki67dask.evaluate(out, slides=moved, client=client)
    assert [one["marked_percent"] for one in figures["images"]] == [100, 100]
    assert figures["pooled"]["class_blind"]["f1"] > 0.9
