// Elements, numbers and requests. Text goes into the page as text, and never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

export const fill = (parent, ...children) => parent.replaceChildren(...children.flat().filter(Boolean));
export const quiet = (text, tag = "p") => element(tag, { className: "quiet" }, text);
export const notice = (...text) => element("p", { className: "notice" }, ...text);
export const count = (number) => number.toLocaleString("en");

// The server rounds percentages, as the report does.
export const percent = (rounded) => `${rounded}%`;
export const interval = (low, high) => `${low}–${high}%`;

export function indexOf(figures, title) {
  return [
    element("div", {}, element("span", { className: "figure" }, percent(figures.ki67_percent)), title),
    element("div", {}, `${count(figures.positive)} positive, ${count(figures.negative)} negative`),
    element(
      "div",
      { title: "The interval covers sampling, not the model's mistakes." },
      `95% sampling interval ${interval(figures.ci_low, figures.ci_high)}`,
    ),
  ];
}

export async function ask(path, body) {
  const response = await fetch(path, body ? { method: "POST", body } : {}).catch(() => {
    throw new Error("The viewer is not answering. If it was stopped, run ki67dask view again.");
  });
  const content = await response.json();
  if (response.status === 410) dispatchEvent(new Event("outdated"));
  if (!response.ok) throw new Error(content.error);
  return content;
}
