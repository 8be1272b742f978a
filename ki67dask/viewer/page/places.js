// The outlines of the results and of the reviewer's dabs and fields, and the list to jump by.

import { switchOn } from "./layers.js";
import { outlineOf, showOutlines } from "./outlines.js";
import { now, on } from "./session.js";
import { jumpTo } from "./stage.js";
import { byId, count, element, fill, percent, quiet } from "./words.js";

const TITLES = { flag: "Flags", hotspot: "Hot spots", region: "Regions", piece: "Tissue pieces" };

function placeOf({ geometry, properties, ki67_percent: index }) {
  const { name, metadata, measurements: figures } = properties;
  const { kind } = metadata;
  const label = !["roi", "tumour"].includes(kind) && (index ? `${name} · ${percent(index)}` : name);
  const figure = index && `${percent(index)} of ${count(figures.Positive + figures.Negative)}`;
  const outline = outlineOf(geometry, kind, label);
  return outline.summit ? { ...outline, name, figure, message: metadata.message } : [];
}

function buttonFor({ kind, name, figure, message, box }) {
  const onclick = () => {
    switchOn(kind);
    jumpTo(box);
  };
  const words = [element("strong", {}, name.replace(/^Flag: /, "")), figure && element("span", {}, figure)];
  return element("button", { onclick }, words, message && quiet(message, "span"));
}

on("results", () => {
  const places = now.results.features.flatMap(placeOf);
  // Where the region can be edited, its shapes are drawn in place of what was last counted.
  const shapes = new Set(Object.values(now.edits?.shapes ?? {}).map(({ name }) => name));
  const isShape = ({ kind, name }) => now.edits && (kind === "roi" || (kind === "region" && shapes.has(name)));
  showOutlines("results", places.filter((place) => !isShape(place)));
  fill(byId("places"), Object.entries(TITLES).flatMap(([kind, title]) => {
    const own = places.filter((place) => place.kind === kind && !(now.results.array && kind === "piece"));
    return own.length ? [element("h2", {}, title), ...own.map(buttonFor)] : [];
  }));
});

on("edits", () => showOutlines("areas", (now.edits?.areas ?? []).map(({ kind, area, cell_type: type }) => (
  kind === "field" ? outlineOf(area, kind, "Fully corrected") : outlineOf(area, `type-${type}`)
))));
