// What the page knows of the cohort and the open slide, kept in step with the server.
// The other modules draw from `now`, and are told through `on` when a part of it changes.

import { say } from "./words.js";

const LOOK_MS = 700;
const STOPPED = "The viewer is not answering, so nothing new can be saved. Your earlier edits are in the "
  + "results folder. If it was stopped, run ki67dask view again, and open the address that it prints.";

export const now = {
  cohort: { slides: [] },
  slide: null, // its size and layers, and the `id` and `name` of its row
  results: null, // its outlines and maps, as last summarised
  edits: null, // its history, shapes and running figures; null if it cannot be edited
  changes: {}, // how the server's background work stands
  preview: {}, // a `cutoff` or a `trial` of types that is shown, and not saved
};
export const openRow = () => now.cohort.slides.find(({ slide }) => slide === now.slide?.name);
export const isBehind = () => Boolean(now.edits && now.edits.revision !== now.results?.revision);

const events = new EventTarget();
export function on(parts, listener) {
  for (const part of parts.split(" ")) events.addEventListener(part, () => listener());
}

export function change(parts) {
  Object.assign(now, parts);
  for (const part of Object.keys(parts)) events.dispatchEvent(new Event(part));
}

export async function ask(path, body) {
  const response = await fetch(path, body === undefined ? {} : { method: "POST", body }).catch(() => null);
  const content = await response?.json().catch(() => null);
  const lost = !content || response.status === 403;
  say("connection", lost && (content?.error ?? STOPPED));
  if (lost) throw Object.assign(new Error("The viewer is not answering."), { lost });
  if (!response.ok) throw new Error(content.error);
  return content;
}

// One thing at a time, so that edits are saved in order and no late answer replaces a newer one.
let queue = Promise.resolve();
export function inTurn(work, failure = "") {
  queue = queue.then(work).then(() => true, (error) => {
    if (failure || !error.lost) say("failure", `${failure} ${error.message}`.trim());
    return false;
  });
  return queue;
}

/** Send a change to the open slide. `body` may be a function, which is called in its turn. */
export function send(path, body = "") {
  const { id } = now.slide;
  return inTurn(async () => {
    const content = typeof body === "function" ? body() : body;
    if (content === null) return;
    const edits = await ask(`${id}/${path}`, content);
    say("failure");
    if (id === now.slide?.id) change({ edits });
  }, "Not saved.");
}

/** Resolves to whether the edit was saved. */
export const save = (edit) => send("edits", JSON.stringify(edit));

async function load(row) {
  const about = await ask(`${row.id}/about`);
  const [results, edits] = await Promise.all([
    ask(`${row.id}/results`),
    about.not_editable ? null : ask(`${row.id}/edits`),
  ]);
  change({ slide: { ...about, id: row.id, name: row.slide }, preview: {}, results, edits, changes: about });
}

export const openSlide = (row) => inTurn(async () => {
  say("failure");
  const slow = setTimeout(() => say("opening", `Opening ${row.slide}…`), 300);
  await load(row).finally(() => {
    clearTimeout(slow);
    say("opening");
  });
});

export const loadCohort = async () => change({ cohort: await ask("slides") });

/** Follow the background work, another tab, or a new run. */
async function look() {
  const { id, edition } = now.slide;
  const changes = await ask(`${id}/changes`).catch((error) => {
    if (error.lost) throw error;
    return {};
  });
  if (changes.list !== now.cohort.list) await loadCohort();
  if (changes.edition !== edition) return load(openRow() ?? now.cohort.slides[0]);
  if (now.edits && changes.revision !== now.edits.revision) change({ edits: await ask(`${id}/edits`) });
  if (changes.results !== now.results.version) {
    const results = await ask(`${id}/results`);
    await loadCohort(); // Its row is never older than these results.
    change({ results });
  }
  change({ changes });
}

export async function keepLooking() {
  if (now.slide && !document.hidden) await inTurn(look);
  setTimeout(keepLooking, LOOK_MS);
}
