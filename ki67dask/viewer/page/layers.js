// The layers' switches, which are also the legend.

import { MARKS, drawMark, hideMarks } from "./marks.js";
import { STYLES, filterOutlines, stroke } from "./outlines.js";
import { ask, now, on } from "./session.js";
import { setLayer, stage } from "./stage.js";
import { byId, element, fill } from "./words.js";

// These are kept from slide to slide.
const switched = new Set(["nuclei", "types", "left-out", "hotspot", "region", "flag", "dabs", "core", "map"]);
const opacity = { classes: 0.65, heat: 0.6, map: 0.5 };
const chosen = { heat: null, map: null }; // the layer that each of these switches shows
let bare = false;

const MARKS_OF = { nuclei: [0, 1], types: [2, 3, 4], "left-out": [5] };
const SWITCH_OF = { roi: "region", include: "region", exclude: "region", field: "dabs", type: "dabs" };
const isOn = (name) => !bare && switched.has(name);
const choices = (name) => (name === "heat" ? now.results.heat_maps : now.slide.maps) ?? {};

function key(text, draw, width = 14) {
  const canvas = element("canvas", { width: 2 * width, height: 28 });
  const pen = canvas.getContext("2d");
  pen.setTransform(2, 0, 0, 2, width, 14);
  draw(pen);
  return element("span", { className: "key" }, canvas, text);
}

const markKeys = (name) => MARKS_OF[name].map((n) => key(MARKS[n].name, (pen) => drawMark(pen, MARKS[n], 4.5)));
const line = (kind, text) => key(text, (pen) => stroke(pen, new Path2D("M-14 0H14"), STYLES[kind]), 28);
const square = (text, colour) => key(text, (pen) => drawMark(pen, { shape: "M-1-1H1V1H-1Z", colour }, 6));

function apply() {
  const pictured = now.slide.layers.includes("slide");
  const wanted = { classes: now.slide.layers.includes("classes") && "classes", ...chosen };
  const shown = Object.entries(wanted).filter(([name, layer]) => pictured && layer && isOn(name));
  for (const layer of [...stage.layers.keys()].filter((name) => /^(classes|heat|patches|map)/.test(name))) {
    if (!shown.some(([, own]) => own === layer)) setLayer(layer, false);
  }
  for (const [name, layer] of shown) {
    setLayer(layer, { opacity: opacity[name], query: name === "heat" ? { of: now.results.revision } : {} });
  }
  hideMarks(Object.keys(MARKS_OF).flatMap((name) => (isOn(name) ? [] : MARKS_OF[name])));
  filterOutlines((kind) => isOn(SWITCH_OF[kind.split("-")[0]] ?? kind.split("-")[0]));
  byId("bare").ariaPressed = bare;
}

export function switchOn(name, on = true) {
  switched[on ? "add" : "delete"](name);
  bare = false;
  showSwitches();
}

/** `keys` is its legend, which for a layer with an opacity goes under it. */
function switchFor(name, title, keys) {
  const checked = switched.has(name);
  const box = element("input", { type: "checkbox", name, checked, onchange: () => switchOn(name, box.checked) });
  const label = element("label", {}, box, title);
  if (!(name in opacity)) return element("div", { className: "layer" }, label, element("span", {}, keys()));
  const slider = element("input", {
    type: "range", min: 0.1, max: 1, step: 0.05, value: opacity[name], ariaLabel: `Opacity: ${title}`,
    oninput: () => {
      opacity[name] = slider.valueAsNumber;
      apply();
    },
  });
  return element("div", { className: "layer" }, label, checked && [slider, element("div", { className: "detail" }, keys())]);
}

/** A choice among the maps of one switch, and the chosen one's scale. */
function mapLegend(name) {
  const scale = element("div", { className: "quiet" });
  ask(`${now.slide.id}/${chosen[name]}/scale`).then(({ top, colours, keys = [], note }) => {
    const ramp = top && element("div", { className: "ramp" });
    if (top) ramp.style.background = `linear-gradient(90deg, ${colours.map((rgb) => `rgb(${rgb})`)})`;
    const ends = top && element("div", { className: "ends" }, [0, top / 2, top].map((value) => element("span", {}, `${value}%`)));
    fill(scale, ramp, ends, keys.map(([text, rgb]) => square(text, `rgb(${rgb})`)), element("div", {}, note));
  }, (error) => fill(scale, error.message));
  const onchange = ({ target }) => {
    chosen[name] = target.value;
    showSwitches();
  };
  const options = Object.entries(choices(name)).map(([value, title]) => new Option(title, value, false, value === chosen[name]));
  return [element("select", { ariaLabel: "What the map shows", onchange }, options), scale];
}

function showSwitches() {
  const { slide, results, edits } = now;
  const kinds = new Set([...slide.layers, ...results.features.map(({ properties }) => properties.metadata.kind)]);
  for (const name in chosen) chosen[name] = chosen[name] in choices(name) ? chosen[name] : Object.keys(choices(name))[0];
  const outlined = (kind, title) => kinds.has(kind) && switchFor(kind, title, () => line(kind));
  const focused = document.activeElement.closest("#layers [name]")?.name;
  fill(
    byId("layers"),
    kinds.has("nuclei") && [
      switchFor("nuclei", "Nuclei", () => markKeys("nuclei")),
      switchFor("types", "Other cells", () => markKeys("types")),
      switchFor("left-out", "Nuclei left out", () => markKeys("left-out")),
    ],
    kinds.has("classes") && switchFor("classes", "Stain classes", () => [square("brown (DAB)", "#ffb000"), square("blue (haematoxylin)", "#005496")]),
    chosen.heat && switchFor("heat", "Heat map", () => mapLegend("heat")),
    chosen.map && switchFor("map", "Other maps", () => mapLegend("map")),
    outlined("tumour", "Tumour area"),
    outlined("hotspot", "Hot spots"),
    (edits || kinds.has("roi")) && switchFor("region", "Regions", () => (edits ? [line("include", "in"), line("exclude", "out")] : line("roi"))),
    edits?.figures && switchFor("dabs", "Dabs and corrected fields", () => line("field")),
    results.array && switchFor("core", "Cores", () => line("core")),
    outlined("piece", "Tissue pieces"),
    outlined("flag", "Flags"),
  );
  if (focused) byId("layers").querySelector(`[name=${focused}]`)?.focus();
  apply();
}

on("results", showSwitches);
byId("bare").onclick = () => {
  bare = !bare;
  if (now.slide) apply();
};
