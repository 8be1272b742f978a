// The deep-zoom picture: tiled layers, the scale bar, and places in the slide's own pixels.

import { byId } from "./words.js";

export const viewer = OpenSeadragon({
  element: byId("stage"),
  drawer: "canvas",
  showNavigationControl: false,
  gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
  animationTime: 0.4,
  zoomPerScroll: 1.35,
  minZoomImageRatio: 0.7,
  imageLoaderLimit: 5, // A browser makes six connections, and one is kept for counting.
  maxTilesPerFrame: 4,
  maxImageCacheCount: 400,
  timeout: 120000,
});
const { viewport } = viewer;
const ORDER = ["slide", "classes", "left", "types", "nuclei", "heat", "patches"];
const images = new Map(); // by layer; null while it is being added
let slide = null;
let wanted = new Map();

// The outlines would not turn or flip with the picture.
viewer.addHandler("canvas-key", (event) => {
  if (/^[rf]$/i.test(event.originalEvent.key)) event.preventDefaultAction = true;
});

function tilesOf(layer) {
  const [finest, top] = slide.zooms;
  const finer = layer === "slide" ? 0 : -finest;
  const { id } = slide;
  const edition = slide.edition ?? 0;
  return {
    width: slide.width * 2 ** finer,
    height: slide.height * 2 ** finer,
    tileSize: slide.tile_px,
    minLevel: 0,
    maxLevel: top + finer,
    getTileUrl: (level, x, y) => `${id}/${layer}/${top - level}/${x}/${y}?${edition}`,
    hasTransparency: () => layer !== "slide",
  };
}

function add(layer, added) {
  const own = slide;
  viewer.addTiledImage({
    tileSource: tilesOf(layer),
    opacity: 0,
    // Coarser marks must not show through while finer ones load.
    immediateRender: layer !== "slide",
    minPixelRatio: layer === "slide" ? 0.5 : 0.7,
    success: ({ item }) => (own === slide ? added(item) : viewer.world.removeItem(item)),
  });
}

function arrange() {
  const rank = (layer) => ORDER.indexOf(layer.split("-")[0]);
  const ready = [...images].filter(([, image]) => image).sort(([a], [b]) => rank(a) - rank(b));
  for (const [layer, image] of ready) {
    viewer.world.setItemIndex(image, viewer.world.getItemCount() - 1);
    image.setOpacity(wanted.get(layer) ?? 0);
  }
}

/** Show these layers, at these opacities, and no others. */
export function showLayers(opacities) {
  wanted = opacities;
  for (const layer of wanted.keys()) {
    if (images.has(layer)) continue;
    images.set(layer, null);
    add(layer, (image) => {
      images.set(layer, image);
      if (viewer.world.getItemCount() === 1) viewport.goHome(true);
      arrange();
    });
  }
  arrange();
}

/** Fetch the slide's tiles again, under the old ones until they have come. */
export function renewSlide() {
  const old = images.get("slide");
  slide.edition = (slide.edition ?? 0) + 1;
  add("slide", (image) => {
    images.set("slide", image);
    image.addOnceHandler("fully-loaded-change", () => {
      for (let index = viewer.world.getIndexOfItem(image) - 1; index >= 0; index--) {
        viewer.world.removeItem(viewer.world.getItemAt(index));
      }
    });
    if (old) viewer.world.setItemIndex(old, 0);
    arrange();
  });
}

export function open(about) {
  viewer.close();
  images.clear();
  slide = about;
  if (slide) {
    const closest = Math.max(4, (slide.mpp[0] ?? 0) / 0.1); // screen pixels to one of the slide's
    viewport.maxZoomLevel = Math.max((closest * slide.width) / viewport.getContainerSize().x, 4);
  }
  showScale();
}

/** A screen pixel is at (x, y) + its place / zoom, in the slide's pixels. */
export function frame() {
  const bounds = viewport.getBounds(true);
  const width = slide?.width ?? 1;
  return { x: bounds.x * width, y: bounds.y * width, zoom: viewport.getContainerSize().x / (bounds.width * width) };
}

export function jumpTo([x0, y0, x1, y1]) {
  const margin = 0.12 * Math.max(x1 - x0, y1 - y0, 200);
  const sides = [x0 - margin, y0 - margin, x1 - x0 + 2 * margin, y1 - y0 + 2 * margin];
  viewport.fitBoundsWithConstraints(new OpenSeadragon.Rect(...sides.map((side) => side / slide.width)));
}

function showScale() {
  const bar = byId("scale");
  bar.hidden = !slide?.mpp[0];
  if (bar.hidden) return;
  const umPerPx = slide.mpp[0] / frame().zoom;
  const power = 10 ** Math.floor(Math.log10(160 * umPerPx));
  const um = power * [5, 2, 1].find((factor) => factor * power <= 160 * umPerPx);
  bar.firstChild.style.width = `${um / umPerPx}px`;
  bar.firstChild.textContent = um >= 1000 ? `${um / 1000} mm` : `${um} µm`;
}

viewer.addHandler("update-viewport", showScale);
byId("zoom-in").onclick = () => viewport.zoomBy(2).applyConstraints();
byId("zoom-out").onclick = () => viewport.zoomBy(0.5).applyConstraints();
byId("whole").onclick = () => viewport.goHome();
