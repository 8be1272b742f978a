// The registered section, beside the slide or blended with it. The server warps it onto the slide,
// so the two panes share one frame, and what is drawn in either lies in both.

import { now, on } from "./session.js";
import { addPainter, otherPane, panes, setLayer, stage } from "./stage.js";
import { hand } from "./tools.js";
import { byId } from "./words.js";

function follow(leader, follower) {
  if (otherPane.box.hidden) return;
  const [from, to] = [leader.viewer.viewport, follower.viewer.viewport];
  to.zoomTo(from.getZoom(true), null, true).panTo(from.getCenter(true), true);
}

function show() {
  const { section } = now.slide;
  const mode = section ? byId("sections").value : "none";
  byId("sections").hidden = !section;
  byId("blend").hidden = mode !== "blend";
  otherPane.box.hidden = mode !== "beside";
  const query = { made: Math.floor(8 * now.changes.progress) };
  setLayer("other", mode === "beside" && { query }, otherPane);
  setLayer("other", mode === "blend" && { query, opacity: byId("blend").valueAsNumber });
  otherPane.box.lastChild.textContent = section;
  stage.box.lastChild.textContent = mode === "beside" ? now.slide.name : "";
}

let leader = stage;
for (const pane of panes) {
  for (const event of ["pointerenter", "focusin"]) pane.box.addEventListener(event, () => (leader = pane));
  pane.box.addEventListener("pointerleave", () => (leader = stage));
  pane.viewer.addHandler("viewport-change", () => follow(leader, leader === stage ? otherPane : stage));
}
otherPane.viewer.world.addHandler("add-item", () => setTimeout(() => follow(stage, otherPane)));

// The pointer's place is shown in the pane that it is not in.
addPainter("pointer", (pen, view) => {
  if (otherPane.box.hidden || !hand.at || view.pane === leader) return;
  const [x, y] = view.onScreen(hand.at);
  const cross = new Path2D(`M${x - 9} ${y}h18M${x} ${y - 9}v18`);
  for (const [strokeStyle, lineWidth] of [["#fff", 4], ["#141414", 1.5]]) {
    Object.assign(pen, { strokeStyle, lineWidth }).setLineDash([]);
    pen.stroke(cross);
  }
});

on("changes", show);
byId("sections").onchange = ({ target }) => {
  target.blur(); // so that the tools' keys work again
  show();
};
byId("blend").oninput = show;
