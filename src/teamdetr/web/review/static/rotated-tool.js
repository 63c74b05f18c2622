// Rotated boxes: drawing one by a side and then its width, and moving, resizing and turning it.

import { boxesAt, selectAt } from "./box-tool.js";
import { add, changeSelected, select, selection } from "./boxes.js";
import { withClass } from "./classes.js";
import { clamp, svg } from "./dom.js";
import { distance } from "./geometry.js";
import { gesture, pointerInImage } from "./pointer.js";
import { cornersOf, cornersOfRectangle, holdsRotated, inFrame, outOfFrame, rectangleOf, shapeOfCorners } from "./quads.js";
import { imageOf } from "./saving.js";
import { onChange, state, update } from "./state.js";
import { currentView, toScreen } from "./view.js";

const REACH = 6; // screen pixels
const STALK = 22; // screen pixels from the box to the knob that turns it
const LEAST_HALF = 0.5; // pixels

let begun = { image: null, side: null }; // the side of a box whose width is still to come

const inPixels = (screenPixels) => screenPixels / currentView().scale;
const knobOf = (rectangle) => outOfFrame(rectangle, [0, -rectangle.half[1] - inPixels(STALK)]);

/** Its centre stays in the image, so that it can be seen. */
function shapeOf(rectangle) {
  const { width, height } = imageOf();
  const centre = [clamp(rectangle.centre[0], 0, width), clamp(rectangle.centre[1], 0, height)];
  return shapeOfCorners(cornersOfRectangle({ ...rectangle, centre }), imageOf());
}

/** What a drag from this point does to an object: "turn", or the sign of the side that moves on each axis. */
function gripAt(found, point) {
  const rectangle = rectangleOf(cornersOf(found));
  if (found.key === state.selected && distance(point, knobOf(rectangle)) <= inPixels(REACH)) return "turn";
  if (!holdsRotated(cornersOf(found), point, inPixels(REACH))) return null;
  return inFrame(rectangle, point).map((value, axis) => {
    const half = rectangle.half[axis];
    return Math.abs(value) > Math.max(half - inPixels(REACH), half / 2) ? Math.sign(value) : 0;
  });
}

/** The sides with these signs move by `shift`, along the box's own axes. The opposite ones stay. */
function resized(rectangle, signs, shift) {
  const half = rectangle.half.map((value, axis) => Math.max(value + (signs[axis] * shift[axis]) / 2, LEAST_HALF));
  const centre = outOfFrame(rectangle, half.map((value, axis) => signs[axis] * (value - rectangle.half[axis])));
  return { ...rectangle, centre, half };
}

function shifted(found, dx, dy) {
  const { width, height } = imageOf();
  const [x, y] = rectangleOf(cornersOf(found)).centre;
  const shift = [clamp(dx, -x, width - x), clamp(dy, -y, height - y)];
  return shapeOfCorners(cornersOf(found).map((point) => point.map((value, axis) => value + shift[axis])), imageOf());
}

/** The object that a drag from this point changes, and how. The box tool asks only about rotated ones. */
export function grip(point, onlyRotated = false) {
  const candidates = [selection(), ...boxesAt(point)].filter((found) => found && (found.corners || !onlyRotated));
  const found = candidates.find((each) => gripAt(each, point));
  return found && { found, how: gripAt(found, point) };
}

export const hoverOf = ({ found, how }) => ({
  hovered: found.key,
  cursor: how === "turn" ? "grab" : how.some(Boolean) ? "pointer" : "move",
});

export function reshapingRotated({ found, how }, from) {
  const rectangle = rectangleOf(cornersOf(found));
  const bearing = ([x, y]) => Math.atan2(y - rectangle.centre[1], x - rectangle.centre[0]);
  function shapeAt(to) {
    if (how === "turn") return shapeOf({ ...rectangle, angle: rectangle.angle + bearing(to) - bearing(from) });
    if (!how.some(Boolean)) return shifted(found, to[0] - from[0], to[1] - from[1]);
    return shapeOf(resized(rectangle, how, inFrame({ ...rectangle, centre: from }, to)));
  }
  return {
    drag(to) {
      this.shape = shapeAt(to);
      this.changed = { ...found, ...this.shape };
      if (state.selected !== found.key) select(found.key);
    },
    drop() {
      if (selection()?.key === found.key) changeSelected(this.shape);
    },
    click: () => how === "turn" || selectAt(from),
  };
}

export function turnSelected(degrees) {
  const rectangle = rectangleOf(cornersOf(selection()));
  changeSelected(shapeOf({ ...rectangle, angle: rectangle.angle + (degrees * Math.PI) / 180 }));
}

/** By the arrow keys: it moves or, along its own sides, it grows. */
export function nudgeRotated(dx, dy, grows) {
  const found = selection();
  changeSelected(grows ? shapeOf(resized(rectangleOf(found.corners), [1, 1], [dx, dy])) : shifted(found, dx, dy));
}

/** The box that has the begun side, and reaches as far as this point. */
function reaching(point) {
  const [from, to] = begun.side;
  const side = { centre: from.map((value, axis) => (value + to[axis]) / 2), angle: Math.atan2(to[1] - from[1], to[0] - from[0]) };
  const [, width] = inFrame(side, point);
  const half = [distance(from, to) / 2, Math.max(Math.abs(width) / 2, LEAST_HALF)];
  return { ...side, centre: outOfFrame(side, [0, width / 2]), half };
}

export const isDrawingRotated = () => begun.side !== null;

export function dropRotated() {
  begun.side = null;
  update();
}

function finish(point) {
  const shape = shapeOf(reaching(point));
  dropRotated();
  withClass((label) => add({ label, ...shape }));
}

/** The selected object's corners, and the knob. */
export function drawHandles(found, view) {
  const rectangle = rectangleOf(cornersOf(found));
  const [cx, cy] = toScreen(knobOf(rectangle), view);
  const foot = toScreen(outOfFrame(rectangle, [0, -rectangle.half[1]]), view);
  const corners = cornersOf(found).map((point) => toScreen(point, view));
  return [
    svg("path", { class: "outline", d: `M${foot} ${cx},${cy}` }),
    svg("circle", { class: "vertex knob", cx, cy, r: 4 }),
    ...corners.map(([x, y]) => svg("rect", { class: "handle", x: x - 3, y: y - 3, width: 6, height: 6 })),
  ];
}

export const rotatedTool = {
  hints() {
    if (isDrawingRotated()) return ["setWidth", "dropRotated"];
    return selection() ? ["turnByKnob", "turn", "move", "resize", "remove"] : ["drawSide", "drawOver", "select", "digit"];
  },

  hover(point, event) {
    const held = !isDrawingRotated() && !event.shiftKey && grip(point);
    return held ? hoverOf(held) : {};
  },

  press(point, event) {
    if (isDrawingRotated()) return { click: () => finish(point), drop: () => finish(pointerInImage()) };
    const held = !event.shiftKey && grip(point);
    if (held) return reshapingRotated(held, point);
    return {
      drag(to) {
        this.side = [point, to];
      },
      drop() {
        select(null);
        begun.side = this.side;
      },
      click: () => selectAt(point),
    };
  },

  draw(view) {
    const points = isDrawingRotated() ? cornersOfRectangle(reaching(pointerInImage() ?? begun.side[1])) : gesture().handlers?.side;
    return points ? [svg("path", { class: "outline", d: `M${points.flatMap((point) => toScreen(point, view))}z` })] : [];
  },
};

onChange(() => {
  if (begun.image !== state.image || state.tool !== "rotated" || selection()) begun = { image: state.image, side: null };
});
