// Undo, redo, and the list of every edit. To undo is itself an edit, so nothing is ever lost.

import { now, on, save, send } from "./session.js";
import { dropCorner } from "./sketch.js";
import { jumpTo } from "./stage.js";
import { canEdit, isTyping } from "./tools.js";
import { byId, element, fill, link, quiet, several } from "./words.js";

const TIME = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

function itemFor({ id, time, title, box, undone_by: undoneBy }) {
  const action = undoneBy ? "Redo" : "Undo";
  return element(
    "li",
    { className: undoneBy ? "undone" : "" },
    box ? link(title, () => jumpTo(box)) : element("span", {}, title),
    quiet(TIME.format(new Date(time)), "span"),
    canEdit() && link(action, () => save({ kind: "undo", of: undoneBy ?? id }), `${action}: ${title}`),
  );
}

on("edits", () => {
  const { history = [], earlier } = now.edits ?? {};
  const note = earlier ? `${several(earlier, "earlier edit")} in the slide's edits folder.` : !history.length && "No edits yet.";
  fill(byId("history"), history.map(itemFor), note && quiet(note, "li"));
  for (const id of ["undo", "redo"]) byId(id).disabled = !canEdit() || !now.edits[id];
});

// What to undo is settled in its turn, so that quick presses go back one edit each.
const step = (which) => send("edits", () => now.edits[which] && JSON.stringify({ kind: "undo", of: now.edits[which] }));
byId("undo").onclick = () => step("undo");
byId("redo").onclick = () => step("redo");
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (!(event.ctrlKey || event.metaKey) || !["z", "y"].includes(key) || isTyping(event) || !canEdit()) return;
  event.preventDefault();
  if (key === "y" || event.shiftKey) step("redo");
  else if (!dropCorner()) step("undo");
});
