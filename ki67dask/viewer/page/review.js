// Accept or exclude a slide, and go on to the next.

import { queue } from "./list.js";
import { isBehind, now, on, openRow, openSlide, save } from "./session.js";
import { byId, say } from "./words.js";

const judged = new Set(); // slides whose rows may not show their verdicts yet

/** The other slides, from the one after the open slide round to the one before it. */
function following() {
  const rows = queue();
  const at = rows.findIndex(({ slide }) => slide === now.slide.name);
  return [...rows.slice(at + 1), ...rows.slice(0, Math.max(at, 0))];
}

async function judge(verdict, reason = "") {
  const [{ name }, others] = [now.slide, following()];
  if (!(await save({ kind: "review", verdict, reason }))) return;
  judged.add(name);
  const next = others.find((row) => row.reviewable && !row.done && !judged.has(row.slide));
  if (next) openSlide(next);
  else say("failure", "No other slide in this list is waiting for review.");
}

function showVerdict() {
  const { verdict, reason } = now.edits?.review ?? {};
  const changed = !isBehind() && openRow()?.reviewed === "changed";
  const accepted = changed ? "The counts have changed since it was accepted." : "✓ Accepted.";
  byId("verdict").hidden = !verdict;
  byId("verdict").className = verdict === "accepted" && !changed ? "good" : "fault";
  byId("verdict").firstChild.textContent = verdict === "excluded" ? `Excluded: ${reason}` : accepted;
  if (now.slide && (!verdict || changed)) judged.delete(now.slide.name);
}

on("edits results cohort", showVerdict);
byId("accept").onclick = () => judge("accepted");
byId("reopen").onclick = () => save({ kind: "review", verdict: null });
byId("exclude").onclick = () => {
  byId("reason").value = "";
  byId("exclusion").showModal();
};
byId("exclusion").onsubmit = (event) => {
  event.preventDefault();
  byId("exclusion").close();
  judge("excluded", byId("reason").value);
};
byId("keep").onclick = () => byId("exclusion").close();
for (const [id, place] of [["next", 0], ["previous", -1]]) {
  byId(id).onclick = () => following().length && openSlide(following().at(place));
}
