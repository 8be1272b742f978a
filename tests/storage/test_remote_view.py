import json
import os
from pathlib import Path
from urllib.request import urlopen

import ki67dask
from tests.slides import writers


def get(url):
    with urlopen(url) as response:
        return response.read()


def test_a_slide_and_its_results_in_a_bucket_can_be_viewed(scene, upload, client, tmp_path):
    slide = upload(writers.svs(tmp_path / "a.svs", scene.rgb[:300, :400]))
    out = slide.parent / "out"
    ki67dask.score(slide, out, client=client)
    noted = "".join(path.read_text() for path in Path(os.environ["XDG_STATE_HOME"]).rglob("*.json"))
    assert str(slide) in noted
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in noted
    with ki67dask.view(str(out), browser=False) as viewer:
        url = viewer.url + json.loads(get(f"{viewer.url}slides"))["slides"][0]["id"]
        layers = json.loads(get(f"{url}/about"))["layers"]
        assert {"slide", "nuclei", "classes"} <= set(layers)
        assert all(get(f"{url}/{layer}/0/0/0") for layer in layers)
