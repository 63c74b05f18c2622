// Making elements. Users' text only ever becomes a text node or an attribute's value.

export const $ = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "color") element.style.color = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** The names whose values are true, as a class attribute. */
export const flags = (names) => Object.keys(names).filter((name) => names[name]).join(" ");

const drawnFrom = new WeakMap();

/** Rebuild an element's children, but only if `facts` have changed, so that clicks and focus survive. */
export function redraw(element, facts, build) {
  const text = JSON.stringify(facts);
  if (drawnFrom.get(element) === text) return;
  drawnFrom.set(element, text);
  element.replaceChildren(...build());
  element.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

export const formatted = (number) => number.toLocaleString("en");

export const countOf = (number, one, many = `${one}s`) =>
  `${formatted(number)} ${number === 1 ? one : many}`;

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

let noticeTimer;

/** Show a message for a while; without one, hide it. */
export function notify(message = "", seconds = 6) {
  Object.assign($("notice"), { textContent: message, hidden: !message });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => ($("notice").hidden = true), seconds * 1000);
}

/** Set an element's text, unless it has it: assistive technology would read it out again. */
export function write(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}
