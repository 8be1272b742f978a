// Cell types: the brush and the lasso, and teaching from what they have marked.

import { STYLES } from "./outlines.js";
import { ask, change, inTurn, now, on, save, send } from "./session.js";
import { sketchTool } from "./sketch.js";
import { apartPx, frame } from "./stage.js";
import { addTool, choose, hand } from "./tools.js";
import { byId, count, element, every, fill, percent, quiet, several } from "./words.js";

const TITLES = ["Tumour", "Lymphocytes", "Stroma", "Normal epithelium"]; // by the server's numbers
let chosen = 0;
let line = []; // of the stroke in hand

const style = () => `type-${chosen}`;
const radiusPx = () => byId("brush-size").valueAsNumber;

function chooseType(number) {
  chosen = number;
  every("#types button").forEach((button, own) => (button.ariaPressed = own === number));
}

fill(byId("types"), TITLES.map((title, number) => {
  const onclick = () => {
    chooseType(number);
    if (!hand.tool) choose("brush");
  };
  const button = element("button", { onclick }, `${title} `, element("kbd", {}, `${number + 1}`));
  button.dataset.key = number + 1;
  button.style.borderLeft = `7px solid ${STYLES[`type-${number}`].colour}`;
  return button;
}));
chooseType(0);

addTool("lasso", sketchTool(style, (area) => save({ kind: "paint", area, cell_type: chosen }), "Choose cells of one type."));
addTool("brush", {
  hint: "Dab or paint over cells to give them the chosen type. Shift-drag moves the slide.",
  press(at) {
    line = [at];
    return true;
  },
  drag(at) {
    if (apartPx(at, line.at(-1)) >= radiusPx() / 4) line.push(at);
  },
  release() {
    save({ kind: "brush", line, radius_px: radiusPx() / frame().zoom, cell_type: chosen });
    line = [];
  },
  paint(pen, view) {
    const places = (line.length ? line : [hand.at]).filter(Boolean).map(view.onScreen);
    if (!places.length) return;
    const path = new Path2D(`M${places[0]}L${places.join(" ")}`);
    const strokeStyle = `${STYLES[style()].colour}66`;
    Object.assign(pen, { strokeStyle, lineWidth: 2 * radiusPx(), lineCap: "round", lineJoin: "round" }).setLineDash([]);
    pen.stroke(path);
  },
});

const startTrial = (path) => inTurn(async () => {
  byId("taught").textContent = "Teaching…";
  const trial = await ask(`${now.slide.id}/${path}`, "").finally(showTaught);
  const source = trial.slides ? `Taught by the dabs on ${several(trial.slides, "slide")}.` : "The model's own types.";
  fill(
    byId("trial-figures"),
    element("strong", {}, `${percent(trial.before.ki67_percent)} → ${percent(trial.after.ki67_percent)}`),
    ` on this slide, where ${several(trial.changed, "nucleus changes", "nuclei change")} type.`,
    quiet(`${source} Nothing is applied yet.`, "div"),
  );
  choose(null);
  showComparison(null);
  change({ preview: { trial: trial.trial, figures: trial.after } });
});

function showComparison(found) {
  const finished = found && found.done === found.total;
  byId("compare").hidden = Boolean(found);
  byId("apply-to-all").hidden = !finished;
  if (!found) return fill(byId("comparison"));
  const { done, total, regraded, moved, accepted, skipped, graded, points } = found;
  if (!finished) return fill(byId("comparison"), quiet(`${count(done)} of ${count(total)} slides tried…`), element("progress", { value: done, max: total }));
  byId("apply-to-all").textContent = `Apply to ${several(total - skipped.length, "slide")}`;
  const changes = graded ? "change category" : "gain or lose their score";
  fill(
    byId("comparison"),
    element("p", {}, element("strong", {}, `${count(regraded.length)} of ${several(total - skipped.length, "slide")} would ${changes}.`),
      ` ${count(moved)} would move by ${points} points or more.`, accepted > 0 && ` ${count(accepted)} accepted would need another look.`),
    regraded.map(([slide, before, after]) => quiet(`${slide}: ${before} → ${after}`, "div")),
    skipped.map(({ slide, why }) => element("div", { className: "quiet fault" }, `${slide} is left as it is. ${why}`)),
  );
}

async function compare() {
  const [{ id }, { trial }] = [now.slide, now.preview];
  let found = null;
  const step = (path, body) => inTurn(async () => (found = await ask(`${id}/${path}`, body)));
  for (let going = await step(`compare?trial=${trial}`, ""); going && trial === now.preview.trial; going = await step("comparison")) {
    showComparison(found.trial === trial ? found : null);
    if (found.done === found.total) return;
    await new Promise((resolve) => setTimeout(resolve, 300));
  }
}

function showTaught() {
  const file = now.edits?.taught;
  byId("unteach").hidden = !file;
  byId("taught").textContent = file ? `This slide has taught types. For later slides, give score --cell-types and the results folder's ${file}` : "";
}

const endTrial = () => now.preview.trial && change({ preview: {} });
byId("teach").onclick = () => startTrial("teach");
byId("unteach").onclick = () => startTrial("unteach");
byId("compare").onclick = compare;
byId("discard").onclick = endTrial;
for (const id of ["apply", "apply-to-all"]) byId(id).onclick = () => send(`${id}?trial=${now.preview.trial}`);
on("edits", () => {
  endTrial(); // Its figures were for the slide as it was.
  showTaught();
});
on("preview", () => {
  byId("trial").hidden = !now.preview.trial;
  byId("dabbing").hidden = Boolean(now.preview.trial);
});
// What is accepted must be what is seen.
on("preview", () => (byId("accept").disabled = Boolean(now.preview.figures) || byId("exclude").disabled));
