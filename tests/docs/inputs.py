"""Small rendered inputs, under the names that the manual's examples use."""

import numpy as np
import pandas as pd

from tests.rendering.array import save_array
from tests.rendering.liver import Liver, render_liver
from tests.rendering.pair import render_pair
from tests.scenes import feature, render, ring, save, save_geojson, save_marked_set
from tests.slides.writers import svs

SHARES = {"a": 0.1, "b": 0.3, "c": 0.6}


def write_inputs(folder):
    fields = {
        name: render((256, 320), seed=seed, positive_share=share, tumour_cover=1)
        for seed, (name, share) in enumerate(SHARES.items())
    }
    for name in ("slides", "validation"):
        (folder / name).mkdir()
    for name, field in fields.items():
        svs(folder / "validation" / f"{name}.svs", field.rgb)
    svs(folder / "slides" / "a.svs", fields["a"].rgb)
    svs(folder / "slide.svs", fields["b"].rgb)
    save(folder / "photos" / "photo.png", fields["b"].rgb.repeat(2, 0).repeat(2, 1))
    save_marked_set(folder, [fields["a"], fields["c"]])
    tables = {
        "study.xlsx": {"path": ["slides/a.svs"], "patient": "p"},
        "manual.xlsx": {"slide": list(SHARES), "ki67_percent": [100 * s for s in SHARES.values()]},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_excel(folder / name, index=False)

    svs(folder / "liver.svs", render_liver((640, 768), Liver())[0])
    tumour_and_stroma = [render((640, 384), tumour_cover=cover).rgb for cover in (1, 0)]
    svs(folder / "biopsy.svs", np.hstack(tumour_and_stroma))
    save_geojson(folder / "tumour.geojson", feature("Polygon", [ring(100, 100, 400, 400)], "Tumor"))

    save_array(folder / "array.svs", [[None, None, 0.3], [0.3, 0.3, 0.3]], turns=2)
    pd.DataFrame([["", "", "P1"], ["P1", "P2", "P2"]]).to_excel(folder / "map.xlsx")

    render_pair(folder / "he.svs", folder / "ki67.svs", (600, 600), seed=0, percent=45, mpp=1.05)
    (folder / "pairs.csv").write_text("he,ki67,patient\nhe.svs,ki67.svs,p\n")
