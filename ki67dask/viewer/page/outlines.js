// Outlines over the picture. Each kind has its own dash and its name, as well as its colour.

import { frame, viewer } from "./stage.js";
import { byId } from "./words.js";

export const STYLES = {
  piece: { colour: "#009e73", dash: [2, 5], width: 2, casing: "#fff" },
  tumour: { colour: "#c80000", dash: [], width: 1.5, casing: "#fff" },
  roi: { colour: "#cc00a0", dash: [], width: 2, casing: "#fff" },
  region: { colour: "#cc00a0", dash: [9, 5], width: 2, casing: "#fff" },
  flag: { colour: "#d55e00", dash: [11, 4, 2, 4], width: 2.5, casing: "#fff" },
  hotspot: { colour: "#f0e442", dash: [], width: 3, casing: "#141414", ink: "#141414" },
  include: { colour: "#005a94", dash: [], width: 3, casing: "#fff" },
  exclude: { colour: "#141414", dash: [7, 5], width: 2.5, casing: "#fff", shade: "#14141455" },
};
const canvas = byId("outlines");
const pen = canvas.getContext("2d");
const groups = new Map();

function ringsOf({ type, coordinates, geometries }) {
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
  redraw();
}

export function stroke(context, path, { colour, dash, width, casing }) {
  context.lineJoin = "round";
  for (const [style, lineWidth, lineDash] of [[casing, width + 2, []], [colour, width, dash]]) {
    Object.assign(context, { strokeStyle: style, lineWidth }).setLineDash(lineDash);
    context.stroke(path);
  }
}

/** Without what is off the screen or finer than its pixels, since dashing that is slow. */
function pathsOf(outline, onScreen, width, height) {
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

function writeLabel({ label, kind }, [x, y], width, taken) {
  const wide = pen.measureText(label).width + 10;
  const [left, top] = [Math.min(Math.max(x - wide / 2, 0), width - wide), Math.max(y - 22, 0)];
  if (y < -2 || x < 0 || x > width) return;
  if (taken.some(([l, t, w]) => left < l + w && l < left + wide && Math.abs(t - top) < 19)) return;
  taken.push([left, top, wide]);
  pen.fillStyle = STYLES[kind].colour;
  pen.fillRect(left, top, wide, 19);
  pen.fillStyle = STYLES[kind].ink ?? "#fff";
  pen.fillText(label, left + 5, top + 14);
}

function redraw() {
  const { clientWidth: width, clientHeight: height } = canvas;
  const size = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.font = "600 12px system-ui, sans-serif";
  const view = frame();
  const onScreen = ([x, y]) => [(x - view.x) * view.zoom, (y - view.y) * view.zoom];
  const order = Object.keys(STYLES);
  const seen = [...groups.values()].flat().filter(({ box }) => {
    const [[x0, y0], [x1, y1]] = [onScreen(box), onScreen(box.slice(2))];
    return x1 > 0 && y1 > 0 && x0 < width && y0 < height;
  });
  // The first of a kind, and the last kind, come on top and have first claim to a label's room.
  seen.sort((a, b) => order.indexOf(b.kind) - order.indexOf(a.kind));
  for (const outline of seen.toReversed()) {
    const style = STYLES[outline.kind];
    const [edge, area] = pathsOf(outline, onScreen, width, height);
    pen.fillStyle = style.shade ?? "transparent";
    if (style.shade) pen.fill(area, "evenodd");
    stroke(pen, edge, style);
  }
  const taken = [];
  for (const outline of seen) {
    if (outline.label) writeLabel(outline, onScreen(outline.summit), width, taken);
  }
}

viewer.addHandler("update-viewport", redraw);
