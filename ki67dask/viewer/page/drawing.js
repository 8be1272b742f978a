// Regions that the user draws. The text that is counted is the text that is saved.

import { outlineOf, showOutlines } from "./outlines.js";
import { frame, jumpTo, viewer } from "./stage.js";
import { ask, byId, count, element, fill, indexOf, notice, quiet } from "./words.js";

const CLASSES = {
  include: { name: "Region*", color: [0, 90, 148] },
  exclude: { name: "Ignore*", color: [180, 180, 180] },
};
const NEAR_PX = 8;
const drawings = new Map(); // by slide: each state of its shapes, and the last that was saved
let slide = null;
let drawing = null;
let tool = "move";
let corners = []; // of the shape in hand
let press = null;

const shapes = () => drawing?.states.at(-1) ?? [];
const titleOf = ({ kind, number }) => `${kind === "include" ? "Include" : "Exclude"} ${number}`;
const runsRegion = () => slide.features.find(({ properties }) => properties.metadata.kind === "roi");

function geojson() {
  const features = shapes().map((shape) => ({
    type: "Feature",
    geometry: shape.geometry,
    properties: { objectType: "annotation", name: titleOf(shape), classification: CLASSES[shape.kind], metadata: slide.tag },
  }));
  return JSON.stringify({ type: "FeatureCollection", features });
}

function change(next) {
  drawing.states.push(next);
  refresh();
}

function addShape(kind, geometry) {
  const number = Math.max(0, ...shapes().map((shape) => shape.number)) + 1;
  const shape = { kind, geometry, number };
  change([...shapes(), { ...shape, outline: outlineOf(geometry, kind, titleOf(shape)) }]);
}

async function recount() {
  const [own, panel] = [shapes(), byId("drawn-figures")];
  const shown = slide;
  fill(panel, own.length > 0 && "Counting…");
  if (!own.length) return;
  const figures = await ask(`${slide.id}/count`, geojson()).catch(({ message }) => ({ message }));
  if (own !== shapes() || shown !== slide) return;
  const notes = [
    own.every(({ kind }) => kind === "exclude")
      ? "All of the slide but what is excluded."
      : figures.area_mm2 && `${Number(figures.area_mm2.toPrecision(3))} mm².`,
    figures.left_out && `${count(figures.left_out)} flagged nuclei in it stay left out.`,
  ];
  fill(panel, figures.message ?? indexOf(figures, "in the drawn region"), quiet(notes.filter(Boolean).join(" "), "div"),
    figures.caution && notice(figures.caution));
}

function refresh() {
  showOutlines("drawn", shapes().map(({ outline }) => outline));
  if (!slide) return;
  fill(byId("shapes"), shapes().map((shape) => element(
    "li",
    {},
    element("button", { onclick: () => jumpTo(shape.outline.box) }, titleOf(shape)),
    element("button", {
      ariaLabel: `Delete ${titleOf(shape)}`,
      onclick: () => change(shapes().filter((other) => other !== shape)),
    }, "Delete"),
  )));
  byId("undo").hidden = drawing.states.length < 2;
  byId("save").hidden = !shapes().length;
  byId("from-roi").hidden = shapes().some(({ kind }) => kind === "include") || !runsRegion();
  byId("saved").hidden = true;
  recount();
}

function showCorners(...pointer) {
  const line = { type: "Polygon", coordinates: [[...corners, ...pointer]] };
  showOutlines("in hand", corners.length ? [outlineOf(line, tool)] : []);
}

function finish() {
  if (corners.length >= 3) addShape(tool, { type: "Polygon", coordinates: [[...corners, corners[0]]] });
  corners = [];
  showCorners();
}

function choose(next) {
  [tool, corners, press] = [next, [], null];
  showCorners();
  for (const button of document.querySelectorAll("[data-tool]")) {
    button.ariaPressed = button.dataset.tool === tool;
  }
  byId("stage").classList.toggle("drawing", tool !== "move");
  byId("hint").hidden = tool === "move";
}

function undo() {
  if (corners.pop()) return showCorners();
  if (drawing.states.length > 1) drawing.states.pop();
  refresh();
}

function save() {
  const href = URL.createObjectURL(new Blob([geojson()], { type: "application/geo+json" }));
  // The browser numbers a download whose name is taken, or asks.
  element("a", { href, download: `${slide.row.folder}-region.geojson` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
  drawing.saved = shapes();
  const command = element("code", {}, "--roi FILE");
  fill(byId("saved"), "Sent to your downloads. Score this slide as before, with ", command,
    " or the manifest's roi column, to get this index into its report.");
  byId("saved").hidden = false;
}

function onSlide({ x, y }) {
  const view = frame();
  return [view.x + x / view.zoom, view.y + y / view.zoom].map((place) => Math.round(place * 10) / 10);
}

const apartPx = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) * frame().zoom;

viewer.addHandler("canvas-press", ({ position, originalEvent }) => {
  press = tool !== "move" && !originalEvent.shiftKey ? { at: onSlide(position), freehand: false } : null;
});
viewer.addHandler("canvas-drag", (event) => {
  if (!press) return;
  event.preventDefaultAction = true;
  const place = onSlide(event.position);
  if (!press.freehand && apartPx(place, press.at) > NEAR_PX) {
    press.freehand = true;
    corners.push(press.at);
  }
  if (press.freehand && apartPx(place, corners.at(-1)) >= 2) corners.push(place);
  showCorners();
});
viewer.addHandler("canvas-release", () => {
  if (!press) return;
  const { at, freehand } = press;
  press = null;
  // A second click on the first corner or the last, as in a double click, closes the shape.
  const again = corners.length > 0 && [corners[0], corners.at(-1)].some((end) => apartPx(at, end) < NEAR_PX);
  if (freehand || (again && corners.length >= 3)) finish();
  else if (!again) corners.push(at);
  showCorners();
});
viewer.addHandler("canvas-double-click", (event) => {
  event.preventDefaultAction = tool !== "move";
});
byId("stage").addEventListener("pointermove", ({ clientX, clientY }) => {
  const { left, top } = byId("stage").getBoundingClientRect();
  if (corners.length && !press) showCorners(onSlide({ x: clientX - left, y: clientY - top }));
});
addEventListener("keydown", (event) => {
  if (!slide || event.target === byId("filter")) return;
  if (event.key === "Enter" && corners.length) finish();
  else if (event.key === "Escape") choose(corners.length ? tool : "move");
  else if (event.key === "z" && (event.ctrlKey || event.metaKey)) undo();
  else return;
  event.preventDefault();
});
addEventListener("beforeunload", (event) => {
  const unsaved = ({ states, saved }) => states.at(-1).length > 0 && states.at(-1) !== saved;
  if ([...drawings.values()].some(unsaved)) event.preventDefault();
});
for (const button of document.querySelectorAll("[data-tool]")) {
  button.onclick = () => choose(button.dataset.tool);
}
byId("undo").onclick = undo;
byId("save").onclick = save;
byId("from-roi").onclick = () => addShape("include", runsRegion().geometry);

export function openDrawing(about) {
  slide = about;
  const name = slide?.row.slide;
  if (slide && !drawings.has(name)) drawings.set(name, { states: [[]], saved: null });
  drawing = drawings.get(name);
  byId("draw-panel").hidden = !slide;
  byId("relation").textContent = slide?.roi
    ? "This slide was scored inside a region. A drawing replaces that region, so nuclei outside it count again if you draw round them. Flags were raised only inside it."
    : "";
  choose("move");
  refresh();
}
