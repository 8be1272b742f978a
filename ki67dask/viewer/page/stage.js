// The deep-zoom picture, in one pane or two: its tiled layers, what is painted over them, and the
// scale bar. Both panes are in the pixels of the open slide.

import { ask, now, on } from "./session.js";
import { byId, say } from "./words.js";

const LAYER_ORDER = ["slide", "other", "classes", "map", "nuclei", "heat", "patches"];
const PAINT_ORDER = ["outlines", "marks", "labels", "tool", "pointer", "tip"];

function paneIn(box) {
  const viewer = OpenSeadragon({
    element: box.firstChild,
    drawer: "canvas",
    showNavigationControl: false,
    gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    clickDistThreshold: 8,
    clickTimeThreshold: 800,
    animationTime: 0.4,
    zoomPerScroll: 1.35,
    minZoomImageRatio: 0.7,
    imageLoaderLimit: 4, // A browser makes six connections, and some are kept for edits.
    maxTilesPerFrame: 4,
    maxImageCacheCount: 400,
    timeout: 120000,
  });
  // Letters are the tools' keys, and the outlines would not turn or flip with the picture.
  viewer.addHandler("canvas-key", (event) => (event.preventDefaultAction = /^[a-z]$/i.test(event.originalEvent.key)));
  viewer.addHandler("update-viewport", paintAll);
  viewer.addHandler("tile-load-failed", explainFailure);
  return { box, viewer, canvas: box.querySelector(":scope > canvas"), layers: new Map() };
}

export const [stage, otherPane] = ["stage", "other"].map((id) => paneIn(byId(id)));
export const panes = [stage, otherPane];
const { viewport } = stage.viewer;
const painters = new Map();
let due = false;
let asking = false;
let lastZoom = 1;
let shown = null; // the slide whose layers are in the panes

function arrange({ viewer, layers }) {
  const rank = (name) => LAYER_ORDER.indexOf(name.split("-")[0]);
  for (const [, layer] of [...layers].sort(([a], [b]) => rank(a) - rank(b))) {
    for (const image of layer.images) {
      viewer.world.setItemIndex(image, viewer.world.getItemCount() - 1);
      image.setOpacity(layer.opacity);
    }
  }
}

/** A new edition of a layer's tiles, which takes the place of the old once it has loaded. */
function addEdition(pane, name, layer) {
  const { id, width, height, tile_px: tileSize, top_zoom: top } = shown;
  const [{ world }, { query }] = [pane.viewer, layer];
  const photograph = ["slide", "other"].includes(name);
  const retire = (images) => images.forEach((image) => world.removeItem(image));
  pane.viewer.addTiledImage({
    tileSource: {
      width, height, tileSize, minLevel: 0, maxLevel: top,
      getTileUrl: (level, x, y) => `${id}/${name}/${top - level}/${x}/${y}?${query}`,
      hasTransparency: () => !photograph,
    },
    opacity: 0,
    immediateRender: !photograph, // Coarser specks must not show through while finer ones load.
    minPixelRatio: photograph ? 0.5 : 0.7 * devicePixelRatio, // A speck has one size on any screen.
    success({ item }) {
      if (pane.layers.get(name) !== layer || layer.query !== query) return retire([item]);
      retire(layer.images.splice(1)); // those that were overtaken while they loaded
      layer.images.push(item);
      item.addOnceHandler("fully-loaded-change", () => retire(layer.images.splice(0, layer.images.indexOf(item))));
      if (pane === stage && world.getItemCount() === 1) viewport.goHome(true);
      arrange(pane);
    },
  });
}

/** Show a layer with an `opacity`, and a `query` for its tiles; or with `false`, take it away. */
export function setLayer(name, wanted, pane = stage) {
  const layer = pane.layers.get(name) ?? { images: [] };
  if (!wanted) {
    pane.layers.delete(name);
    return layer.images.splice(0).forEach((image) => pane.viewer.world.removeItem(image));
  }
  const [query, opacity] = [`${new URLSearchParams(wanted.query)}`, wanted.opacity ?? 1];
  const before = { ...layer };
  pane.layers.set(name, Object.assign(layer, { query, opacity }));
  if (query !== before.query) addEdition(pane, name, layer);
  if (opacity !== before.opacity) arrange(pane);
}

on("slide", () => {
  const again = shown?.id === now.slide.id && viewport.getBounds();
  shown = now.slide;
  for (const pane of panes) {
    pane.viewer.close();
    pane.layers.clear();
  }
  if (again) stage.viewer.world.addOnceHandler("add-item", () => setTimeout(() => viewport.fitBounds(again, true)));
  const closest = Math.max(4, (shown.mpp[0] ?? 0) / 0.08); // screen pixels to one of the slide's
  for (const { viewer } of panes) viewer.viewport.maxZoomLevel = Math.max((closest * shown.width) / 400, 4);
  repaint();
});
on("changes", () => {
  // While the overview is made, its blurred tiles are fetched again now and then.
  if (shown.layers.includes("slide")) setLayer("slide", { query: { made: Math.floor(8 * now.changes.progress) } });
});

async function explainFailure({ tile }) {
  const url = tile.getUrl();
  if (asking || !url.startsWith(shown.id)) return;
  asking = true; // An image does not tell why it failed.
  const response = await fetch(url).catch(() => null);
  if (response?.status === 422) await ask(url).catch((error) => say("failure", error.message));
  asking = false;
}

/** The part of the slide that is in view, and how many screen pixels one of its pixels covers. */
export function frame() {
  const { x, y, width, height } = viewport.getBounds(true);
  const side = shown?.width || 1;
  const zoom = viewport.getContainerSize().x / (width * side);
  return { x: x * side, y: y * side, right: (x + width) * side, bottom: (y + height) * side, zoom };
}

export function onSlide({ x, y }) {
  const view = frame();
  return [view.x + x / view.zoom, view.y + y / view.zoom].map((place) => Math.round(place * 10) / 10);
}

/** On the screen. */
export const apartPx = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) * lastZoom;

export function jumpTo([x0, y0, x1, y1]) {
  const margin = Math.max(0.12 * Math.max(x1 - x0, y1 - y0), 30 / (shown.mpp[0] ?? 1) - (x1 - x0) / 2);
  const sides = [x0 - margin, y0 - margin, x1 - x0 + 2 * margin, y1 - y0 + 2 * margin];
  viewport.fitBoundsWithConstraints(new OpenSeadragon.Rect(...sides.map((side) => side / shown.width)));
}

/** `paint(pen, view)` draws over each pane, whenever anything moves. */
export const addPainter = (name, paint) => painters.set(name, paint);

export function repaint() {
  if (!due) requestAnimationFrame(() => due && paintAll());
  due = true;
}

function paintAll() {
  const { x, y, zoom } = frame();
  [due, lastZoom] = [false, zoom];
  const onScreen = (place) => [(place[0] - x) * zoom, (place[1] - y) * zoom];
  const pictured = Boolean(shown?.layers.includes("slide")); // Marks with no tissue cannot be checked.
  for (const pane of panes.filter(({ box }) => !box.hidden)) {
    const { clientWidth: width, clientHeight: height } = pane.canvas;
    [pane.canvas.width, pane.canvas.height] = [width, height].map((side) => Math.round(side * devicePixelRatio));
    const pen = pane.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const name of pictured ? PAINT_ORDER : []) painters.get(name)?.(pen, { pane, width, height, onScreen });
  }
  showScale(pictured && shown.mpp[0] / zoom);
}

function showScale(umPerPx) {
  const bar = byId("scale");
  bar.hidden = !umPerPx;
  if (bar.hidden) return;
  const power = 10 ** Math.floor(Math.log10(160 * umPerPx));
  const um = power * [5, 2, 1].find((factor) => factor * power <= 160 * umPerPx);
  bar.firstChild.style.width = `${um / umPerPx}px`;
  bar.firstChild.textContent = um >= 1000 ? `${um / 1000} mm` : `${um} µm`;
}

byId("zoom-in").onclick = () => viewport.zoomBy(2).applyConstraints();
byId("zoom-out").onclick = () => viewport.zoomBy(0.5).applyConstraints();
byId("whole").onclick = () => viewport.goHome();
