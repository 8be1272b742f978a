// Looking at one nucleus and correcting it, the cut-off, and fields that are fully corrected.

import { isClose, nucleusAt } from "./marks.js";
import { ask, change, inTurn, now, on, save } from "./session.js";
import { sketchTool } from "./sketch.js";
import { addPainter, stage } from "./stage.js";
import { addTool, hand } from "./tools.js";
import { byId, element, fill, quiet, say, several } from "./words.js";

const WHY_NOT = {
  pen: "under pen",
  pigment: "under pigment",
  blur: "out of focus",
  region: "outside the region",
  control: "on a suspected control",
  not_tumour: "not tumour",
  off_tissue: "alone, off the tissue",
  deleted: "deleted by a reviewer",
};
const TYPES = { immune: "lymphocyte or other immune cell", normal: "normal epithelium", stromal: "stromal cell" };
const USUAL_CUTOFF = 0.2;
let pointer = null; // in the window
let curve = null; // the figures at each cut-off, for one revision

function showTip() {
  const nucleus = pointer && hand.at && !hand.tool?.press && nucleusAt(hand.at);
  byId("tip").hidden = !nucleus;
  if (!nucleus) return;
  const { positive, cell_type: type, area_um2: area, dab_od: dab, reason, called } = nucleus;
  const measures = [area >= 0 && `${(2 * Math.sqrt(area / Math.PI)).toFixed(1)} µm across`, dab !== -1 && `DAB ${dab.toFixed(2)}`];
  fill(
    byId("tip"),
    element("strong", {}, positive ? "Positive" : "Negative"), ` · ${TYPES[type] ?? type}`,
    quiet([...measures, called && "set by a reviewer"].filter(Boolean).join(" · "), "div"),
    reason in WHY_NOT && element("div", { className: "fault" }, `Left out: ${WHY_NOT[reason]}`),
  );
  Object.assign(byId("tip").style, { left: `${pointer.clientX + 16}px`, top: `${Math.min(pointer.clientY + 16, innerHeight - 80)}px` });
}

stage.box.addEventListener("pointermove", (event) => {
  pointer = event;
  showTip();
});
stage.box.addEventListener("pointerleave", () => (pointer = null));
addPainter("tip", showTip); // The nucleus under the pointer may have changed.

function clickTool(hint, editAt) {
  return {
    hint,
    click(at) {
      if (!isClose()) return say("failure", "Zoom in until each nucleus has its own mark.");
      const edit = editAt(at, nucleusAt(at));
      if (edit) save(edit);
    },
  };
}

addTool("flip", clickTool("Click a nucleus to turn it from positive to negative, or back.",
  (_, own) => own && { kind: "flip", x: own.x, y: own.y, positive: !own.positive }));
addTool("delete", clickTool("Click a mark that is not on a nucleus.",
  (_, own) => own && { kind: "delete", x: own.x, y: own.y }));
for (const call of ["positive", "negative"]) {
  addTool(`add-${call}`, clickTool(`Click a ${call} tumour nucleus that has no mark, or that has the wrong one.`,
    ([x, y]) => ({ kind: "add", x, y, positive: call === "positive" })));
}
addTool("field", sketchTool(() => "field", (area) => save({ kind: "field", area }), "Choose an area where every mark is right."));

function showCutoff() {
  const cutoff = now.preview.cutoff ?? now.edits?.cutoff;
  byId("cutoff").value = cutoff ?? USUAL_CUTOFF;
  byId("cutoff-value").textContent = cutoff ? cutoff.toFixed(2) : "model's calls";
  byId("no-cutoff").hidden = now.edits?.cutoff === now.edits?.own_cutoff;
}

function previewCutoff(cutoff) {
  change({ preview: { cutoff, figures: curve?.[cutoff.toFixed(2)] } });
}

function fetchCurve() {
  curve = null;
  if (byId("nuclei-tab").hidden || !now.edits?.figures) return;
  const { edits } = now;
  ask(`${now.slide.id}/cutoffs`).then((found) => {
    if (edits !== now.edits) return;
    curve = found;
    if (now.preview.cutoff) previewCutoff(now.preview.cutoff);
  }, () => {}); // The slider then moves the index when it is let go.
}

byId("cutoff").oninput = ({ target }) => previewCutoff(target.valueAsNumber);
byId("cutoff").onchange = async ({ target }) => {
  const cutoff = target.valueAsNumber;
  await save({ kind: "cutoff", dab_od: cutoff });
  inTurn(() => now.preview.cutoff === cutoff && change({ preview: {} }));
};
byId("no-cutoff").onclick = () => save({ kind: "cutoff", dab_od: null });
addEventListener("tab", fetchCurve);
on("edits preview", showCutoff);
on("edits", () => {
  fetchCurve();
  const fields = now.edits?.areas.filter(({ kind }) => kind === "field").length;
  byId("fields").textContent = `${fields ? several(fields, "field") : "No field"} on this slide. ki67dask train learns from these.`;
});
