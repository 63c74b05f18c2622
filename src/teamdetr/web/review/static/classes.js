// The lists of classes and of the image's boxes; choosing, adding and renaming a class.

import { request } from "./api.js";
import { changeSelected, colourOf, isSuggestion, selection, shownIn } from "./boxes.js";
import { $, ask, flags, html, redraw } from "./dom.js";
import { hasChosen, relabelCrops } from "./grid.js";
import { history, imageOf, onChange, refresh, remember, state, update } from "./store.js";

const isKnown = (label) => state.status.classes.some(({ name }) => name === label);

/** Add a class or, given what it `was` called, rename it. Returns the name as the server tidied it. */
async function saveClass(name, was) {
  const saved = await request("POST", "classes", { name, was });
  if (state.label === was) state.label = saved.name;
  await refresh();
  return saved.name;
}

/** Ask for a class by name, and add it if it is new. Null if the user cancels. */
export async function askForClass() {
  const name = await ask(state.label ? "Choose a class, or name a new one" : "Name your first class");
  return name === null || isKnown(name) ? name : saveClass(name);
}

export const labelForNewBox = async () => state.label ?? askForClass();

/** Use a class for new boxes, and give it to the selected one. */
export function useClass(label) {
  update({ label });
  if (selection()) changeSelected({ label });
}

export async function renameClass() {
  const was = state.label;
  const typed = await ask(`Rename “${was}” in every image`, was);
  if (typed === null || typed.trim() === was) return;
  const isJoining = isKnown(typed.trim());
  if (isJoining && !confirm(`Join “${was}” and “${typed}” into one class? This cannot be undone.`)) return;
  const count = state.status.classes.length;
  const name = await saveClass(typed, was);
  if (state.status.classes.length < count) Object.assign(history, { done: [], undone: [] });
  else remember({ undo: () => saveClass(was, name), redo: () => saveClass(name, was) });
  update();
}

function row({ label, isCurrent, suggestion, onclick }, ...ending) {
  const swatch = html("span", { class: flags({ swatch: true, suggestion }), color: colourOf(label) });
  const name = html("span", { class: "grow" }, label);
  return html("button", { "aria-current": isCurrent, title: label, onclick }, swatch, name, ...ending);
}

function classRow({ name: label, count }, index) {
  return row(
    { label, isCurrent: label === state.label, onclick: () => (hasChosen() ? relabelCrops : useClass)(label) },
    html("span", { class: "count" }, count.toLocaleString("en")),
    index < 10 && html("kbd", {}, String((index + 1) % 10)),
  );
}

function boxRow(found) {
  const { id, label, box: [x1, y1, x2, y2] } = found;
  const suggestion = isSuggestion(found);
  const size = `${Math.round(x2 - x1)} × ${Math.round(y2 - y1)}`;
  return row(
    { label, suggestion, isCurrent: id === state.selected, onclick: () => update({ selected: id }) },
    html("span", { class: "count" }, found.score < 1 ? found.score.toFixed(2) : size),
  );
}

onChange(() => {
  const { classes } = state.status;
  const boxes = shownIn(imageOf());
  $("box-list").hidden = state.mode === "grid";
  redraw($("classes"), [classes, state.label], () =>
    classes.length ? classes.map(classRow) : ["Draw a box, and you will be asked for its class."],
  );
  redraw($("class-names"), classes, () => classes.map(({ name }) => html("option", { value: name })));
  const facts = boxes.map(({ mask, ...rest }) => rest);
  redraw($("objects"), [facts, classes, state.selected], () => boxes.map(boxRow));
});
