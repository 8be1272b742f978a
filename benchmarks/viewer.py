"""First view, tiles, edits, teaching and memory of the viewer, on a slide of a million nuclei.

python benchmarks/viewer.py FOLDER [--one-level]

The slide repeats one rendered field, and is scored once. The page runs in Chromium, which must be
on the PATH. An edit is timed from the click until the page has painted its new count and marks.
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
import tifffile
from playwright.sync_api import Page, sync_playwright

import ki67dask
from ki67dask.synthetic.slide import render_slide

FIELD_PX, TILE_PX = 2048, 512
LOADED = """async () => {
  const { stage: { viewer } } = await import("./stage.js");
  const { world } = viewer;
  const layers = () => Array.from({ length: world.getItemCount() }, (_, n) => world.getItemAt(n));
  for (let calm = 0; calm < 2; ) {
    await new Promise(requestAnimationFrame);
    const ready = layers().length && layers().every((layer) => layer.getFullyLoaded());
    calm = ready && !viewer.isAnimating() ? calm + 1 : 0;
  }
}"""
# From the last release of the mouse or a key, to the frame after the nuclei in view have come.
TIMER = """() => {
  let began = 0;
  for (const name of ["pointerup", "keydown"]) {
    addEventListener(name, () => (began = performance.now()), true);
  }
  window.shown = () => new Promise((resolve) => {
    new PerformanceObserver((list, observer) => {
      if (!list.getEntries().some(({ name }) => name.includes("/nuclei?"))) return;
      observer.disconnect();
      const done = () => resolve((performance.now() - began) / 1000);
      requestAnimationFrame(() => requestAnimationFrame(done));
    }).observe({ type: "resource" });
  });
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
    field, slide = folder / "field.tif", folder / "slide.tif"
    folder.mkdir(parents=True, exist_ok=True)
    render_slide(field, (FIELD_PX, FIELD_PX), margin=0)
    found = len(ki67dask.detect_nuclei(ki67dask.prepare(ki67dask.open_slide(field))))
    repeats = math.ceil(math.sqrt(nuclei / found))
    write_slide(slide, ki67dask.open_slide(field).read(), repeats, factors)
    settings = ki67dask.Settings(guideline="net")
    ki67dask.score(slide, folder / "scored", mpp=0.5, settings=settings)


def timed(url: str) -> tuple[float, bytes]:
    began = time.monotonic()
    with urlopen(url) as response:
        content = response.read()
    return time.monotonic() - began, content


def time_edits(page: Page, side: int) -> None:
    """One straight after another, so that most meet the tables' update from the one before."""

    def stroke(*points: tuple[int, int]) -> None:
        page.mouse.move(*points[0])
        page.mouse.down()
        for point in points[1:]:
            page.mouse.move(*point)
        page.mouse.up()

    def timed_edit(name: str, key: str, *points: tuple[int, int]) -> None:
        if points:
            page.keyboard.press(key)
        page.evaluate("() => { window.waiting = shown(); }")
        stroke(*points) if points else page.keyboard.press(key)
        times.append((name, page.evaluate("() => waiting")))

    times: list[tuple[str, float]] = []
    page.keyboard.press("i")
    stroke((360, 90), (880, 90), (880, 600), (360, 600))
    box = [side / 2 - 500, side / 2 - 400, side / 2 + 500, side / 2 + 400]
    page.evaluate("box => import('./stage.js').then((stage) => stage.jumpTo(box))", box)
    page.evaluate(LOADED)
    page.evaluate(TIMER)
    page.get_by_text("All saved").wait_for()
    for turn in range(8):
        x = 300 + 70 * turn
        timed_edit("add a nucleus", "q", (x, 120))
        timed_edit("flip it", "f", (x, 120))
        timed_edit("brush", "12"[turn % 2], (x, 200), (x, 300))
        timed_edit("exclude an area", "e", (x, 400), (x + 50, 400), (x + 50, 500), (x, 500))
        timed_edit("undo", "Control+z")
        page.keyboard.press("Escape")
        time.sleep(0.5 * turn)
    began = time.monotonic()
    page.get_by_text("All saved").wait_for()
    print(f"tables and report, after a pause of 3.5 s: {time.monotonic() - began:.1f} s more")
    timed_edit("teach", "t")
    table = pd.DataFrame(times, columns=["edit", "s"]).groupby("edit", sort=False).s
    print(table.agg(["median", "max"]).round(2).to_string())


def measure(url: str) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 650})
        page.set_default_timeout(120_000)
        began = time.monotonic()
        page.goto(url)
        page.evaluate(LOADED)
        print(f"first view, with nuclei: {time.monotonic() - began:.1f} s")
        (row,) = json.loads(timed(f"{url}slides")[1])["slides"]
        url += row["id"]
        while (about := json.loads(timed(f"{url}/about")[1]))["progress"] < 1:
            time.sleep(0.2)
        print(f"overview complete by: {time.monotonic() - began:.1f} s")
        side, rng, times = about["width"], np.random.default_rng(0), []
        print(f"{side:,} px a side, {row['positive'] + row['negative']:,} tumour nuclei")
        time_edits(page, side)
        browser.close()
    for layer in ("slide", "nuclei", "heat-250"):
        for zoom in range(about["top_zoom"] + 1):
            for x, y in rng.integers(math.ceil(side / 2**zoom / TILE_PX), size=(8, 2)):
                times.append((layer, 1000 * timed(f"{url}/{layer}/{zoom}/{x}/{y}")[0]))
    table = pd.DataFrame(times, columns=["tile", "ms"]).groupby("tile", sort=False).ms
    print(table.agg(["median", "max"]).round().to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the slide for later runs")
    parser.add_argument("--nuclei", type=int, default=1_000_000)
    parser.add_argument("--one-level", action="store_true", help="a file with no lower levels")
    options = parser.parse_args()

    factors = (1,) if options.one_level else (1, 4, 16, 64)
    folder = options.folder / f"{options.nuclei}-nuclei-{len(factors)}-levels"
    if not (folder / "scored").exists():
        make_results(folder, options.nuclei, factors)
    shutil.rmtree(folder / "results", ignore_errors=True)
    shutil.copytree(folder / "scored", folder / "results")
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
