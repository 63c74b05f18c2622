// Polygons: drawing one, and moving, adding and removing the vertices of an outline.

import { request } from "./api.js";
import { boxesAt, selectAt } from "./box-tool.js";
import { add, changeSelected, selection } from "./boxes.js";
import { withClass } from "./classes.js";
import { clamp, svg } from "./dom.js";
import { around, distance, rounded, stretching, tidied } from "./geometry.js";
import { gesture, pointerInImage, removes } from "./pointer.js";
import { imageOf } from "./saving.js";
import { need } from "./server.js";
import { onChange, state, update } from "./state.js";
import { currentView, toScreen } from "./view.js";

const REACH = 7; // screen pixels

let begun = { image: null, points: [] }; // a polygon that is being drawn

const reach = () => REACH / currentView().scale;
const inside = ([x, y]) => [clamp(x, 0, imageOf().width), clamp(y, 0, imageOf().height)].map(rounded);

/** The selected object's polygons, each a list of points. A box has its corners, and the server traces an RLE. */
function polygons() {
  const found = selection();
  if (!found) return [];
  const [x1, y1, x2, y2] = found.box;
  const { segmentation, box } = found.mask ?? { segmentation: [[x1, y1, x2, y1, x2, y2, x1, y2]], box: found.box };
  const trace = () => request("POST", `images/${state.image}/polygons`, { segmentation, box });
  const flat = Array.isArray(segmentation) ? segmentation : (need("polygons", segmentation, 0, trace).value ?? []);
  const matrix = stretching(box, found.box);
  const placed = (values, index) => matrix.transformPoint({ x: values[2 * index], y: values[2 * index + 1] });
  return flat.map((values) => Array.from({ length: values.length / 2 }, (_, index) => placed(values, index)).map(({ x, y }) => [x, y]));
}

function shapeOf(parts) {
  const box = tidied(around(parts.flat()), imageOf());
  return { box, mask: { segmentation: parts.map((points) => points.flat().map(rounded)), box } };
}

function nearestOnEdge(point, from, to) {
  const [dx, dy] = [to[0] - from[0], to[1] - from[1]];
  const along = clamp(((point[0] - from[0]) * dx + (point[1] - from[1]) * dy) / (dx * dx + dy * dy || 1), 0, 1);
  return [from[0] + along * dx, from[1] + along * dy];
}

/** The vertex within reach, or else the edge: {part, index, isEdge}. */
function targetAt(point, parts) {
  const nearest = (isEdge) => {
    const gaps = parts.flatMap((points, part) =>
      points.map((vertex, index) => {
        const closest = isEdge ? nearestOnEdge(point, points.at(index - 1), vertex) : vertex;
        return { part, index, isEdge, gap: distance(point, closest) };
      }),
    );
    return gaps.filter(({ gap }) => gap <= reach()).sort((a, b) => a.gap - b.gap)[0];
  };
  return nearest(false) ?? nearest(true);
}

function editing(parts, { part, index, isEdge }, from, isRemoving) {
  const found = selection();
  const replaced = (...points) => parts.with(part, parts[part].toSpliced(index, isEdge ? 0 : 1, ...points));
  const save = (changed) => selection()?.key === found.key && changed.length && changeSelected(shapeOf(changed));
  return {
    drag(to) {
      this.parts = replaced(inside(to));
      this.changed = { ...found, ...shapeOf(this.parts) };
    },
    drop() {
      save(this.parts);
    },
    click() {
      if (isEdge && !isRemoving) save(replaced(inside(from)));
      if (!isEdge && isRemoving) save(replaced().filter((points) => points.length >= 3));
    },
  };
}

export const isDrawingPolygon = () => begun.points.length > 0;

export function dropPolygon() {
  begun.points = [];
  update();
}

export function closePolygon() {
  const shape = begun.points.length >= 3 && shapeOf([begun.points]);
  dropPolygon();
  if (shape) withClass((label) => add({ label, ...shape }));
}

function extend(point, isRemoving) {
  const { points } = begun;
  if (isRemoving) points.pop();
  else if (points.length >= 3 && [points[0], points.at(-1)].some((end) => distance(point, end) <= reach())) closePolygon();
  else points.push(inside(point));
}

export const pointsTool = {
  hints() {
    if (isDrawingPolygon()) return ["addCorner", "closePolygon", "dropPolygon"];
    return selection() ? ["moveVertex", "addVertex", "removeVertex", "finish"] : ["addCorner", "beginOver", "select", "digit"];
  },

  hover(point, event) {
    const target = targetAt(point, polygons());
    if (target) return { cursor: target.isEdge ? "copy" : "move" };
    const found = !isDrawingPolygon() && !event.shiftKey && boxesAt(point)[0];
    return found ? { hovered: found.key, cursor: "pointer" } : {};
  },

  press(point, event) {
    const parts = polygons();
    const target = targetAt(point, parts);
    if (target) return editing(parts, target, point, removes(event));
    const selects = !isDrawingPolygon() && (selection() || (!event.shiftKey && boxesAt(point).length));
    return { click: () => (selects ? selectAt(point) : extend(point, event.button === 2)) };
  },

  draw(view) {
    const line = (points, end) => svg("path", { class: "outline", d: `M${points.flatMap((point) => toScreen(point, view))}${end}` });
    const vertex = (point) => {
      const [cx, cy] = toScreen(point, view);
      return svg("circle", { class: "vertex", cx, cy, r: 3 });
    };
    if (isDrawingPolygon()) return [line([...begun.points, pointerInImage() ?? begun.points.at(-1)], ""), ...begun.points.map(vertex)];
    const parts = gesture().handlers?.parts ?? polygons();
    return [...parts.map((points) => line(points, "z")), ...parts.flat().map(vertex)];
  },
};

onChange(() => {
  if (begun.image !== state.image || state.tool !== "points" || selection()) begun = { image: state.image, points: [] };
});
