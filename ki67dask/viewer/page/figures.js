// The open slide's figures. Until the tables have an edit, the index is the running count.

import { STATUSES } from "./list.js";
import { isBehind, now, on, openRow } from "./session.js";
import { byId, count, element, fill, interval, notice, percent, quiet } from "./words.js";

const later = (...parts) => element("div", { className: "later" }, ...parts);

function headline(row) {
  // Only a whole summary can tell whether a slide that has no index now has one.
  const running = row.ki67_percent !== null && (now.preview.figures ?? (isBehind() && now.edits.figures));
  const figures = running || row;
  if (figures.ki67_percent === null) {
    const pixels = row.pixel_percent !== null && !running;
    const status = row.reviewed === "excluded" ? "Excluded" : (STATUSES[row.status] ?? "No index");
    const figure = element("span", { className: "figure" }, pixels ? percent(row.pixel_percent) : status);
    return [later(figure, pixels && "of pixels")];
  }
  const edited = (running || row.edits) && !row.cores;
  const own = [percent(row.model_percent), row.model_grade].filter(Boolean).join(", ");
  return [
    element("div", {},
      element("span", { className: "figure" }, percent(figures.ki67_percent)),
      now.preview.figures ? "not saved" : `${row.marker ?? "Ki67"} index${row.cores ? " of all cores" : ""}`,
      edited && quiet(` · model: ${own}`, "span")),
    element("div", { title: "The interval covers sampling, not the model's mistakes." },
      `${count(figures.positive)} of ${count(figures.positive + figures.negative)} nuclei`,
      quiet(` · 95% CI ${interval(figures.ci_low, figures.ci_high)}`, "span")),
  ];
}

function showFigures() {
  const row = openRow();
  if (!row || !now.results) return;
  byId("name").textContent = byId("name").title = row.slide;
  Object.assign(byId("report"), { hidden: !now.results.report, href: `${row.id}/report.html` });
  byId("figures").classList.toggle("behind", isBehind() || Boolean(now.preview.figures));
  fill(
    byId("figures"),
    headline(row),
    row.hotspot_percent !== null && later(`Hot spot ${percent(row.hotspot_percent)} of ${count(row.hotspot_cells)}`),
    row.grade && later(
      row.guideline === "breast" ? "Category " : "Grade by Ki67 ",
      element("strong", {}, row.grade),
      row.grade_spans && quiet(` · interval spans ${row.grade_spans}`, "span"),
    ),
  );
  const facts = [
    ["Patient", row.patient],
    ["H-score", row.marker !== "Ki67" && row.h_score !== null && `${Math.round(row.h_score)}; Allred ${row.allred}`],
    ["All cells", row.all_cells_percent !== null && percent(row.all_cells_percent)],
    ["Pixel ratio", row.pixel_percent !== null && percent(row.pixel_percent)],
    ["Left out", row.left_out_mm2 && `${Number(row.left_out_mm2.toPrecision(3))} mm² of artefact`],
    ["Region", row.region],
    ["Edits", row.edits],
    ["Look at", !row.done && row.doubts.filter((doubt) => doubt !== "no score").join(", ")],
  ].filter(([, value]) => value);
  fill(
    byId("facts"),
    row.message && notice(row.message),
    element("dl", {}, facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
  );
}

on("cohort results edits preview", showFigures);
