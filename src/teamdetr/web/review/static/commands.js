// Every command, with its keys. The buttons, the hints and the list of keys are all made from this table.

import { openFinding, settle, shownFinding } from "./audit.js";
import * as boxes from "./boxes.js";
import { resizeBrush } from "./brush-tool.js";
import { chooseClass, classNames, deleteClass, giveClass, renameClass, withClass } from "./classes.js";
import { afterClicks, hasOtherShapes, isOutlining, otherShape, outlineSelected } from "./click-tool.js";
import { $ } from "./dom.js";
import { moved, rounded, tidied } from "./geometry.js";
import { chosenCrops, deleteCrops, grid } from "./grid.js";
import { chooseKeypointsTool, namePoints, skipPoint } from "./keypoints-tool.js";
import { pointerOrCentre } from "./pointer.js";
import { closePolygon, dropPolygon, isDrawingPolygon } from "./points-tool.js";
import { following, shapeOfCorners } from "./quads.js";
import { advance, neighbour, open, switchTo, travel } from "./queue.js";
import { dropRotated, isDrawingRotated, nudgeRotated, turnSelected } from "./rotated-tool.js";
import { giveUp, history, imageOf, retry } from "./saving.js";
import { editableImage, takeVerdict, visibleImage } from "./seeing.js";
import { actOnChosen, canAct, sheet } from "./sheet.js";
import { isEditor, state, update } from "./state.js";
import { changeId, inVideo, nextKeyFrame, stepFrames, STRIDE } from "./timeline.js";
import { canTrain, isBusy, nudgeThreshold, stop, train } from "./training.js";
import * as view from "./view.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const TURNS = { "[": -1, "]": 1, "{": -10, "}": 10 };
const DIGITS = [..."1234567890"];
const arrows = (...prefixes) => prefixes.flatMap((prefix) => Object.keys(ARROWS).map((key) => prefix + key));

const always = () => true;
const onBox = boxes.selection;
const onFinding = () => visibleImage() && shownFinding();
const tiles = () => ({ grid, sheet })[state.mode];
const hasTiles = () => tiles()?.onPage.length > 0;

function nudge(event) {
  const [dx, dy] = ARROWS[event.key].map((sign) => sign * (event.shiftKey ? 10 : 1));
  const { box, corners } = boxes.selection();
  if (corners) return nudgeRotated(dx, dy, event.altKey);
  const resized = [box[0], box[1], Math.max(box[2] + dx, box[0]), Math.max(box[3] + dy, box[1])];
  const changed = tidied(event.altKey ? resized : moved(box, dx, dy, imageOf()), imageOf());
  boxes.changeSelected({ box: changed });
  view.reveal(changed);
}

/** A new box under the pointer or in the middle, for the keys to shape. */
function addHere() {
  const [x, y] = view.toImage(pointerOrCentre()).map(Math.round);
  const half = Math.ceil(40 / view.currentView().scale);
  withClass((label) => boxes.add({ label, box: [x - half, y - half, x + half, y + half] }));
}

/** False once there is none left, so that Tab goes on to the page's buttons. */
function selectNext(event) {
  const all = boxes.shownIn(imageOf());
  const at = all.findIndex(({ key }) => key === state.selected);
  const found = at < 0 ? all.at(event.shiftKey ? -1 : 0) : all[at + (event.shiftKey ? -1 : 1)];
  boxes.select(found?.key ?? null);
  if (found) view.reveal(found.box);
  return Boolean(found);
}

function copy() {
  const { width, height } = imageOf();
  update({ copied: { found: boxes.selection(), width, height } });
}

/** In an image of another size, it takes the same share. */
function paste() {
  const { found, width, height } = state.copied;
  const label = classNames().includes(found.label) ? found.label : state.label;
  const scales = [imageOf().width / width, imageOf().height / height];
  const box = found.box.map((value, side) => value * scales[side % 2]);
  const turned = found.corners && shapeOfCorners(following(found, box), imageOf());
  const keypoints = found.keypoints?.map((point) => point.map((value, axis) => rounded(value * (scales[axis] ?? 1))));
  boxes.add({ ...found, label, box, ...turned, ...(keypoints && { keypoints }) }, false);
  view.reveal(box);
}

function accept() {
  const { accepted } = imageOf();
  if (!accepted) boxes.edit(boxes.accepting(boxes.shownIn(imageOf())));
  advance(accepted);
}

function stepClass(by) {
  const names = classNames();
  update({ label: names.at((names.indexOf(state.label) + by) % names.length), page: state.mode === "grid" ? 0 : state.page });
}

function chooseByDigit(_, key) {
  const name = classNames()[DIGITS.indexOf(key)];
  if (name) afterClicks(() => giveClass(name));
}

const deselect = () => afterClicks(() => boxes.select(null));
const verdict = (action) => (event) => void (takeVerdict(event) && action());
const toggle = (name) => ({ run: () => update({ [name]: !state[name] }), isOn: () => state[name] });
const mode = (name) => ({ when: always, run: () => switchTo(name), isOn: () => state.mode === name });
const tool = (name) => ({ when: isEditor, run: () => update({ tool: name, isRemoving: false }), isOn: () => state.tool === name });
const gesture = (shown, text) => ({ shown, text, when: editableImage });

// A command has `text`, and applies `when` that is true. It may have `keys`, how they are `shown` if not as the
// first of them, and `isOn` for a switch. The first that has a key and applies is `run`; if that returns false,
// the key is left to the browser. Only a command that `repeats` is run again while its key is held.
export const GROUPS = {
  Audit: {
    fix: { keys: ["Enter"], text: "Accept the fix and go on", when: () => onFinding() && openFinding(), run: verdict(() => settle(true)) },
    dismiss: { keys: ["X"], text: "Leave the label as it is", when: onFinding, run: verdict(() => settle(false)) },
  },
  "Rotated boxes and keypoints": {
    rotatedTool: { keys: ["Shift+B"], text: "Draw and turn rotated boxes", ...tool("rotated") },
    dropRotated: { keys: ["Escape"], text: "Drop the begun box", when: isDrawingRotated, run: dropRotated },
    turn: { keys: ["[", "]", "{", "}"], shown: "[ ]", text: "Turn by a degree; with Shift, by 10", repeats: true, when: () => onBox() && ["box", "rotated"].includes(state.tool), run: (_, key) => turnSelected(TURNS[key]) },
    unturn: { keys: ["Shift+X"], text: "Make it an upright box", when: () => onBox()?.corners, run: () => boxes.changeSelected({ corners: null }) },
    keypointsTool: { keys: ["Shift+P"], text: "Place keypoints", ...tool("keypoints"), run: chooseKeypointsTool },
    skipPoint: { keys: ["]", "["], shown: "[ ]", text: "Another point to place", repeats: true, when: () => onBox() && state.tool === "keypoints", run: (_, key) => skipPoint(key === "[" ? -1 : 1) },
    namePoints: { keys: ["Shift+N"], text: "Name more keypoints", when: () => state.tool === "keypoints", run: namePoints },
  },
  Outlines: {
    boxTool: { keys: ["B"], text: "Draw and change boxes", ...tool("box") },
    clickTool: { keys: ["E"], text: "Click to outline", ...tool("click") },
    pointsTool: { keys: ["P"], text: "Draw or edit a polygon", ...tool("points") },
    brushTool: { keys: ["I"], text: "Paint with the brush", ...tool("brush") },
    closePolygon: { keys: ["Enter"], text: "Close the polygon", when: isDrawingPolygon, run: closePolygon },
    dropPolygon: { keys: ["Escape"], text: "Drop it", when: isDrawingPolygon, run: dropPolygon },
    finish: { keys: ["Escape", "Enter"], text: "Next object", when: () => state.tool !== "box" && (onBox() || isOutlining()), run: deselect },
    otherShape: { keys: ["Y"], text: "Other shape, for one click", when: hasOtherShapes, run: otherShape },
    removing: { text: "Take parts away, as Shift does", when: () => !["box", "rotated"].includes(state.tool), ...toggle("isRemoving") },
    brushSize: { keys: ["[", "]"], shown: "[ ]", text: "Brush size", repeats: true, when: () => state.tool === "brush", run: (_, key) => resizeBrush(key === "[" ? -4 : 4) },
    outline: { keys: ["O"], text: "Outline the box", when: onBox, run: outlineSelected },
    unmask: { keys: ["Shift+O"], text: "Remove the outline", when: () => onBox()?.mask, run: () => boxes.changeSelected({ mask: null }) },
  },
  Boxes: {
    draw: gesture("Drag", "Draw a box"),
    drawOver: gesture("Shift+Drag", "Draw on top of another"),
    add: { keys: ["N"], text: "New box", when: editableImage, run: addHere },
    select: { keys: ["Tab", "Shift+Tab"], text: "Select the next", repeats: true, when: visibleImage, run: selectNext },
    move: { keys: arrows("", "Shift+"), shown: "Arrows", text: "Move; with Shift, by 10", repeats: true, when: onBox, run: nudge },
    resize: { keys: arrows("Alt+", "Alt+Shift+"), shown: "Alt+Arrows", text: "Resize; with Shift, by 10", repeats: true, when: onBox, run: nudge },
    remove: { keys: ["Delete", "Backspace"], text: "Delete", when: onBox, run: () => boxes.edit(boxes.deleting([onBox()])) },
    keep: { keys: ["K"], text: "Keep a suggestion", when: () => onBox() && (boxes.isSuggestion(onBox()) || onBox().carried), run: () => boxes.changeSelected() },
    copy: { keys: ["Ctrl+C"], text: "Copy", when: onBox, run: copy },
    paste: { keys: ["Ctrl+V"], text: "Paste", when: () => editableImage() && state.copied && state.label, run: paste },
    deselect: { keys: ["Escape"], text: "Deselect", when: onBox, run: deselect },
  },
  Classes: {
    digit: { keys: DIGITS, shown: "1–9, 0", text: "Choose a class", when: always, run: chooseByDigit },
    findClass: { keys: ["C"], text: "Find a class by name", when: always, run: () => chooseClass(false) },
    addClass: { keys: ["Shift+C"], text: "Add a class", when: always, run: () => chooseClass(true) },
    stepClass: { keys: ["W", "S"], shown: "W, S", text: "Up or down the list", repeats: true, when: () => state.label, run: (_, key) => stepClass(key === "W" ? -1 : 1) },
    rename: { keys: ["R"], text: "Rename the class, or join it", when: () => state.label, run: renameClass },
    deleteClass: { keys: ["Shift+R"], text: "Delete the class", when: () => state.label, run: deleteClass },
  },
  View: {
    zoom: gesture("Wheel", "Zoom"),
    zoomIn: { keys: ["+", "="], text: "Zoom in", repeats: true, when: visibleImage, run: (_, key) => view.zoom(1.25, key && pointerOrCentre()) },
    zoomOut: { keys: ["-", ")"], text: "Zoom out", repeats: true, when: visibleImage, run: (_, key) => view.zoom(0.8, key && pointerOrCentre()) },
    zoomToBox: { keys: ["Z"], text: "Zoom to the box", when: onBox, run: () => view.zoomTo(onBox().box) },
    fit: { keys: ["F"], text: "Fit the image", when: visibleImage, run: view.fit },
    pan: { keys: arrows(""), shown: "Arrows", text: "Pan, with no box selected", repeats: true, when: () => visibleImage() && view.isZoomed(), run: ({ key }) => view.pan(...ARROWS[key].map((sign) => -80 * sign)) },
    grab: { keys: [" "], shown: "Space+Drag", text: "Pan, as the right button does", when: visibleImage, run: () => {} },
    boxes: { keys: ["H"], text: "Hide or show boxes", when: isEditor, ...toggle("showsBoxes") },
    names: { keys: ["Shift+H"], text: "Hide or show names", when: isEditor, ...toggle("showsNames") },
    masks: { keys: ["M"], text: "Hide or show masks", when: isEditor, ...toggle("showsMasks") },
    threshold: { keys: [",", "."], shown: ", .", text: "More or fewer suggestions", repeats: true, when: always, run: (_, key) => nudgeThreshold(key === "," ? -0.05 : 0.05) },
  },
  Images: {
    accept: { keys: ["Enter"], text: "Accept and go on", when: () => visibleImage() && state.mode === "label" && !isOutlining(), run: verdict(accept) },
    reopen: { keys: ["U"], text: "Take the acceptance back", when: () => visibleImage()?.accepted, run: () => boxes.edit({ accepted: false }) },
    restore: { keys: ["Shift+U"], text: "Restore the original labels", when: editableImage, run: boxes.restore },
    previous: { keys: ["A", "ArrowLeft"], text: "Previous", repeats: true, when: () => isEditor() && neighbour(-1), run: () => open(neighbour(-1)) },
    next: { keys: ["D", "ArrowRight"], text: "Next", repeats: true, when: () => isEditor() && neighbour(1), run: () => open(neighbour(1)) },
    undo: { keys: ["Ctrl+Z"], text: "Undo", when: () => history.done.length, run: () => travel("undo") },
    redo: { keys: ["Ctrl+Y", "Ctrl+Shift+Z"], text: "Redo", when: () => history.undone.length, run: () => travel("redo") },
  },
  Video: {
    backTen: { keys: ["Shift+A"], text: `${STRIDE} frames back`, repeats: true, when: inVideo, run: () => stepFrames(-STRIDE) },
    onTen: { keys: ["Shift+D"], text: `${STRIDE} frames on`, repeats: true, when: inVideo, run: () => stepFrames(STRIDE) },
    previousKey: { keys: ["PageUp"], text: "Previous key frame", when: () => inVideo() && nextKeyFrame(-1), run: () => open(nextKeyFrame(-1)) },
    nextKey: { keys: ["PageDown"], text: "Next key frame", when: () => inVideo() && nextKeyFrame(1), run: () => open(nextKeyFrame(1)) },
    changeId: { keys: ["J"], text: "Change the object's id", when: () => inVideo() && onBox(), run: changeId },
  },
  "Sheet and class grid": {
    cursor: { keys: arrows(""), shown: "Arrows", text: "Go to a tile", repeats: true, when: hasTiles, run: ({ key }) => tiles().moveCursor(...ARROWS[key]) },
    choose: { keys: [" "], shown: "Space", text: "Select it", when: hasTiles, run: () => tiles().toggle() },
    choosePage: { keys: ["Ctrl+A"], text: "Select the page", when: hasTiles, run: () => tiles().choose(tiles().onPage) },
    chooseAll: { text: "Select all that pass the filter", when: () => state.mode === "sheet" && sheet.count, run: () => sheet.choose(Array(sheet.count).keys()) },
    chooseNone: { keys: ["Escape"], text: "Select none", when: () => tiles()?.chosen.size, run: () => tiles().clear() },
    removeCrops: { keys: ["Delete", "Backspace"], text: "Delete the selected crops", when: () => state.mode === "grid" && chosenCrops().length, run: deleteCrops },
    openTile: { keys: ["Enter"], text: "Open its image", when: hasTiles, run: () => tiles().open(tiles().first + tiles().cursor) },
    earlierTiles: { keys: ["A"], text: "Previous page", repeats: true, when: () => tiles()?.hasPage(-1), run: () => tiles().turnPage(-1) },
    laterTiles: { keys: ["D"], text: "Next page", repeats: true, when: () => tiles()?.hasPage(1), run: () => tiles().turnPage(1) },
    acceptChosen: { text: "Accept the selected images", when: canAct, run: () => actOnChosen("accept") },
    emptyChosen: { text: "Accept them with no objects", when: canAct, run: () => actOnChosen("empty") },
    clearChosen: { text: "Delete their boxes, of the filter's class if it has one", when: canAct, run: () => actOnChosen("clear") },
    reopenChosen: { text: "Take their acceptance back", when: canAct, run: () => actOnChosen("reopen") },
  },
  Anywhere: {
    label: { keys: ["L"], text: "Label", ...mode("label") },
    sheet: { keys: ["Q"], text: "Sheet of images", ...mode("sheet") },
    grid: { keys: ["G"], text: "Class grid", ...mode("grid") },
    audit: { keys: ["V"], text: "Audit", ...mode("audit") },
    train: { keys: ["T"], text: "Train", when: canTrain, run: train },
    stop: { keys: ["Shift+T"], text: "Stop training", when: isBusy, run: stop },
    help: { keys: ["?"], text: "These keys", when: always, run: () => $("help").showModal() },
    retry: { text: "Send the edits again", when: () => state.problem, run: retry },
    giveUp: { text: "Go on without them", when: () => state.problem, run: giveUp },
  },
};

// What the pointer does with the other tools, for the hints.
export const GESTURES = {
  clickObject: gesture("Click", "Outline an object"),
  addPart: gesture("Click", "Add a part"),
  removePart: gesture("Shift+Click", "Remove a part"),
  addCorner: gesture("Click", "Add a corner"),
  beginOver: gesture("Shift+Click", "Begin on top of a box"),
  moveVertex: gesture("Drag", "Move a vertex"),
  addVertex: gesture("Click an edge", "Add one"),
  removeVertex: gesture("Shift+Click", "Remove one"),
  drawSide: gesture("Drag", "Draw one side"),
  setWidth: gesture("Click", "Set the opposite side"),
  turnByKnob: gesture("Drag the knob", "Turn"),
  selectForPoints: gesture("Click", "Select the object"),
  placePoint: gesture("Click", "Place the next point"),
  placeHidden: gesture("Shift+Click", "Place it as hidden"),
  movePoint: gesture("Drag", "Move one"),
  hidePoint: gesture("Click one", "Hidden or seen"),
  removePoint: gesture("Shift+Click one", "Remove it"),
  paint: gesture("Drag", "Paint"),
  erase: gesture("Shift+Drag", "Erase"),
};
