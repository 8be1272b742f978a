// The tabs, the keys, and the tool in hand, which gets the pointer's events in the slide's pixels.

import { now, on } from "./session.js";
import { addPainter, onSlide, panes, repaint } from "./stage.js";
import { byId, every } from "./words.js";

// A tool has a `hint`, and any of: `click`; `press`, `drag` and `release`; `finish`; `cancel`; `paint`.
const tools = new Map();
const hints = new Map(every(".hint").map((hint) => [hint, hint.textContent]));
let pressed = false;
export const hand = { tool: null, at: null }; // `at` is the pointer's place, if it is on the slide

export const addTool = (name, tool) => tools.set(name, { ...tool, name });
export const canEdit = () => Boolean(now.edits && !now.cohort.read_only);
export const isTyping = ({ target }) => target.matches("input:not([type=range], [type=checkbox]), select, dialog *");
const tabOf = (panel) => document.querySelector(`[aria-controls=${panel.id}]`);

/** With no name, the pointer only moves the slide. */
export function choose(name) {
  if (name !== hand.tool?.name) hand.tool?.cancel?.();
  [hand.tool, pressed] = [tools.get(name) ?? null, false];
  for (const button of every("[data-tool]")) button.ariaPressed = button.dataset.tool === name;
  for (const [hint, text] of hints) hint.textContent = hand.tool?.hint ?? text;
  byId("panes").classList.toggle("tool", Boolean(hand.tool));
  repaint();
}

function showTab(tab) {
  if (tab.ariaSelected === "true") return;
  for (const other of every("[role=tab]")) {
    other.ariaSelected = other === tab;
    byId(other.getAttribute("aria-controls")).hidden = other !== tab;
  }
  choose(null);
  dispatchEvent(new Event("tab"));
}

for (const tab of every("[role=tab]")) tab.onclick = () => showTab(tab);
addEventListener("click", ({ target }) => {
  const name = target.closest("[data-tool]")?.dataset.tool;
  if (name) choose(name === hand.tool?.name ? null : name);
});
showTab(tabOf(byId("slide-tab")));

on("slide", () => {
  hand.tool?.cancel?.();
  for (const button of every(".edits")) {
    button.disabled = !canEdit() || (button.matches(".counted") && !now.edits.figures);
  }
  if (document.querySelector("[aria-selected=true]").disabled) showTab(tabOf(byId("slide-tab")));
});

addEventListener("keydown", (event) => {
  if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  const button = every("[data-key]").find(({ dataset }) => dataset.key === event.key.toLowerCase());
  const panel = button?.closest("[role=tabpanel]");
  if (event.key === "Escape") {
    if (!hand.tool?.cancel?.()) choose(null);
  } else if (event.key === "Enter" && hand.tool?.finish?.()) {
    event.preventDefault();
  } else if (button && !event.repeat && !(panel && tabOf(panel).disabled)) {
    event.preventDefault();
    if (panel) showTab(tabOf(panel));
    if (button.checkVisibility()) button.click();
  }
  repaint();
});

addPainter("tool", (pen, view) => hand.tool?.paint?.(pen, view));
for (const { viewer, box } of panes) {
  const handle = (name, handler) => viewer.addHandler(name, (event) => {
    handler(event, onSlide(event.position));
    repaint();
  });
  handle("canvas-press", ({ originalEvent }, at) => {
    pressed = !originalEvent.shiftKey && Boolean(hand.tool?.press?.(at)); // Else the drag pans.
  });
  handle("canvas-drag", (event, at) => {
    event.preventDefaultAction = pressed;
    if (pressed) hand.tool.drag(at);
  });
  handle("canvas-release", (_, at) => {
    if (pressed) hand.tool.release(at);
    pressed = false;
  });
  handle("canvas-click", ({ quick }, at) => quick && hand.tool?.click?.(at));
  handle("canvas-double-click", (event) => (event.preventDefaultAction = Boolean(hand.tool)));
  box.addEventListener("pointermove", ({ clientX, clientY }) => {
    const { left, top } = box.getBoundingClientRect();
    hand.at = onSlide({ x: clientX - left, y: clientY - top });
    if (hand.tool || panes.every((pane) => !pane.box.hidden)) repaint();
  });
  box.addEventListener("pointerleave", () => {
    hand.at = null;
    repaint();
  });
}
