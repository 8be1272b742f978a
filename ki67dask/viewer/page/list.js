// The list of slides, which is the queue for review: those that need eyes come first.

import { now, on, openSlide } from "./session.js";
import { byId, count, element, every, fill, percent, several } from "./words.js";

export const STATUSES = { no_score: "No score", failed: "Failed", waiting: "Not scored yet" };
const GROUPS = ["Needs a look", "To review", "Reviewed", "Cannot be reviewed"];

function groupOf(row) {
  if (!row.reviewable) return 3;
  if (row.done) return 2;
  return row.doubts.length ? 0 : 1;
}

/** The rows that match the search, in the order of the list. */
export function queue() {
  const words = byId("filter").value.toLowerCase();
  return now.cohort.slides
    .filter((row) => `${row.slide}\n${row.patient}`.toLowerCase().includes(words))
    .sort((a, b) => groupOf(a) - groupOf(b));
}

function summaryOf(row) {
  if (row.reviewed === "excluded") return element("span", { className: "quiet" }, "Excluded");
  if (row.status !== "scored") return element("span", { className: "fault" }, STATUSES[row.status]);
  const pixels = row.pixel_percent !== null && `${percent(row.pixel_percent)} of pixels`;
  const figure = row.ki67_percent === null ? pixels : percent(row.ki67_percent);
  return element("span", {}, [figure, row.grade, row.edits && "edited"].filter(Boolean).join(" · "));
}

function buttonFor(row) {
  const picture = row.pictured && row.status !== "failed"
    ? element("img", { className: "picture", loading: "lazy", alt: "", src: `${row.id}/thumbnail.jpg` })
    : element("span", { className: "picture" });
  const doubts = row.doubts.filter((doubt) => doubt !== "no score").join(", ");
  const note = row.done
    ? row.reviewed === "accepted" && element("span", { className: "quiet good" }, "✓ accepted")
    : doubts && element("span", { className: "quiet fault" }, `⚑ ${doubts}`);
  const words = element("span", {}, element("strong", {}, row.slide), summaryOf(row), note);
  return element("button", { value: row.slide, onclick: () => openSlide(row) }, picture, words);
}

let buttons = new Map(); // by what they show, so that an unchanged row keeps its picture

function showList() {
  const [rows, before] = [queue(), buttons];
  buttons = new Map();
  const parts = document.createDocumentFragment();
  const grouped = now.cohort.slides.some((row) => row.reviewable);
  rows.forEach((row, index) => {
    const group = groupOf(row);
    if (grouped && (!index || group !== groupOf(rows[index - 1]))) parts.append(element("h2", {}, GROUPS[group]));
    const key = JSON.stringify(row);
    buttons.set(key, before.get(key) ?? buttonFor(row));
    parts.append(buttons.get(key));
  });
  fill(byId("slides"), parts);
  markCurrent();
}

function markCurrent() {
  for (const button of every("#slides button")) button.ariaCurrent = button.value === now.slide?.name;
}

on("cohort", () => {
  const { folder, slides } = now.cohort;
  const [done, all] = ["done", "reviewable"].map((name) => slides.filter((row) => row[name]).length);
  byId("folder").textContent = folder;
  byId("slide-count").textContent = all ? `${count(done)} of ${count(all)} reviewed` : several(slides.length, "slide");
  Object.assign(byId("progress"), { max: all || 1, value: done, hidden: !all });
  showList();
});
on("slide", () => {
  markCurrent();
  document.querySelector("#slides [aria-current=true]")?.scrollIntoView({ block: "nearest" });
});
byId("filter").oninput = showList;
