// Drawing, selecting, moving and resizing boxes.

import { add, changeSelected, select, selection, shownIn } from "./boxes.js";
import { withClass } from "./classes.js";
import { areaOf, centreOf, distance, holds, moved, tidied } from "./geometry.js";
import { holdsRotated } from "./quads.js";
import { grip, hoverOf, reshapingRotated } from "./rotated-tool.js";
import { imageOf } from "./saving.js";
import { state } from "./state.js";
import { currentView } from "./view.js";

const REACH = 6; // screen pixels within which the selected box's edge can be grabbed
const NEAR = 3; // and any other's, and within which a click is on a box's centre
const OUTER = 0.33; // the share of a box, from each edge, that is not its middle
const DOUBLE_CLICK = 400; // milliseconds
const CURSORS = { 0: "ew", 2: "ew", 1: "ns", 3: "ns", "0,1": "nwse", "2,3": "nwse", "0,3": "nesw", "2,1": "nesw" };

let lastClick = [-Infinity, -Infinity];
let lastTime = 0;

const inPixels = (screenPixels) => screenPixels / currentView().scale;

/** The boxes at a point, the likeliest meant first: one whose centre it is, and then the small ones. */
export function boxesAt(point) {
  const near = inPixels(NEAR);
  const offCentre = ({ box }) => Math.ceil(Math.min(distance(point, centreOf(box)) / near, 1) * 4);
  const boxes = shownIn(imageOf()).filter(({ box, corners }) => (corners ? holdsRotated(corners, point, near) : holds(box, point, near)));
  return boxes.sort((a, b) => offCentre(a) - offCentre(b) || areaOf(a.box) - areaOf(b.box));
}

/** Which sides (0 to 3) a drag from this point moves. However small a box is, it keeps a middle. */
function sidesAt([x1, y1, x2, y2], [x, y]) {
  const near = (at, low, high, side) => {
    const inner = Math.min(inPixels(REACH), (high - low) / 2 - Math.max((high - low) / 4, inPixels(1.5)));
    return at < low + inner ? [side] : at > high - inner ? [side + 2] : [];
  };
  return [...near(x, x1, x2, 0), ...near(y, y1, y2, 1)];
}

function isMiddle([x1, y1, x2, y2], point) {
  const dx = (x2 - x1) * OUTER;
  const dy = (y2 - y1) * OUTER;
  return holds([x1 + dx, y1 + dy, x2 - dx, y2 - dy], point, inPixels(NEAR));
}

/**
 * The box that a drag from this point changes: one whose edge or middle it is, the selected box's first. Elsewhere
 * in a box a drag draws a new one, since objects overlap, unless the user has selected that box.
 */
function grabbed(point) {
  const isHandle = ({ box, corners }) => !corners && (isMiddle(box, point) || sidesAt(box, point).length > 0);
  const own = selection();
  if (own && holds(own.box, point, inPixels(REACH)) && isHandle(own)) return own;
  const boxes = boxesAt(point);
  return boxes.find(isHandle) ?? boxes.find(({ key }) => key === state.selected && !state.isNew);
}

/** A rotated box keeps its own way of being changed. It gives way to an upright one, unless it is selected. */
function rotatedAt(point, upright) {
  const held = grip(point, true);
  return held && (!upright || held.found.key === state.selected) && held;
}

/** A click takes the likeliest box. Another on the same spot takes the one behind it. */
export function selectAt(point) {
  const keys = boxesAt(point).map(({ key }) => key);
  const goesOn = !state.isNew && distance(point, lastClick) < inPixels(0.5) && performance.now() - lastTime > DOUBLE_CLICK;
  lastClick = point;
  lastTime = performance.now();
  select((goesOn ? keys[(keys.indexOf(state.selected) + 1) % keys.length] : keys[0]) ?? null);
}

function drawing(from) {
  return {
    drag(to) {
      this.changed = { label: state.label ?? "", box: tidied([...from, ...to], imageOf()) };
    },
    drop() {
      const { box } = this.changed;
      const least = Math.max(1, inPixels(2));
      if (box[2] - box[0] > least && box[3] - box[1] > least) withClass((label) => add({ label, box }));
    },
    click: () => selectAt(from),
  };
}

function reshaping(found, from) {
  const sides = sidesAt(found.box, from);
  return {
    drag(to) {
      const shift = [to[0] - from[0], to[1] - from[1]];
      const resized = found.box.map((value, side) => value + (sides.includes(side) ? shift[side % 2] : 0));
      const box = tidied(sides.length ? resized : moved(found.box, ...shift, imageOf()), imageOf());
      this.changed = { ...found, box };
      if (state.selected !== found.key) select(found.key);
    },
    drop() {
      if (selection()?.key === found.key) changeSelected({ box: this.changed.box });
    },
    click: () => selectAt(from),
  };
}

export const boxTool = {
  hints: () => (selection() ? ["keep", "digit", "remove", "move", "resize"] : ["draw", "drawOver", "select", "digit", "zoom"]),

  hover(point, event) {
    const found = !event.shiftKey && grabbed(point);
    const held = !event.shiftKey && rotatedAt(point, found);
    if (held) return hoverOf(held);
    if (!found) return {};
    const sides = sidesAt(found.box, point);
    return { hovered: found.key, cursor: sides.length ? `${CURSORS[sides]}-resize` : "move" };
  },

  press(point, event) {
    const found = !event.shiftKey && grabbed(point);
    const held = !event.shiftKey && rotatedAt(point, found);
    if (held) return reshapingRotated(held, point);
    return found ? reshaping(found, point) : drawing(point);
  },
};
