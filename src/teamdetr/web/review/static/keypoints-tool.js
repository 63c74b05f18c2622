// Keypoints: placing the selected object's one after another, and moving, hiding and removing them.
//
// An object has `keypoints`, each [x, y, visibility], and their `keypoints_names`.

import { selectAt } from "./box-tool.js";
import { changeSelected, selection } from "./boxes.js";
import { askText, tidyName } from "./dialogs.js";
import { clamp, flags, svg } from "./dom.js";
import { distance, holds, moved, rounded } from "./geometry.js";
import { gesture, pointerInImage, removes } from "./pointer.js";
import { imageOf } from "./saving.js";
import { onChange, state, update } from "./state.js";
import { currentView, toScreen } from "./view.js";

const [UNLABELLED, HIDDEN, SEEN] = [0, 1, 2];
const NOWHERE = [0, 0, UNLABELLED];
const REACH = 7; // screen pixels
const MOST_NAMES = 1000;

let added = []; // names that the user gave, which no saved object may have yet
let turn = { key: null, from: 0 }; // the next point is the first unlabelled one from here on

const layout = () => state.status.layouts.keypoints ?? { names: [], edges: [] };
const namesFor = (found) => [...new Set([...layout().names, ...added, ...(found?.keypoints_names ?? [])])];
const inside = ([x, y]) => [clamp(x, 0, imageOf().width), clamp(y, 0, imageOf().height)].map(rounded);

/** One for each of the dataset's names. */
const pointsOf = (found) => namesFor(found).map((name) => found.keypoints?.[found.keypoints_names?.indexOf(name)] ?? NOWHERE);
const fieldsOf = (found, keypoints) => ({ keypoints, keypoints_names: namesFor(found) });

/** The number of the point that a click places; -1 if there is none. */
export const nextPoint = () => (selection() ? pointsOf(selection()).findIndex((point, index) => index >= turn.from && !point[2]) : -1);

export async function namePoints() {
  const question = `${namesFor().length ? "More keypoints" : "Name the keypoints"}, with commas: nose, left_eye, right_eye`;
  const text = (await askText(question, "OK", "")) ?? "";
  added = [...new Set([...added, ...text.split(",").map(tidyName).filter(Boolean)])].slice(0, MOST_NAMES);
  update();
}

export function chooseKeypointsTool() {
  update({ tool: "keypoints", isRemoving: false });
  if (!namesFor(selection()).length) namePoints();
}

/** On to the next unlabelled point, or back to the one before. Both go round. */
export function skipPoint(by) {
  const open = pointsOf(selection()).flatMap((point, index) => (point[2] ? [] : [index]));
  const at = open.indexOf(nextPoint());
  turn.from = open.at(at < 0 ? Math.min(by, 0) : (at + by) % open.length) ?? 0;
  update();
}

function pointAt(place, found) {
  const gaps = pointsOf(found).map((point) => (point[2] ? distance(place, point) : Infinity));
  const least = Math.min(...gaps);
  return least <= REACH / currentView().scale ? gaps.indexOf(least) : -1;
}

function editing(found, index, isRemoving) {
  const points = pointsOf(found);
  const [x, y, visibility] = points[index];
  const replaced = (point) => fieldsOf(found, points.with(index, point));
  const save = (fields) => selection()?.key === found.key && changeSelected(fields);
  return {
    drag(to) {
      this.fields = replaced([...inside(to), visibility]);
      this.changed = { ...found, ...this.fields };
    },
    drop() {
      save(this.fields);
    },
    click: () => save(replaced(isRemoving ? NOWHERE : [x, y, visibility === SEEN ? HIDDEN : SEEN])),
  };
}

/** A click places the next point, or else selects. A drag in the box moves it with all its points. */
function placing(found, from, isHidden) {
  const index = nextPoint();
  return {
    drag(to) {
      if (!holds(found.box, from) || found.corners) return;
      const box = moved(found.box, to[0] - from[0], to[1] - from[1], imageOf()).map(rounded);
      const shift = ([x, y, visibility]) => [...inside([x + box[0] - found.box[0], y + box[1] - found.box[1]]), visibility];
      this.fields = { box, ...fieldsOf(found, pointsOf(found).map((point) => (point[2] ? shift(point) : point))) };
      this.changed = { ...found, ...this.fields };
    },
    drop() {
      if (this.fields && selection()?.key === found.key) changeSelected(this.fields);
    },
    click() {
      if (index < 0) return selectAt(from);
      turn.from = index + 1;
      changeSelected(fieldsOf(found, pointsOf(found).with(index, [...inside(from), isHidden ? HIDDEN : SEEN])));
    },
  };
}

/** Its edges and its points. A hidden point is hollow. */
export function drawKeypoints(found, view) {
  if (!found.keypoints) return [];
  const points = pointsOf(found).map(([x, y, visibility]) => visibility && { place: toScreen([x, y], view), visibility });
  const edges = layout().edges.filter(([a, b]) => points[a] && points[b]);
  const dot = ({ place: [cx, cy], visibility }) =>
    svg("circle", { class: flags({ keypoint: true, hidden: visibility === HIDDEN }), cx, cy, r: 3.5 });
  const d = edges.map(([a, b]) => `M${points[a].place} ${points[b].place}`).join("");
  return [svg("path", { class: "bones", d }), ...points.filter(Boolean).map(dot)];
}

export const keypointsTool = {
  hints: () => (selection() ? ["placePoint", "placeHidden", "skipPoint", "movePoint", "hidePoint", "removePoint", "finish"] : ["selectForPoints", "select", "namePoints"]),

  hover: (point) => (selection() && pointAt(point, selection()) >= 0 ? { cursor: "move" } : {}),

  press(point, event) {
    const found = selection();
    if (!found) return { click: () => selectAt(point) };
    const index = pointAt(point, found);
    return index < 0 ? placing(found, point, removes(event)) : editing(found, index, removes(event));
  },

  /** Beside the pointer: the name of the point under it, or of the next one. */
  draw(view) {
    const found = gesture().changed ?? selection();
    const place = pointerInImage();
    if (!found || !place) return [];
    const under = pointAt(place, found);
    const name = namesFor(found)[under < 0 ? nextPoint() : under];
    const [x, y] = toScreen(place, view);
    return name ? [svg("text", { class: "point-name", x: x + 12, y: y - 8 }, under < 0 ? `+ ${name}` : name)] : [];
  },
};

onChange(() => {
  const key = `${state.image} ${state.selected}`;
  if (turn.key !== key) turn = { key, from: 0 };
});
