"""The viewer's page in headless Chromium, at a laptop's size."""

from contextlib import contextmanager

import cv2
import numpy as np
from playwright.sync_api import expect

SETTLED = """async () => {
  const { panes, frame } = await import("./stage.js");
  const viewers = () => panes.filter(({ box }) => !box.hidden).map(({ viewer }) => viewer);
  const layers = () => viewers().flatMap(({ world }) => (
    Array.from({ length: world.getItemCount() }, (_, n) => world.getItemAt(n))
  ));
  const ready = () => layers().length && layers().every((layer) => layer.getFullyLoaded());
  for (let calm = 0, end = Date.now() + 60000; calm < 8; ) {
    await new Promise(requestAnimationFrame);
    calm = ready() && !viewers().some((one) => one.isAnimating()) ? calm + 1 : 0;
    if (Date.now() > end) throw new Error("The picture did not load.");
  }
  return frame();
}"""
expect.set_options(timeout=30_000)


@contextmanager
def opened(browser, url, **options):
    """It fails a test in which the page errs, breaks its policy or asks for anything outside."""
    context = browser.new_context(viewport={"width": 1366, "height": 650}, **options)
    page, faults, asked = context.new_page(), [], []
    context.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
    try:
        page.goto(url)
        yield page
    finally:
        context.close()
    assert not faults
    assert [
        url for url in asked if not url.startswith(("http://127.0.0.1:", "data:", "blob:"))
    ] == []


def on_screen(page, points, pane="#stage"):
    """Where places on the slide are in the window."""
    frame, stage = page.evaluate(SETTLED), page.locator(pane).bounding_box()
    return (np.array(points) - (frame["x"], frame["y"])) * frame["zoom"] + (stage["x"], stage["y"])


def picture(page):
    return cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR_RGB).astype(
        int
    )


def colours_at(page, points):
    x, y = on_screen(page, points).astype(int).T
    return picture(page)[y, x]


def drag(page, points):
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point, steps=2)
    page.mouse.up()


def jump(page, x, y):
    page.evaluate(SETTLED)
    page.evaluate("box => import('./stage.js').then((stage) => stage.jumpTo(box))", [x, y, x, y])


def edits_made(page, count):
    expect(page.locator("#history li:has(button)")).to_have_count(count)
