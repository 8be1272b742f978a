// The slide list and the open slide's figures.

import { openDrawing } from "./drawing.js";
import { openLayers } from "./layers.js";
import { open, renewSlide, viewer } from "./stage.js";
import { ask, byId, count, element, fill, indexOf, interval, notice, percent, quiet } from "./words.js";

const STATUSES = { no_score: "No score", failed: "Failed", waiting: "Not scored yet" };
let rows = [];
let current = null; // the open slide's row, which is a new object each time it is opened
let notices = [];

function say(...passing) {
  fill(byId("notices"), [...notices, ...passing].filter(Boolean).map((text) => notice(text)));
}

const flagsOf = (row) => row.flags?.replaceAll("_", "-").replaceAll(";", ",");

function summaryOf(row) {
  if (row.status !== "scored") return element("span", { className: "fault" }, STATUSES[row.status]);
  const figure = row.ki67_percent === null ? `${percent(row.pixel_percent)} of pixels` : percent(row.ki67_percent);
  return element("span", {}, [figure, row.grade].filter(Boolean).join(" · "));
}

function showList() {
  const words = byId("filter").value.toLowerCase();
  const found = rows.filter((row) => `${row.slide}\n${row.patient}`.toLowerCase().includes(words));
  byId("slides").replaceChildren(...found.map((row) => element("li", {}, element(
    "button",
    { value: row.slide, onclick: () => show(row) },
    row.pictured && row.status !== "failed"
      ? element("img", { className: "picture", loading: "lazy", alt: "", src: `${row.id}/thumbnail.jpg` })
      : element("span", { className: "picture" }),
    element("span", {}, element("strong", {}, row.slide), summaryOf(row),
      row.flags && element("span", { className: "quiet fault" }, `⚑ ${flagsOf(row)}`)),
  ))));
  markCurrent();
}

function markCurrent() {
  for (const button of byId("slides").querySelectorAll("button")) {
    button.ariaCurrent = button.value === current?.slide;
  }
}

function showFigures(row) {
  const spot = row.hotspot_percent !== null && [
    `${percent(row.hotspot_percent)} of ${count(row.hotspot_cells)} nuclei`,
    row.hotspot_ci_low !== null && quiet(`95% interval ${interval(row.hotspot_ci_low, row.hotspot_ci_high)}`, "div"),
  ];
  const facts = [
    ["Hot spot", spot],
    [row.guideline === "breast" ? "Category" : "Grade by Ki67", row.grade && [
      row.grade, row.grade_spans && quiet(` (interval spans ${row.grade_spans})`, "span"),
    ]],
    ["All cells", row.all_cells_percent !== null && percent(row.all_cells_percent)],
    ["Pixel ratio", row.pixel_percent !== null && percent(row.pixel_percent)],
    ["Flags", flagsOf(row)],
    ["Left out", row.left_out_mm2 && `${Number(row.left_out_mm2.toPrecision(3))} mm²`],
    ["Patient", row.patient],
  ].filter(([, value]) => value);
  const status = STATUSES[row.status];
  fill(
    byId("figures"),
    row.ki67_percent !== null && indexOf(row, "Ki67 index"),
    facts.length > 0 && element("dl", {}, facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
    (status || row.message) && notice(status && element("strong", {}, `${status}. `), row.message),
  );
}

function openAll(slide) {
  for (const part of [open, openLayers, openDrawing]) part(slide);
  byId("controls").hidden = !slide;
}

async function followOverview(row, { progress, fault }) {
  for (let turn = 1; progress < 1; turn++) {
    say(`Making this slide's overview: ${Math.round(100 * progress)}%. Until it is done, some views are blurred.`);
    await new Promise((resolve) => setTimeout(resolve, 500));
    if (row !== current) return;
    ({ progress, fault } = await ask(`${row.id}/progress`));
    if (row !== current) return;
    if (progress === 1 || turn % 8 === 0) renewSlide();
  }
  if (fault) notices.push(fault);
  say();
}

async function show(listed) {
  const row = (current = { ...listed });
  // The number, since an address stays in the browser's history and a name may be a patient's.
  history.replaceState(null, "", `#${rows.indexOf(listed) + 1}`);
  byId("name").textContent = row.slide;
  Object.assign(byId("report"), { hidden: true, href: `${row.id}/report.html` });
  markCurrent();
  showFigures(row);
  openAll(null);
  notices = [];
  say("Opening…");
  try {
    const about = await ask(`${row.id}/about`);
    if (row !== current) return;
    byId("report").hidden = !about.report;
    const pictured = about.layers.includes("slide");
    notices = pictured || about.notices.length ? about.notices : ["This slide could not be opened."];
    // Marks with no tissue under them cannot be checked, or drawn round.
    openAll(pictured ? { ...about, id: row.id, row } : null);
    await followOverview(row, about);
  } catch (error) {
    if (row === current) say(error.message);
  }
}

/** The folder may have been scored again since the page last looked. */
async function refresh({ reopen = false } = {}) {
  try {
    const { folder, slides } = await ask("slides");
    if (JSON.stringify(slides) !== JSON.stringify(rows)) {
      rows = slides;
      byId("folder").textContent = folder;
      byId("slide-count").textContent = `${count(rows.length)} slide${rows.length === 1 ? "" : "s"}`;
      showList();
    }
    const row = rows.find(({ slide }) => slide === current?.slide) ?? rows[location.hash.slice(1) - 1] ?? rows[0];
    if (row && (reopen || row.id !== current?.id)) await show(row);
  } catch (error) {
    say(error.message);
  }
}

let asking = false;
viewer.addHandler("tile-load-failed", async ({ tile }) => {
  const [url, row] = [tile.getUrl(), current];
  if (asking || !url.startsWith(row.id)) return;
  asking = true;
  // An image does not tell why it failed. If it comes this time, it is no JSON.
  await ask(url).catch((error) => row === current && !(error instanceof SyntaxError) && say(error.message));
  asking = false;
});
addEventListener("outdated", () => refresh({ reopen: true }));
addEventListener("focus", () => refresh());
byId("filter").oninput = showList;
refresh();
