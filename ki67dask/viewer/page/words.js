// Elements and numbers. Text goes into the page as text, and never as markup.

export const byId = (id) => document.getElementById(id);
export const every = (selector) => [...document.querySelectorAll(selector)];

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

export const fill = (parent, ...children) => parent.replaceChildren(...children.flat().filter(Boolean));
export const quiet = (text, tag = "p") => element(tag, { className: "quiet" }, text);
export const notice = (...text) => element("p", { className: "notice" }, ...text);
export const link = (text, onclick, ariaLabel = null) => element("button", { className: "link", onclick, ariaLabel }, text);
export const count = (number) => number.toLocaleString("en");
export const several = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

// The server rounds percentages, as the report does.
export const percent = (rounded) => (rounded === null ? "no index" : `${rounded}%`);
export const interval = (low, high) => `${low}–${high}%`;

const notices = new Map();

/** Show text over the slide, in place of the last on this topic. No text takes that away. */
export function say(topic, ...texts) {
  const shown = texts.filter(Boolean);
  if (`${shown}` === `${notices.get(topic) ?? ""}`) return;
  notices.set(topic, shown);
  fill(byId("notices"), [...notices.values()].flat().map((text) => notice(text)));
}
