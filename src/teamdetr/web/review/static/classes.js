// The lists of classes and of the image's objects; choosing, adding, renaming, joining and deleting a class.

import { changeSelected, colours, isSuggestion, select, selection, shownIn } from "./boxes.js";
import { askName, askText, confirmThat } from "./dialogs.js";
import { $, countOf, flags, formatted, html, redraw, write } from "./dom.js";
import { chosenCrops, relabelCrops } from "./grid.js";
import { changeClass, classesOf, imageOf } from "./saving.js";
import { editableImage } from "./seeing.js";
import { isEditor, onChange, state, update } from "./state.js";
import { reveal } from "./view.js";

export const classNames = () => classesOf().map(({ name }) => name);

const boxesOf = (label) => countOf(classesOf().find(({ name }) => name === label)?.count ?? 0, "box", "boxes");

/** A box that was just drawn has the class that it was drawn with. */
const relabels = () => (state.mode === "grid" ? chosenCrops().length > 0 : Boolean(selection()) && !state.isNew);

/** Ask for a class by name, and add it if it is new. Null if the user cancels. */
async function askForClass(wantsNew) {
  const question = !state.label ? "Name your first class" : wantsNew ? "Name a new class" : "Find or name a class";
  const name = await askName(relabels() ? `${question} for what is selected` : question, classNames(), wantsNew);
  if (name !== null && !classNames().includes(name)) changeClass(null, name);
  return name;
}

/** Call `make` with the class for a new object, unless the user leaves the image while being asked for one. */
export async function withClass(make) {
  const { image } = state;
  const label = state.label ?? (await askForClass(true));
  if (label !== null && editableImage()?.id === image) make(label);
}

/** Give a class to what the user has selected. With nothing selected, it is for new boxes and for the grid. */
export function giveClass(label) {
  if (!relabels()) update({ label, selected: null, page: state.mode === "grid" && label !== state.label ? 0 : state.page });
  else if (state.mode === "grid") relabelCrops(label);
  else if (selection().label !== label || isSuggestion(selection())) {
    state.label = label;
    changeSelected({ label });
  } else update({ label });
}

export async function chooseClass(wantsNew) {
  const name = await askForClass(wantsNew);
  if (name !== null) giveClass(name);
}

export async function renameClass() {
  const was = state.label;
  const now = await askText(`Rename “${was}” in every image`, "Rename", was);
  if (now === null || now === was) return;
  const joins = classNames().includes(now);
  const question = `There is a class “${now}” already. Move the ${boxesOf(was)} of “${was}” into it?`;
  if (!joins || (await confirmThat(question, "Join them"))) changeClass(was, now, joins);
}

export async function deleteClass() {
  const { label } = state;
  if (await confirmThat(`Delete the class “${label}” and its ${boxesOf(label)}, in every image?`, "Delete")) {
    changeClass(label, null);
  }
}

function row({ text, color, isCurrent, suggestion, onclick }, ...ending) {
  const swatch = html("span", { class: flags({ swatch: true, suggestion }), color });
  const name = html("span", { class: "grow" }, text);
  return html("button", { "aria-current": isCurrent, title: text, onclick }, swatch, name, ...ending);
}

function classRow({ name, count }, index, color) {
  // The second half of a double click would do something else, since the first has used up the selection.
  const onclick = (event) => event.detail > 1 || giveClass(name);
  return row(
    { text: name, color, isCurrent: name === state.label, onclick },
    html("span", { class: "count" }, formatted(count)),
    index < 10 && html("kbd", {}, String((index + 1) % 10)),
  );
}

function objectRow(found, color) {
  const [x1, y1, x2, y2] = found.box;
  const onclick = () => {
    select(found.key);
    reveal(found.box);
  };
  const text = found.label + (found.id ? ` #${found.id}` : "");
  const size = `${Math.round(x2 - x1)} × ${Math.round(y2 - y1)}`;
  return row(
    { text, color, suggestion: isSuggestion(found), isCurrent: found.key === state.selected, onclick },
    html("span", { class: "count" }, found.carried ? "carried" : found.score < 1 ? found.score.toFixed(2) : size),
  );
}

onChange(() => {
  const classes = classesOf();
  if (!classNames().includes(state.label) && (state.label ?? classes.length)) update({ label: classes[0]?.name ?? null });
  const colourOf = colours();
  write("class-title", relabels() ? "Change to" : "Classes");
  redraw($("classes"), [classes, state.label], () =>
    classes.length
      ? classes.map((one, index) => classRow(one, index, colourOf(one.name)))
      : ["Draw a box, and you will be asked for its class."],
  );
  const boxes = shownIn(isEditor() && imageOf());
  $("box-list").hidden = !isEditor();
  const facts = boxes.map(({ mask, ...rest }) => rest);
  redraw($("objects"), [facts, classNames(), state.selected], () => boxes.map((found) => objectRow(found, colourOf(found.label))));
});
