// Rule 4: the user keeps their place. The address holds it, so a reload, Back and a bookmark all return there.

import { NO_FILTER, onChange, state, update } from "./state.js";

const oneOf = (...words) => (text) => (words.includes(text) ? text : undefined);
const number = (text) => (Number(text) >= 0 ? Number(text) : undefined);
const flag = (text) => text === "true";

// How each part of the place is read. What is undefined stays as at the start.
const PARTS = {
  mode: oneOf("label", "sheet", "grid", "audit"),
  image: String,
  finding: String,
  page: (text) => number(text) && Math.floor(text),
  label: String,
  threshold: number,
  tool: oneOf("box", "rotated", "keypoints", "click", "points", "brush"),
  showsNames: flag,
  showsMasks: flag,
};
const START = Object.fromEntries(Object.keys(PARTS).map((name) => [name, state[name]]));

let last = null; // where the browser's latest entry of history is

function placeInAddress() {
  const written = new URLSearchParams(location.hash.slice(1));
  const read = (name) => (written.has(name) ? PARTS[name](written.get(name)) : undefined) ?? START[name];
  const filter = Object.entries(NO_FILTER).map(([name, value]) => [name, written.get(`filter.${name}`) ?? value]);
  last = null;
  return { ...Object.fromEntries(Object.keys(PARTS).map((name) => [name, read(name)])), filter: Object.fromEntries(filter) };
}

Object.assign(state, placeInAddress());
addEventListener("popstate", () => {
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
  update({ ...placeInAddress(), selected: null });
});

onChange(() => {
  const parts = Object.keys(PARTS).filter((name) => state[name] !== START[name]).map((name) => [name, state[name]]);
  const filter = Object.entries(state.filter).filter(([name, value]) => value !== NO_FILTER[name]);
  const address = `#${new URLSearchParams([...parts, ...filter.map(([name, value]) => [`filter.${name}`, value])])}`;
  const { mode, image, finding } = state;
  // An image that the page chose by itself is no step for Back to undo.
  const hasMoved = last && (mode !== last.mode || (last.image && (image !== last.image || finding !== last.finding)));
  if (address !== (location.hash || "#")) history[hasMoved ? "pushState" : "replaceState"](null, "", address);
  last = { mode, image, finding };
});
