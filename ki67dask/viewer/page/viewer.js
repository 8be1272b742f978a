// Starts the page. Each module below looks after one part of it.

import "./cores.js";
import "./figures.js";
import "./history.js";
import "./layers.js";
import "./nuclei.js";
import "./places.js";
import "./regions.js";
import "./review.js";
import "./sections.js";
import "./types.js";
import { queue } from "./list.js";
import { inTurn, isBehind, keepLooking, loadCohort, now, on, openSlide } from "./session.js";
import { byId, say, several } from "./words.js";

on("results", () => {
  const { slide, results, cohort } = now;
  const shown = slide.layers.includes("slide");
  const unexplained = !shown && !slide.notices.length && "This slide could not be opened.";
  say("slide", cohort.read_only || (shown && slide.not_editable), ...slide.notices, ...results.notices, unexplained);
});

on("changes", () => {
  const { progress, fault, update_fault: late } = now.changes;
  const making = `Making this slide's overview: ${Math.round(100 * progress)}%. Until it is done, some views are blurred.`;
  say("background", progress < 1 && making, fault, late);
});

on("edits results changes", () => {
  const { waiting } = now.changes;
  const updating = waiting > 1 ? `Updating ${several(waiting, "slide")}…` : isBehind() && "Saved; updating the tables…";
  byId("saved").textContent = now.cohort.read_only ? "Read-only" : updating || (now.edits?.revision ? "All saved" : "");
});

await inTurn(loadCohort);
// The address holds a number, since it stays in the browser's history and a name may be a patient's.
on("slide", () => {
  const number = now.cohort.slides.findIndex(({ id }) => id === now.slide.id) + 1;
  history.replaceState(null, "", `#${number}`);
});
const first = now.cohort.slides[location.hash.slice(1) - 1] ?? queue()[0];
if (first) await openSlide(first);
keepLooking();
