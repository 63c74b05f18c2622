// Boxes, each [x1, y1, x2, y2].

import { clamp } from "./dom.js";

export const areaOf = ([x1, y1, x2, y2]) => Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);
export const centreOf = ([x1, y1, x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];
export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
export const rounded = (value) => Math.round(value * 100) / 100;

export const holds = ([x1, y1, x2, y2], [x, y], margin = 0) =>
  x >= x1 - margin && x <= x2 + margin && y >= y1 - margin && y <= y2 + margin;

export const sharedArea = (a, b) => areaOf(a.map((value, side) => (side < 2 ? Math.max : Math.min)(value, b[side])));
export const iou = (a, b) => sharedArea(a, b) / (areaOf(a) + areaOf(b) - sharedArea(a, b));

/** The box round some points. */
export function around(points) {
  const grown = ([x1, y1, x2, y2], [x, y]) => [Math.min(x1, x), Math.min(y1, y), Math.max(x2, x), Math.max(y2, y)];
  return points.reduce(grown, [Infinity, Infinity, -Infinity, -Infinity]);
}

/** Moved by (dx, dy), as far as the image's border allows. */
export function moved([x1, y1, x2, y2], dx, dy, { width, height }) {
  const x = clamp(dx, -x1, width - x2);
  const y = clamp(dy, -y1, height - y2);
  return [x1 + x, y1 + y, x2 + x, y2 + y];
}

/** With its corners in order and inside the image, and at least a pixel wide and high. */
export function tidied([x1, y1, x2, y2], { width, height }) {
  const span = (a, b, most) => {
    const low = clamp(Math.min(a, b), 0, most - 1);
    return [low, clamp(Math.max(a, b), low + 1, most)];
  };
  const [left, right] = span(x1, x2, width);
  const [top, bottom] = span(y1, y2, height);
  return [left, top, right, bottom].map(rounded);
}

/** The scale and offset that take one box to another, as a DOMMatrix. */
export function stretching([left, top, right, bottom], [x1, y1, x2, y2]) {
  const scale = [(x2 - x1) / (right - left), (y2 - y1) / (bottom - top)];
  return new DOMMatrix().translate(x1, y1).scale(...scale).translate(-left, -top);
}
