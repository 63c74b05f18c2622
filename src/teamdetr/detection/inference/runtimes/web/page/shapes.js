// Rotated boxes and keypoints, from the graph's outputs to what `teamdetr predict` gives.

export const SHAPES = { rotated: "corners", keypoints: "keypoints" }; // an output's name, and its key in JSON

const SIGNS = [[-1, -1], [1, -1], [1, 1], [-1, 1]];

const clamp = (value, most) => Math.min(Math.max(value, 0), most);

export const pointsOf = (values, length) =>
  Array.from({ length: values.length / length }, (_, point) => [...values.subarray(point * length, (point + 1) * length)]);

/** In a picture of this size: keypoints lie inside it, and the corners form a rectangle with the box round it. */
export function finishShapes(found, width, height) {
  found.keypoints &&= found.keypoints.map(([x, y, score]) => [clamp(x, width), clamp(y, height), score]);
  if (!found.corners) return;
  found.corners = squared(found.corners);
  const bound = (extreme) => [width, height].map((most, axis) => clamp(extreme(...found.corners.map((point) => point[axis])), most));
  found.box = [...bound(Math.min), ...bound(Math.max)];
}

// The model sees a stretched picture, and gives parallelograms. Four times a side's angle is the same for all
// sides of a rectangle, and the longer side counts for more.
function squared(corners) {
  const mean = (weightOf) => [0, 1].map((axis) => corners.reduce((sum, point, index) => sum + weightOf(index) * point[axis], 0) / 4);
  const [x, y] = mean(() => 1);
  const sides = [0, 1].map((side) => mean((index) => SIGNS[index][side]));
  const summed = (wave) => sides.reduce((sum, [dx, dy]) => sum + Math.hypot(dx, dy) ** 4 * wave(4 * Math.atan2(dy, dx)), 0);
  const angle = Math.atan2(summed(Math.sin), summed(Math.cos)) / 4;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  const along = Math.hypot(...sides.map(([dx, dy]) => dx * cos + dy * sin));
  const across = Math.hypot(...sides.map(([dx, dy]) => dy * cos - dx * sin));
  return SIGNS.map(([a, b]) => [x + a * along * cos - b * across * sin, y + a * along * sin + b * across * cos]);
}
