// Every command, with its keys. The buttons, the hints and the list of keys are all made from this table.

import { settle } from "./audit.js";
import * as boxes from "./boxes.js";
import { askForClass, renameClass, useClass } from "./classes.js";
import { $, html, redraw } from "./dom.js";
import * as grid from "./grid.js";
import { advance, step, switchTo, travel } from "./queue.js";
import * as stage from "./stage.js";
import { history, imageOf, onChange, state, update } from "./store.js";
import { isBusy, nudgeThreshold, stop, train } from "./training.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const DIGITS = [..."1234567890"];
const arrows = (...prefixes) => prefixes.flatMap((prefix) => Object.keys(ARROWS).map((key) => prefix + key));

const inGrid = () => state.mode === "grid";
const onCrop = () => inGrid() && grid.hasCrops();
const inEditor = () => !inGrid() && state.place;
const onImage = () => inEditor() && imageOf();
const onBox = () => onImage() && boxes.selection();
const onFinding = () => onImage() && state.mode === "audit" && state.place.finding;

let copied = null;

function nudge(event) {
  const [dx, dy] = ARROWS[event.key].map((sign) => sign * (event.shiftKey ? 10 : 1));
  const [{ box }, image] = [boxes.selection(), imageOf()];
  const changed = event.altKey
    ? [box[0], box[1], Math.max(box[2] + dx, box[0]), Math.max(box[3] + dy, box[1])]
    : boxes.moved(box, dx, dy, image);
  boxes.changeSelected({ box: boxes.tidied(changed, image) });
}

function accept() {
  const wasAccepted = imageOf().accepted;
  boxes.accept();
  advance(wasAccepted);
}

function giveClass(label) {
  if (label) (onCrop() ? grid.relabelCrops : useClass)(label);
}

function stepClass(by) {
  const { classes } = state.status;
  const at = classes.findIndex(({ name }) => name === state.label);
  update({ label: classes.at((at + by) % classes.length).name });
}

// [keys, what they do, when they apply, action, how the keys are shown if not as the first of them].
// The first command that has the key and applies is run. One that returns false leaves the key to the browser.
const GROUPS = {
  Audit: {
    fix: [["Enter"], "Accept the fix and go on", onFinding, () => settle(true)],
    dismiss: [["X"], "Leave the label as it is", onFinding, () => settle(false)],
  },
  Boxes: {
    draw: [[], "Draw a box", onImage, null, "Drag"],
    drawOver: [[], "Draw on top of another", onImage, null, "Shift+Drag"],
    add: [["N"], "New box", onImage, stage.addHere],
    select: [["Tab", "Shift+Tab"], "Select the next", onImage, (event) => boxes.selectNext(event.shiftKey ? -1 : 1)],
    move: [arrows("", "Shift+"), "Move; with Shift, by 10", onBox, nudge, "Arrows"],
    resize: [arrows("Alt+", "Alt+Shift+"), "Resize; with Shift, by 10", onBox, nudge, "Alt+Arrows"],
    remove: [["Delete", "Backspace"], "Delete", onBox, () => boxes.edit(boxes.deleting([boxes.selection()]))],
    keep: [["K"], "Keep a suggestion", () => onBox() && boxes.isSuggestion(onBox()), () => boxes.changeSelected()],
    copy: [["Ctrl+C"], "Copy", onBox, () => (copied = boxes.selection())],
    paste: [["Ctrl+V"], "Paste", () => onImage() && copied, () => boxes.add({ label: copied.label, box: copied.box })],
    outline: [["O"], "Outline", onBox, boxes.outline],
    unmask: [["Shift+O"], "Remove the outline", () => onBox()?.mask, () => boxes.changeSelected({ mask: null })],
    deselect: [["Escape"], "Deselect", onBox, () => update({ selected: null })],
  },
  Classes: {
    digit: [DIGITS, "Choose a class", () => true, (_, key) => giveClass(state.status.classes[DIGITS.indexOf(key)]?.name), "1–9, 0"],
    chooseClass: [["C"], "Find or add a class", () => true, async () => giveClass(await askForClass())],
    stepClass: [["W", "S"], "Up or down the list", () => state.label, (_, key) => stepClass(key === "W" ? -1 : 1), "W, S"],
    rename: [["R"], "Rename the class", () => state.label, renameClass],
  },
  View: {
    zoom: [["+", "=", "-"], "Zoom, as the wheel does", onImage, (_, key) => stage.zoom(key === "-" ? 0.8 : 1.25), "+, −"],
    zoomToBox: [["Z"], "Zoom to the box", onBox, () => stage.zoomTo(boxes.selection().box)],
    fit: [["F"], "Fit the image", onImage, stage.fit],
    pan: [arrows(""), "Pan, with no box selected", () => onImage() && stage.isZoomed(), ({ key }) => stage.pan(...ARROWS[key].map((sign) => -80 * sign)), "Arrows"],
    grab: [[" "], "Pan, as the right button does", onImage, () => {}, "Space+Drag"],
    hide: [["H"], "Hide or show boxes", onImage, () => update({ showsBoxes: !state.showsBoxes, selected: null })],
    masks: [["M"], "Hide or show masks", onImage, () => update({ showsMasks: !state.showsMasks })],
    threshold: [[",", "."], "More or fewer suggestions", imageOf, (_, key) => nudgeThreshold(key === "," ? -0.05 : 0.05), ", ."],
  },
  Images: {
    accept: [["Enter"], "Accept and go on", () => onImage() && state.mode === "label", accept],
    reopen: [["U"], "Take the acceptance back", () => onImage()?.accepted, () => boxes.edit({ accepted: false })],
    restore: [["Shift+U"], "Restore the original labels", onImage, boxes.restore],
    previous: [["A", "ArrowLeft"], "Previous", inEditor, () => step(-1)],
    next: [["D", "ArrowRight"], "Next", inEditor, () => step(1)],
    undo: [["Ctrl+Z"], "Undo", () => history.done.length, () => travel("undo")],
    redo: [["Ctrl+Y", "Ctrl+Shift+Z"], "Redo", () => history.undone.length, () => travel("redo")],
  },
  "Class grid": {
    cursor: [arrows(""), "Go to a crop", onCrop, ({ key }) => grid.moveCursor(...ARROWS[key]), "Arrows"],
    choose: [[" "], "Select it", onCrop, () => grid.toggle(), "Space"],
    removeCrops: [["Delete", "Backspace"], "Delete the selected", onCrop, grid.deleteCrops],
    openCrop: [["Enter"], "Open its image", onCrop, () => grid.openCrop()],
    earlierCrops: [["A"], "Previous page", () => inGrid() && grid.hasPage(-1), () => grid.turnPage(-1)],
    laterCrops: [["D"], "Next page", () => inGrid() && grid.hasPage(1), () => grid.turnPage(1)],
  },
  Anywhere: {
    label: [["L"], "Label", () => true, () => switchTo("label")],
    grid: [["G"], "Class grid", () => true, () => switchTo("grid")],
    audit: [["V"], "Audit", () => true, () => switchTo("audit")],
    train: [["T"], "Train", () => !isBusy(), train],
    stop: [["Shift+T"], "Stop training", isBusy, stop],
    help: [["?"], "These keys", () => true, () => $("help").showModal()],
  },
};

const COMMANDS = {};
for (const [name, [keys, text, applies, run, shown]] of Object.values(GROUPS).flatMap(Object.entries)) {
  COMMANDS[name] = { keys, text, applies, run, shown: shown ?? keys[0] };
}

function nameOf(event) {
  const digit = /^Digit(\d)$/.exec(event.code)?.[1]; // by place, since some layouts need Shift for digits
  const key = digit && !event.shiftKey ? digit : event.key.length === 1 ? event.key.toUpperCase() : event.key;
  const hasShift = event.shiftKey && /^[A-Z]/.test(key); // for a sign, Shift only served to type it
  return (event.ctrlKey || event.metaKey ? "Ctrl+" : "") + (event.altKey ? "Alt+" : "") + (hasShift ? "Shift+" : "") + key;
}

addEventListener("keydown", (event) => {
  if (!state.status || document.querySelector("dialog[open]")) return;
  const [key, { target }] = [nameOf(event), event];
  if (stage.isDragging()) return key === "Escape" && stage.cancelDrag();
  if (target.matches("input, select, button")) {
    const isTyping = target.matches("select, [type=search], [type=number]");
    if (key === "Escape" || (key === "Enter" && target.matches("input"))) return target.blur();
    if (isTyping || /Tab|Enter| /.test(key) || (target.matches("input") && /Arrow/.test(key))) return;
  }
  if (event.repeat && key === "Enter") return; // holding it would accept images unseen
  const command = Object.values(COMMANDS).find(({ keys, applies }) => keys.includes(key) && applies());
  if (command && command.run(event, key) !== false) event.preventDefault();
});

// A control that was used with the pointer gives the keys back.
addEventListener("click", ({ target, detail }) => detail && target.closest("button, [type=range], [type=checkbox]")?.blur());
addEventListener("change", ({ target }) => target.matches("select") && target.blur());

const buttons = [...document.querySelectorAll("[data-do]")].map((button) => [button, COMMANDS[button.dataset.do]]);
for (const [button, { text, run, shown }] of buttons) {
  button.title = `${text} (${shown})`;
  button.onclick = () => run();
  if (!shown.includes("+")) button.append(html("kbd", {}, shown));
}

const listed = (name) => html("p", {}, COMMANDS[name].text, html("kbd", {}, COMMANDS[name].shown));
for (const title of ["Boxes", "Classes", "Images", "View", "Class grid", "Audit", "Anywhere"]) {
  $("keys").append(html("div", {}, html("h2", {}, title), ...Object.keys(GROUPS[title]).map(listed)));
}

onChange(() => {
  for (const [button, { applies }] of buttons) {
    const name = button.dataset.do;
    button[["accept", "reopen", "train", "stop"].includes(name) ? "hidden" : "disabled"] = !applies();
    if (button.matches("nav *")) button.ariaPressed = name === state.mode;
  }
  const wanted = onBox() ? ["keep", "digit", "remove", "move", "resize"] : ["draw", "add", "select", "digit", "zoom"];
  const hints = wanted.map((name) => COMMANDS[name]).filter(({ applies }) => applies());
  redraw($("hints"), hints, () => hints.flatMap(({ shown, text }) => [html("kbd", {}, shown), html("span", {}, text.split(/[;,]/)[0])]));
});
