"""First view, tile times and memory of the viewer, on a slide of 5 million nuclei.

python benchmarks/viewer.py FOLDER [--one-level]

The slide repeats one rendered field. Its results are that field's, repeated, so nothing large is
scored; they have no class map. The first view is timed in Chromium, which must be on the PATH.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from urllib.request import urlopen

import cv2
import imagecodecs
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from playwright.sync_api import sync_playwright

import ki67dask
from ki67dask.cohort.sources import SOURCES
from ki67dask.synthetic.slide import render_slide

FIELD_PX, TILE_PX = 2048, 512
LOADED = """async () => {
  const { viewer: { world } } = await import("./stage.js");
  const layers = () => Array.from({ length: world.getItemCount() }, (_, n) => world.getItemAt(n));
  while (layers().length < 2 || !layers().every((layer) => layer.getFullyLoaded())) {
    await new Promise(requestAnimationFrame);
  }
}"""


def write_slide(path: Path, field: np.ndarray, repeats: int, factors: tuple[int, ...]) -> None:
    @cache
    def tile(factor: int, x: int, y: int) -> bytes:
        small = cv2.resize(field, (FIELD_PX // factor,) * 2, interpolation=cv2.INTER_AREA)
        wide = np.tile(small, (math.ceil(TILE_PX / len(small)),) * 2 + (1,))
        return imagecodecs.jpeg8_encode(wide[y : y + TILE_PX, x : x + TILE_PX].copy(), level=80)

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for factor in factors:
            period = FIELD_PX // factor
            starts = [start % period for start in range(0, repeats * period, TILE_PX)]
            file.write(
                (tile(factor, x, y) for y in starts for x in starts),
                shape=(repeats * period, repeats * period, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                subfiletype=int(factor > 1),
                metadata=None,
            )


def make_results(folder: Path, nuclei: int, factors: tuple[int, ...]) -> None:
    field, slide, out = folder / "field.tif", folder / "slide.tif", folder / "results"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(out, ignore_errors=True)
    render_slide(field, (FIELD_PX, FIELD_PX), margin=0)
    ki67dask.score(field, out, settings=ki67dask.Settings(method="nuclei"), workers=1)
    own = out / "field"
    found = pq.read_table(own / "nuclei.parquet")
    repeats = math.ceil(math.sqrt(nuclei / len(found)))
    with pq.ParquetWriter(own / "nuclei.parquet", found.schema) as file:
        for row, column in np.ndindex(repeats, repeats):
            x, y = found["x"].to_numpy() + column * FIELD_PX, found["y"].to_numpy() + row * FIELD_PX
            file.write_table(found.set_column(0, "x", pa.array(x)).set_column(1, "y", pa.array(y)))
    write_slide(slide, ki67dask.open_slide(field).read(), repeats, factors)

    record, status = (json.loads((own / f"{n}.json").read_text()) for n in ("record", "status"))
    record["slide"] |= {"width": repeats * FIELD_PX, "height": repeats * FIELD_PX}
    status["contents"] = ki67dask.open_slide(slide).content_hash
    status["row"] |= {name: status["row"][name] * repeats**2 for name in ("positive", "negative")}
    (own / "record.json").write_text(json.dumps(record))
    (own / "status.json").write_text(json.dumps(status))
    (out / SOURCES).unlink()


def timed(url: str, body: bytes | None = None) -> tuple[float, bytes]:
    began = time.monotonic()
    with urlopen(url, body) as response:
        content = response.read()
    return time.monotonic() - began, content


def measure(url: str) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        began = time.monotonic()
        page.goto(url)
        page.evaluate(LOADED)
        print(f"first view, with nuclei: {time.monotonic() - began:.1f} s")
        browser.close()
    (row,) = json.loads(timed(f"{url}slides")[1])["slides"]
    url += row["id"]
    while json.loads(timed(f"{url}/progress")[1])["progress"] < 1:
        time.sleep(0.2)
    print(f"overview complete by: {time.monotonic() - began:.1f} s")
    about = json.loads(timed(f"{url}/about")[1])
    side, rng, times = about["width"], np.random.default_rng(0), []
    print(f"{side:,} px a side, {row['positive'] + row['negative']:,} nuclei")

    for layer in ("slide", "nuclei", "heat-250"):
        for zoom in range(0 if layer == "slide" else about["zooms"][0], about["zooms"][1] + 1):
            for x, y in rng.integers(math.ceil(side / 2**zoom / TILE_PX), size=(8, 2)):
                times.append((layer, 1000 * timed(f"{url}/{layer}/{zoom}/{x}/{y}")[0]))
    table = pd.DataFrame(times, columns=["tile", "ms"]).groupby("tile", sort=False).ms
    print(table.agg(["median", "max"]).round().to_string())

    turn = np.linspace(0, 2 * np.pi, 1000)
    ring = side * (0.5 + 0.45 * np.column_stack([np.cos(turn), np.sin(turn)]))
    drawing = {"features": [{"geometry": {"type": "Polygon", "coordinates": [ring.tolist()]}}]}
    seconds, content = timed(f"{url}/count", json.dumps(drawing).encode())
    count = json.loads(content)
    print(f"a region of {count['positive'] + count['negative']:,} nuclei: {seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the slide for later runs")
    parser.add_argument("--nuclei", type=int, default=5_000_000)
    parser.add_argument("--one-level", action="store_true", help="a file with no lower levels")
    options = parser.parse_args()

    factors = (1,) if options.one_level else (1, 4, 16, 64)
    folder = options.folder / f"{options.nuclei}-nuclei-{len(factors)}-levels"
    if not (folder / "slide.tif").exists():
        make_results(folder, options.nuclei, factors)
    command = [sys.executable, "-m", "ki67dask", "view", folder / "results", "--no-browser"]
    began = time.monotonic()
    with psutil.Popen([*command, "--slides", folder / "slide.tif"], stdout=subprocess.PIPE) as view:
        try:
            url = view.stdout.readline().decode().split()[-1]
            print(f"address printed: {time.monotonic() - began:.1f} s")
            measure(url)
            status = Path(f"/proc/{view.pid}/status").read_text()
            print(f"server's peak memory: {int(status.split('VmHWM:')[1].split()[0]) >> 10} MiB")
        finally:
            view.terminate()


if __name__ == "__main__":
    main()
