// The shapes that say what counts: drawn, imported, reshaped and deleted.

import { outlineOf, paintOutlines, ringsOf, showOutlines } from "./outlines.js";
import { ask, inTurn, now, on, openRow, save, send } from "./session.js";
import { sketchTool } from "./sketch.js";
import { apartPx, jumpTo } from "./stage.js";
import { addTool, hand } from "./tools.js";
import { byId, element, fill, link, percent, quiet } from "./words.js";

const GRIP_PX = 12; // on the screen, as is the next
const PULL_PX = 50; // Corners this near to the one that is dragged follow it.
let grip = null; // the shape that is being reshaped

const shapes = () => Object.entries(now.edits?.shapes ?? {});
const styleOf = (include) => (include ? "include" : "exclude");
const titleOf = ({ include, name }) => name || (include ? "Included" : "Left out");
const saveShape = (id, shape) => save({ kind: "shapes", shapes: { [id]: shape } });

function addShape(include, area) {
  const names = new Set(shapes().map(([, { name }]) => name));
  let number = 1;
  while (names.has(`Region ${number}`)) number++;
  saveShape(crypto.randomUUID(), { include, area, name: include ? `Region ${number}` : "" });
}

function showShapes() {
  const outlines = shapes().map(([, shape]) => outlineOf(shape.area, styleOf(shape.include), titleOf(shape)));
  showOutlines("shapes", outlines);
  fill(byId("shapes"), shapes().map(([id, shape], index) => {
    const own = now.results.features.find(({ properties }) => properties.name === shape.name);
    return element(
      "li",
      {},
      link(titleOf(shape), () => jumpTo(outlines[index].box)),
      own?.ki67_percent && quiet(percent(own.ki67_percent), "span"),
      link("Delete", () => saveShape(id, null), `Delete ${titleOf(shape)}`),
    );
  }));
  byId("download").disabled = !outlines.length;
}

/** The place on a shape's edge that is nearest to `at`, if it is within reach. */
function edgeNear(at) {
  let best = { distance: GRIP_PX };
  for (const [id, shape] of shapes()) {
    ringsOf(shape.area).forEach((ring, ringIndex) => {
      for (let side = 0; side < ring.length - 1; side++) {
        const [[x, y], [endX, endY]] = [ring[side], ring[side + 1]];
        const [dx, dy] = [endX - x, endY - y];
        const along = Math.min(Math.max(((at[0] - x) * dx + (at[1] - y) * dy) / (dx * dx + dy * dy) || 0, 0), 1);
        const place = [x + along * dx, y + along * dy];
        const distance = apartPx(at, place);
        if (distance < best.distance) best = { distance, id, shape, ringIndex, side, place };
      }
    });
  }
  return best.id && best;
}

addTool("reshape", {
  hint: "Drag the edge of a shape to move that part of it.",
  press(at) {
    const edge = edgeNear(at);
    if (!edge) return false;
    const shape = structuredClone(edge.shape);
    const ring = ringsOf(shape.area)[edge.ringIndex];
    let held = ring.slice(edge.side, edge.side + 2).find((corner) => apartPx(corner, edge.place) < GRIP_PX);
    if (!held) ring.splice(edge.side + 1, 0, (held = edge.place));
    const pulled = ring
      .map((corner) => ({ corner, from: [...corner], share: Math.cos((Math.PI / 2) * Math.min(apartPx(corner, held) / PULL_PX, 1)) ** 2 }))
      .filter(({ share }) => share > 0.001);
    grip = { id: edge.id, shape, pulled, start: at };
    return true;
  },
  drag(at) {
    for (const { corner, from, share } of grip.pulled) {
      for (const axis of [0, 1]) corner[axis] = from[axis] + share * (at[axis] - grip.start[axis]);
    }
  },
  release(at) {
    if (apartPx(at, grip.start) >= 2) saveShape(grip.id, grip.shape);
    grip = null;
  },
  paint(pen, view) {
    if (grip) return paintOutlines(pen, view, [outlineOf(grip.shape.area, styleOf(grip.shape.include))]);
    const edge = hand.at && edgeNear(hand.at);
    if (!edge) return;
    const [x, y] = view.onScreen(edge.place);
    Object.assign(pen, { fillStyle: "#fff", strokeStyle: "#141414", lineWidth: 1.5 }).setLineDash([]);
    pen.fillRect(x - 4, y - 4, 8, 8);
    pen.strokeRect(x - 4, y - 4, 8, 8);
  },
});
addTool("include", sketchTool(() => "include", (area) => addShape(true, area), "Choose an area to count."));
addTool("exclude", sketchTool(() => "exclude", (area) => addShape(false, area), "Choose an area to leave out."));

on("edits results", showShapes);
byId("import").onclick = () => byId("import-file").click();
byId("import-file").onchange = async ({ target }) => {
  const [file] = target.files;
  if (file) await send(`regions?${new URLSearchParams({ name: file.name })}`, file);
  target.value = "";
};
byId("download").onclick = () => inTurn(async () => {
  const text = JSON.stringify(await ask(`${now.slide.id}/region.geojson`));
  const href = URL.createObjectURL(new Blob([text], { type: "application/geo+json" }));
  element("a", { href, download: `${openRow().folder}-region.geojson` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
});
