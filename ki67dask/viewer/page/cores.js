// A microarray: the choice of its placing, and its cores, which can be rejected, accepted or moved.

import { outlineOf, paintOutlines, showOutlines } from "./outlines.js";
import { now, on, save } from "./session.js";
import { jumpTo } from "./stage.js";
import { addTool, canEdit } from "./tools.js";
import { byId, element, fill, link, percent, quiet } from "./words.js";

const STATUSES = { too_little_tumour: "too little tumour", no_score: "no score" };
let tried = null; // the placing that is shown, and not yet chosen
let grip = null; // the core that is being moved, and where it is now

const array = () => now.results?.array;
const placed = () => (array()?.cores ?? []).filter(({ x }) => x !== undefined);
const titleOf = ({ core, patient, label }) => [core, patient || label].filter(Boolean).join(" · ");
const figureOf = ({ status, ki67_percent: index, pixel_percent: ratio }) => (
  status === "scored" ? percent(index ?? ratio) : (STATUSES[status] ?? status)
);

function circle([x, y], radius, kind, label) {
  const ring = Array.from({ length: 49 }, (_, n) => [x + radius * Math.sin(n * Math.PI / 24), y - radius * Math.cos(n * Math.PI / 24)]);
  return outlineOf({ type: "Polygon", coordinates: [ring] }, kind, label);
}

function outlineOfCore(core) {
  const kind = { scored: "core", missing: "core-missing" }[core.status] ?? "core-out";
  return circle([core.x, core.y], core.radius, kind, [core.core, core.patient || core.label, figureOf(core)]);
}

function coreAt([x, y]) {
  const reach = (core) => Math.hypot(core.x - x, core.y - y) / core.radius;
  return placed().filter((core) => reach(core) <= 1).sort((a, b) => reach(a) - reach(b))[0];
}

const saveCore = ({ core }, change) => save({ kind: "core", core, arrangement: array().arrangement, ...change });

for (const [verdict, hint] of [
  ["rejected", "Click a core to keep it from its patient. A second click takes that back."],
  ["accepted", "Click a doubtful core, or one with little tumour, to count it. A second click takes that back."],
]) {
  addTool(verdict, {
    hint,
    click(at) {
      const core = coreAt(at);
      if (core) saveCore(core, { verdict: now.edits.cores[verdict].includes(core.core) ? null : verdict });
    },
  });
}
addTool("move", {
  hint: "Drag a circle on to the core that it belongs to.",
  press(at) {
    const core = coreAt(at);
    grip = core && { core, start: at, to: [core.x, core.y] };
    return Boolean(grip);
  },
  drag([x, y]) {
    grip.to = [grip.core.x + x - grip.start[0], grip.core.y + y - grip.start[1]];
  },
  release() {
    const { core, to } = grip;
    if (Math.hypot(to[0] - core.x, to[1] - core.y) > core.radius / 10) saveCore(core, { to });
    grip = null;
  },
  paint: (pen, view) => grip && paintOutlines(pen, view, [circle(grip.to, grip.core.radius, "include")]),
});

function showPlacings({ placing, placings }) {
  const options = placings.map(({ name }) => new Option(name, name, false, name === (tried?.name ?? placing)));
  fill(byId("placing"), options);
  byId("placings").hidden = !placings.length || (placing && placings.length === 1);
  byId("placing-note").textContent = (tried ?? placings.find(({ name }) => name === placing))?.description ?? "";
  byId("use-placing").disabled = !tried || !canEdit();
}

function showCores() {
  byId("cores").hidden = !array();
  if (!array()) return showOutlines("cores", []);
  const { cores, placing, placings, radius } = array();
  tried = placings.find(({ name }) => name === tried?.name && name !== placing) ?? (placing ? null : placings[0]);
  showPlacings(array());
  const trial = ({ core, patient, label }) => circle(tried.places[core], radius, "core-out", [core, patient || label]);
  showOutlines("cores", tried ? cores.map(trial) : placed().map(outlineOfCore));
  byId("core-tools").hidden = Boolean(tried) || !placing;
  const unscored = placed().filter(({ status }) => status !== "scored");
  fill(byId("unscored-cores"), unscored.map((core) => element(
    "li",
    { title: core.message ?? "" },
    link(titleOf(core), () => jumpTo(outlineOfCore(core).box)),
    quiet(figureOf(core), "span"),
  )));
}

on("slide", () => (tried = null));
on("results", showCores);
byId("placing").onchange = ({ target }) => {
  tried = { name: target.value };
  showCores();
};
byId("use-placing").onclick = () => save({ kind: "placing", name: tried.name });
