// Rotated boxes, each as four corners [x, y] in order round it.

import { around, rounded, stretching, tidied } from "./geometry.js";

const SIGNS = [[-1, -1], [1, -1], [1, 1], [-1, 1]];

export const cornersOf = ({ corners, box: [x1, y1, x2, y2] }) => corners ?? [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];

/** The nearest rectangle: its centre, the angle of its first side, and half of its two sides. */
export function rectangleOf(corners) {
  const mean = (weightOf) => [0, 1].map((axis) => corners.reduce((sum, point, index) => sum + weightOf(index) * point[axis], 0) / 4);
  const sides = [0, 1].map((side) => mean((index) => SIGNS[index][side]));
  // Four times a side's angle is the same for all sides of a rectangle. The longer side counts for more.
  const summed = (wave) => sides.reduce((sum, [x, y]) => sum + Math.hypot(x, y) ** 4 * wave(4 * Math.atan2(y, x)), 0);
  const angle = Math.atan2(summed(Math.sin), summed(Math.cos)) / 4;
  const turned = sides.map((side) => inFrame({ centre: [0, 0], angle }, side));
  return { centre: mean(() => 1), angle, half: [0, 1].map((axis) => Math.hypot(turned[0][axis], turned[1][axis])) };
}

/** A point of the image as seen from a rectangle's centre, along its sides. */
export function inFrame({ centre, angle }, [x, y]) {
  const [dx, dy] = [x - centre[0], y - centre[1]];
  return [dx * Math.cos(angle) + dy * Math.sin(angle), dy * Math.cos(angle) - dx * Math.sin(angle)];
}

export const outOfFrame = ({ centre, angle }, [along, across]) => [
  centre[0] + along * Math.cos(angle) - across * Math.sin(angle),
  centre[1] + along * Math.sin(angle) + across * Math.cos(angle),
];

export const cornersOfRectangle = (rectangle) =>
  SIGNS.map((signs) => outOfFrame(rectangle, signs.map((sign, axis) => sign * rectangle.half[axis])));

export function holdsRotated(corners, point, margin = 0) {
  const rectangle = rectangleOf(corners);
  return inFrame(rectangle, point).every((value, axis) => Math.abs(value) <= rectangle.half[axis] + margin);
}

/** An object's fields for these corners: the box is the upright one round them. */
export const shapeOfCorners = (corners, image) => ({
  corners: corners.map((point) => point.map(rounded)),
  box: tidied(around(corners), image),
});

/** The corners of an object whose box has become this one. Moved, they keep their form exactly. */
export function following({ corners, box }, newBox) {
  const matrix = stretching(box, newBox);
  const placed = corners.map(([x, y]) => matrix.transformPoint({ x, y })).map(({ x, y }) => [x, y]);
  return Math.abs(matrix.a / matrix.d - 1) < 1e-3 ? placed : cornersOfRectangle(rectangleOf(placed));
}
