// The layers' switches, which are also the legend, and the list of places to jump to.

import { STYLES, outlineOf, showOutlines, stroke } from "./outlines.js";
import { jumpTo, showLayers } from "./stage.js";
import { ask, byId, count, element, fill, percent, quiet } from "./words.js";

const on = new Set(["nuclei", "types", "left-out", "hotspot", "region", "flag"]); // kept from slide to slide
const opacity = { classes: 0.65, heat: 0.6 };
const PLACES = { hotspot: "Hot spots", flag: "Flags", region: "Regions", piece: "Tissue pieces" };
let slide = null;
let outlines = [];
let heat = null; // the heat map's layer
let bare = false;

function key(text, shape, style, width = 14) {
  const canvas = element("canvas", { width: 2 * width, height: 28 });
  const [pen, path] = [canvas.getContext("2d"), new Path2D(shape)];
  pen.scale(2, 2);
  if (style.dash) {
    stroke(pen, path, style);
  } else {
    Object.assign(pen, { fillStyle: style, strokeStyle: "#141414" }).fill(path);
    pen.stroke(path);
  }
  return element("span", { className: "key" }, canvas, text);
}

const line = (kind, text) => key(text, "M0 7H28", STYLES[kind], 28);
const SQUARE = "M1 1H13V13H1Z";

function apply() {
  const shown = new Map(slide.layers.includes("slide") ? [["slide", 1]] : []);
  for (const name of bare ? [] : on) {
    const layer = name === "heat" ? heat : name;
    if (slide.layers.includes(layer)) shown.set(layer, opacity[name] ?? (name === "left-out" ? 0.6 : 1));
  }
  showLayers(shown);
  showOutlines("results", outlines.filter(({ kind }) => !bare && on.has(kind === "roi" ? "region" : kind)));
  byId("bare").ariaPressed = bare;
}

function row(name, title, keys, detail) {
  const slider = name in opacity && element("input", {
    type: "range", min: 0.1, max: 1, step: 0.05, value: opacity[name], ariaLabel: `Opacity: ${title}`,
    oninput: () => {
      opacity[name] = slider.valueAsNumber;
      apply();
    },
  });
  const more = detail && element("div", { className: "detail" });
  const refresh = () => {
    if (!more) return;
    slider.hidden = more.hidden = !box.checked;
    fill(more, box.checked && detail());
  };
  const box = element("input", {
    type: "checkbox", name, checked: on.has(name),
    onchange: () => {
      on[box.checked ? "add" : "delete"](name);
      bare = false;
      refresh();
      apply();
    },
  });
  refresh();
  const label = element("label", {}, box, title);
  return element("div", { className: "layer" }, label, slider || element("span", {}, keys), more);
}

function heatLegend() {
  const scale = element("div", { className: "quiet" });
  const showScale = async (layer) => {
    fill(scale);
    const { top, colours } = await ask(`${slide.id}/${layer}/scale`);
    if (layer !== heat) return;
    const ramp = element("div", { className: "ramp" });
    ramp.style.background = `linear-gradient(90deg, ${colours.map((rgb) => `rgb(${rgb})`)})`;
    const ends = [0, top / 2, top].map((value) => element("span", {}, `${value}%`));
    const thin = layer.startsWith("heat") ? "few nuclei" : "little cellular tissue";
    fill(scale, ramp, element("div", { className: "ends" }, ends), `Faint squares have ${thin}.`);
  };
  const choose = () => showScale(heat).catch((error) => fill(scale, error.message));
  const choice = element(
    "select",
    {
      ariaLabel: "What the heat map shows",
      onchange: () => {
        heat = choice.value;
        choose();
        apply();
      },
    },
    Object.entries(slide.heat_maps).map(([value, title]) => new Option(title, value, false, value === heat)),
  );
  choose();
  return [choice, scale];
}

function placeOf({ geometry, properties, ki67_percent: index }) {
  const { name, metadata, measurements: figures } = properties;
  const { kind } = metadata;
  const label = !["roi", "tumour"].includes(kind) && (index ? `${name} · ${percent(index)}` : name);
  const figure = index && `${percent(index)} of ${count(figures.Positive + figures.Negative)}`;
  const outline = outlineOf(geometry, kind, label);
  return outline.summit ? { ...outline, name, figure, message: metadata.message } : [];
}

function showPlaces() {
  const parts = Object.entries(PLACES).flatMap(([kind, title]) => {
    const buttons = outlines.filter((outline) => outline.kind === kind).map(({ name, figure, message, box }) => {
      const go = () => {
        if (!on.has(kind)) byId("layers").querySelector(`[name=${kind}]`).click();
        jumpTo(box);
      };
      const words = [element("strong", {}, name.replace(/^Flag: /, "")), figure && element("span", {}, figure)];
      return element("button", { onclick: go }, words, message && quiet(message, "span"));
    });
    return buttons.length ? [element("h2", {}, title), ...buttons] : [];
  });
  fill(byId("places"), parts);
  byId("place-panel").hidden = !parts.length;
}

export function openLayers(about) {
  slide = about;
  outlines = slide?.features.flatMap(placeOf) ?? [];
  showPlaces();
  byId("layer-panel").hidden = true;
  if (!slide) return showOutlines("results", []);
  const has = (name) => slide.layers.includes(name) || outlines.some(({ kind }) => kind === name);
  heat = heat in slide.heat_maps ? heat : Object.keys(slide.heat_maps)[0];
  const cross = { colour: "#fff", casing: "#141414", dash: [], width: 1.5 };
  const rows = [
    has("nuclei") && row("nuclei", "Nuclei", [
      key("positive", "M7 .5L13.5 7L7 13.5L.5 7Z", "#ffb000"),
      key("negative", "M2.5 7a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0", "#56b4e9"),
    ]),
    has("types") && row("types", "Other cells", [
      key("immune", "M7 1.5L13 12H1Z", "#cc79a7"),
      key("stromal", "M1 4H13V10H1Z", "#009e73"),
    ]),
    has("left-out") && row("left-out", "Nuclei left out", key("not counted", "M2 2L12 12M12 2L2 12", cross)),
    has("classes") && row("classes", "Stain classes", null, () => [
      key("brown (DAB)", SQUARE, "#ffb000"),
      key("blue (haematoxylin)", SQUARE, "#005496"),
    ]),
    heat && row("heat", "Heat map", null, heatLegend),
    has("tumour") && row("tumour", "Tumour area", line("tumour")),
    has("hotspot") && row("hotspot", "Hot spots", line("hotspot")),
    (has("roi") || has("region")) && row("region", "Regions", [
      has("roi") && line("roi", "counted"),
      has("region") && line("region", "named"),
    ]),
    has("piece") && row("piece", "Tissue pieces", line("piece")),
    has("flag") && row("flag", "Flags", line("flag")),
  ];
  fill(byId("layers"), rows);
  byId("layer-panel").hidden = !rows.some(Boolean);
  apply();
}

byId("bare").onclick = () => {
  bare = !bare;
  if (slide) apply();
};
addEventListener("keydown", ({ key: pressed, target, ctrlKey, metaKey }) => {
  if (pressed === "h" && !ctrlKey && !metaKey && target !== byId("filter")) byId("bare").click();
});
