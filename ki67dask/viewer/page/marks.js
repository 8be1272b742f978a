// The marks on nuclei. From afar they are specks in tiles; close up, they are drawn here.
// Kinds differ in shape as well as in hue.

import { ask, now, on } from "./session.js";
import { addPainter, frame, repaint, setLayer, stage } from "./stage.js";
import { say } from "./words.js";

// By the server's number for each. The shapes are SVG paths, about 2 wide.
export const MARKS = [
  { name: "negative", colour: "#56b4e9", shape: "M-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0" },
  { name: "positive", colour: "#ffb000", shape: "M0-1.4L1.4 0L0 1.4L-1.4 0Z" },
  { name: "immune", colour: "#cc79a7", shape: "M0-1.2L1.1 .8H-1.1Z" },
  { name: "stromal", colour: "#009e73", shape: "M-1.2-.6H1.2V.6H-1.2Z" },
  { name: "normal", colour: "#006070", shape: "M-.4-1.2H.4V-.4H1.2V.4H.4V1.2H-.4V.4H-1.2V-.4H-.4Z" },
  { name: "not counted", colour: "#fff", shape: "M0-.4L.8-1.2L1.2-.8L.4 0L1.2 .8L.8 1.2L0 .4L-.8 1.2L-1.2 .8L-.4 0L-1.2-.8L-.8-1.2Z" },
];
const MARK_UM = 1.5; // a mark's radius: small enough to leave the nucleus's own colour in sight
const FARTHEST_UM = 1.0; // to a pixel of the screen, for marks
let hidden = ""; // the numbers of the marks that are switched off
let near = null; // the nuclei in and around the view, and what was asked for to get them
let asking = false;

const umPerPx = () => now.slide.mpp[0] / frame().zoom;
export const isClose = () => Boolean(now.slide?.layers.includes("nuclei")) && umPerPx() <= FARTHEST_UM && !near?.too_many;
const stateAsked = () => ({ trial: now.preview.trial ?? "", revision: now.edits?.revision ?? "" });

export function hideMarks(numbers) {
  hidden = numbers.join("");
  refresh();
}

/** A mark, centred on the pen's origin. */
export function drawMark(pen, { shape, colour }, radius) {
  const path = new Path2D();
  path.addPath(new Path2D(shape), new DOMMatrix().scale(radius));
  Object.assign(pen, { fillStyle: colour, strokeStyle: "#141414", lineWidth: Math.max(radius / 5, 0.5) }).fill(path);
  pen.stroke(path);
}

function markOf(row) {
  const { mark, called, dab_od: dab } = near.columns;
  const { cutoff } = now.preview;
  return cutoff && mark[row] <= 1 && !called[row] ? Number(dab[row] >= cutoff) : mark[row];
}

/** The nucleus whose mark is nearest to a place, if that is on it. */
export function nucleusAt([atX, atY]) {
  if (!isClose() || !near?.columns) return null;
  const { x, y } = near.columns;
  let [best, least] = [null, Math.max(4, 7 * umPerPx()) / now.slide.mpp[0]];
  for (let row = 0; row < x.length; row++) {
    const distance = Math.abs(x[row] - atX) < least && Math.hypot(x[row] - atX, y[row] - atY);
    if (distance !== false && distance < least && !hidden.includes(markOf(row))) [best, least] = [row, distance];
  }
  if (best === null) return null;
  const own = Object.fromEntries(Object.entries(near.columns).map(([name, column]) => [name, column[best]]));
  const positive = own.mark <= 1 ? markOf(best) === 1 : own.positive === 1;
  return { ...own, positive, cell_type: near.types[own.cell_type], reason: near.reasons[own.reason] };
}

async function fetchNear() {
  const { x, y, right, bottom } = frame();
  const { id } = now.slide;
  const state = JSON.stringify(stateAsked());
  const covers = near && near.x0 <= x && near.y0 <= y && near.x1 >= right && near.y1 >= bottom;
  const retry = near?.too_many && right - x < (near.x1 - near.x0) / 2;
  if (asking || umPerPx() > FARTHEST_UM || (covers && !retry && near.state === state)) return;
  const margin = (right - x) / 8;
  const box = { x0: x - margin, y0: y - margin, x1: right + margin, y1: bottom + margin };
  asking = true;
  const found = await ask(`${id}/nuclei?${new URLSearchParams({ ...box, ...stateAsked() })}`).catch((error) => {
    if (!error.lost) say("failure", error.message);
    return near ?? {};
  });
  asking = false;
  if (id === now.slide.id) near = { ...found, ...box, state };
  refresh();
}

function refresh() {
  if (!now.slide?.layers.includes("nuclei") || !now.slide.layers.includes("slide")) return;
  const { cutoff } = now.preview;
  const specks = !isClose() && hidden.length < MARKS.length;
  setLayer("nuclei", specks && { query: { ...stateAsked(), hidden, ...(cutoff && { cutoff }) } });
  if (stage.viewer.world.getItemCount()) fetchNear();
  repaint();
}

function paint(pen, view) {
  if (view.pane !== stage || !isClose() || !near?.columns) return;
  const radius = Math.min(Math.max(MARK_UM / umPerPx(), 2), 9);
  const side = Math.ceil(3.4 * radius * devicePixelRatio);
  const stamps = MARKS.map((mark) => {
    const own = new OffscreenCanvas(side, side).getContext("2d");
    own.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, side / 2, side / 2);
    drawMark(own, mark, radius);
    return own.canvas.transferToImageBitmap();
  });
  const { x, y } = near.columns;
  const size = side / devicePixelRatio;
  for (let row = 0; row < x.length; row++) {
    const [left, top] = view.onScreen([x[row], y[row]]);
    const seen = left > -size && top > -size && left < view.width + size && top < view.height + size;
    if (seen && !hidden.includes(markOf(row))) pen.drawImage(stamps[markOf(row)], left - size / 2, top - size / 2, size, size);
  }
}

addPainter("marks", paint);
on("slide", () => (near = null));
on("edits preview", refresh);
for (const event of ["viewport-change", "resize"]) stage.viewer.addHandler(event, refresh);
stage.viewer.world.addHandler("add-item", () => setTimeout(refresh));
