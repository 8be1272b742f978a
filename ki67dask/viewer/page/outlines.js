// Outlines over the picture. Each kind has its own dash and its name, as well as its colour.

import { addPainter, repaint, stage } from "./stage.js";

export const STYLES = {
  piece: { colour: "#009e73", dash: [2, 5], width: 2, casing: "#fff" },
  tumour: { colour: "#c80000", dash: [], width: 1.5, casing: "#fff" },
  roi: { colour: "#cc00a0", dash: [], width: 2, casing: "#fff" },
  region: { colour: "#cc00a0", dash: [9, 5], width: 2, casing: "#fff" },
  flag: { colour: "#d55e00", dash: [11, 4, 2, 4], width: 2.5, casing: "#fff" },
  "type-0": { colour: "#c80000", dash: [], width: 1.5, casing: "#fff", shade: "#c8000018" },
  "type-1": { colour: "#b5408a", dash: [5, 3], width: 1.5, casing: "#fff", shade: "#b5408a18" },
  "type-2": { colour: "#007a58", dash: [2, 3], width: 1.5, casing: "#fff", shade: "#007a5818" },
  "type-3": { colour: "#006070", dash: [9, 3], width: 1.5, casing: "#fff", shade: "#00607018" },
  "core-missing": { colour: "#6b6b6b", dash: [2, 5], width: 1.5, casing: "#fff" },
  "core-out": { colour: "#b34a00", dash: [7, 5], width: 2, casing: "#fff" },
  core: { colour: "#007a58", dash: [], width: 2, casing: "#fff" },
  field: { colour: "#007a58", dash: [], width: 2, casing: "#fff" },
  hotspot: { colour: "#f0e442", dash: [], width: 2, casing: "#141414", ink: "#141414" },
  include: { colour: "#005a94", dash: [], width: 2.5, casing: "#fff" },
  exclude: { colour: "#141414", dash: [7, 5], width: 2.5, casing: "#fff", shade: "#14141455" },
};
// A flag in many small parts would hide the tissue under its own lines.
const SCATTERED = { colour: "#d55e00b0", dash: [], width: 0.75, casing: "transparent", shade: "#d55e0020" };
const groups = new Map();
let isShown = () => true;

export function ringsOf({ type, coordinates, geometries }) {
  if (geometries) return geometries.flatMap(ringsOf);
  return { Polygon: coordinates, MultiPolygon: coordinates.flat() }[type] ?? [];
}

export function outlineOf(geometry, kind, label) {
  const rings = ringsOf(geometry);
  const box = [Infinity, Infinity, -Infinity, -Infinity];
  let summit = null;
  for (const [x, y] of rings.flat()) {
    if (y < box[1]) summit = [x, y];
    box[0] = Math.min(box[0], x);
    box[1] = Math.min(box[1], y);
    box[2] = Math.max(box[2], x);
    box[3] = Math.max(box[3], y);
  }
  return { rings, box, summit, kind, label };
}

export function showOutlines(group, outlines) {
  groups.set(group, outlines);
  repaint();
}

/** `shown(kind)` says which kinds are drawn. */
export function filterOutlines(shown) {
  isShown = shown;
  repaint();
}

export function stroke(context, path, { colour, dash, width, casing }) {
  context.lineJoin = "round";
  for (const [style, lineWidth, lineDash] of [[casing, width + 2, []], [colour, width, dash]]) {
    Object.assign(context, { strokeStyle: style, lineWidth }).setLineDash(lineDash);
    context.stroke(path);
  }
}

/** Without what is off the screen or finer than its pixels, since dashing that is slow. */
function pathsOf(outline, { onScreen, width, height }) {
  const [edge, area] = [new Path2D(), new Path2D()];
  const side = ([x, y]) => (x < -9) | ((x > width + 9) << 1) | ((y < -9) << 2) | ((y > height + 9) << 3);
  for (const ring of outline.rings) {
    let last = onScreen(ring[0]);
    edge.moveTo(...last);
    area.moveTo(...last);
    ring.forEach((corner, index) => {
      const next = onScreen(corner);
      if (index < ring.length - 1 && Math.abs(next[0] - last[0]) + Math.abs(next[1] - last[1]) < 2) return;
      if (side(last) & side(next)) edge.moveTo(...next);
      else edge.lineTo(...next);
      area.lineTo(...next);
      last = next;
    });
  }
  return [edge, area];
}

function writeLabel(pen, { label, kind, box, summit }, { onScreen, width }, taken) {
  const [x, y] = onScreen(summit);
  const widthOf = (text) => pen.measureText(text).width + 10;
  // Of a label in parts, as many are written as fit across the outline.
  const parts = [label].flat().filter(Boolean);
  while (parts.length > 1 && widthOf(parts.join(" · ")) > 1.3 * (onScreen(box.slice(2))[0] - onScreen(box)[0])) parts.pop();
  const text = parts.join(" · ");
  const wide = widthOf(text);
  const [left, top] = [Math.min(Math.max(x - wide / 2, 0), width - wide), Math.max(y - 22, 0)];
  if (y < -2 || x < 0 || x > width) return;
  if (taken.some(([l, t, w]) => left < l + w && l < left + wide && Math.abs(t - top) < 19)) return;
  taken.push([left, top, wide]);
  pen.fillStyle = STYLES[kind].colour;
  pen.fillRect(left, top, wide, 19);
  pen.fillStyle = STYLES[kind].ink ?? "#fff";
  pen.fillText(text, left + 5, top + 14);
}

export function paintOutlines(pen, view, outlines) {
  for (const outline of outlines) {
    const style = outline.kind === "flag" && outline.rings.length > 12 ? SCATTERED : STYLES[outline.kind];
    const [edge, area] = pathsOf(outline, view);
    pen.fillStyle = style.shade ?? "transparent";
    if (style.shade) pen.fill(area, "evenodd");
    stroke(pen, edge, style);
  }
}

/** The first of a kind, and the last kind, come first: on top, with first claim to a label's room. */
function inView({ pane, onScreen, width, height }) {
  const order = Object.keys(STYLES);
  return [...groups.values()].flat().filter(({ kind, box }) => {
    const [[x0, y0], [x1, y1]] = [onScreen(box), onScreen(box.slice(2))];
    return isShown(kind) && (pane === stage || kind !== "flag") && x1 > 0 && y1 > 0 && x0 < width && y0 < height;
  }).sort((a, b) => order.indexOf(b.kind) - order.indexOf(a.kind));
}

addPainter("outlines", (pen, view) => paintOutlines(pen, view, inView(view).reverse()));
addPainter("labels", (pen, view) => {
  const taken = [];
  pen.font = "600 12px system-ui, sans-serif";
  for (const outline of inView(view)) {
    if (outline.label) writeLabel(pen, outline, view, taken);
  }
});
