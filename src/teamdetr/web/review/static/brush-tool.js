// Painting on the selected object's mask, or a new one.

import { add, changeSelected, selection } from "./boxes.js";
import { withClass } from "./classes.js";
import { $, clamp, notify, svg } from "./dom.js";
import { around, stretching } from "./geometry.js";
import { encoded, pathOf } from "./masks.js";
import { gesture, pointerInImage, removes } from "./pointer.js";
import { imageOf } from "./saving.js";
import { state, update } from "./state.js";
import { currentView, toScreen } from "./view.js";

const diameter = () => Number($("brush").value); // screen pixels, so that zooming in makes it finer

export function resizeBrush(by) {
  $("brush").value = diameter() + by;
  update();
}

/** The object's mask with a stroke added or erased; null if nothing is left. Only the part at stake is drawn. */
function painted(found, points, width, erases) {
  const image = imageOf();
  const corners = found?.mask ? [found.box, found.box.slice(2)] : [];
  const margin = (side) => (side < 2 ? -1 : 1) * (width / 2 + 2);
  const limit = (side) => (side % 2 ? image.height : image.width);
  const [left, top, right, bottom] = around([...points, ...corners]).map((value, side) =>
    clamp(Math.round(value + margin(side)), 0, limit(side)),
  );
  if (left === right || top === bottom) return null;
  const context = new OffscreenCanvas(right - left, bottom - top).getContext("2d", { willReadFrequently: true });
  context.translate(-left, -top);
  if (found?.mask) {
    const path = new Path2D();
    path.addPath(new Path2D(pathOf(found.mask.segmentation)), stretching(found.mask.box, found.box));
    context.fill(path);
  }
  const globalCompositeOperation = erases ? "destination-out" : "source-over";
  Object.assign(context, { globalCompositeOperation, lineWidth: width, lineCap: "round", lineJoin: "round" });
  context.stroke(new Path2D(`M${points.flat()}l0.001 0`));
  return encoded(context.getImageData(0, 0, right - left, bottom - top), left, top, image);
}

export const brushTool = {
  hints: () => ["paint", "erase", "brushSize", selection() ? "finish" : "select"],

  press(point, event) {
    const found = selection();
    const erases = removes(event);
    const points = [point];
    const finish = () => {
      if (selection()?.key !== found?.key) return;
      const mask = painted(found, points, Math.max(diameter() / currentView().scale, 1), erases);
      if (!mask) notify(found ? "That would leave nothing of the mask." : "Select an object to erase from.");
      else if (found) changeSelected({ box: mask.box, mask });
      else withClass((label) => add({ label, box: mask.box, mask }));
    };
    return { points, erases, drag: (to) => points.push(to), drop: finish, click: finish };
  },

  draw(view) {
    const { points, erases = state.isRemoving } = gesture().handlers ?? {};
    const kind = erases ? "removes" : "adds";
    const drawn = [];
    if (points) {
      const d = `M${points.flatMap((point) => toScreen(point, view))}l0.001 0`;
      drawn.push(svg("path", { class: `stroke ${kind}`, d, "stroke-width": diameter() }));
    }
    if (pointerInImage()) {
      const [cx, cy] = toScreen(pointerInImage(), view);
      drawn.push(svg("circle", { class: `brush ${kind}`, cx, cy, r: diameter() / 2 }));
    }
    return drawn;
  },
};
