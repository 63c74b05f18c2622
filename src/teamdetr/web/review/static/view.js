// Which part of the image is on the stage: zooming and panning.

import { $, clamp } from "./dom.js";
import { holds } from "./geometry.js";
import { imageOf } from "./saving.js";
import { update } from "./state.js";

const MOST_SCALE = 64;
const stage = $("stage");

let zoomed = null; // {scale, x, y}: a point p of the image is at p * scale + (x, y). Null while it is fitted.

export const centre = () => [stage.clientWidth / 2, stage.clientHeight / 2];
export const isZoomed = () => zoomed !== null;

/** The view in which a box of the image fills this share of the stage. */
function framing([x1, y1, x2, y2], share) {
  const scale = Math.min(share * Math.min(stage.clientWidth / (x2 - x1), stage.clientHeight / (y2 - y1)), MOST_SCALE);
  const [x, y] = centre();
  return { scale, x: x - (scale * (x1 + x2)) / 2, y: y - (scale * (y1 + y2)) / 2 };
}

const fitted = () => framing([0, 0, imageOf().width, imageOf().height], 0.95);

export const currentView = () => zoomed ?? fitted();

export const toImage = ([x, y], view = currentView()) => [(x - view.x) / view.scale, (y - view.y) / view.scale];

/** Of a point or a box. */
export const toScreen = (values, view = currentView()) =>
  values.map((value, side) => value * view.scale + (side % 2 ? view.y : view.x));

function look(view) {
  zoomed = view && view.scale > fitted().scale * 1.001 ? view : null;
  update();
}

export const fit = () => look(null);

/** As near the middle as the box can be without leaving much of the stage empty. */
export function zoomTo(box, share = 0.6) {
  const { scale, x, y } = framing(box, share);
  const { width, height } = imageOf();
  const held = (offset, spare) => (spare > 0 ? spare / 2 : clamp(offset, spare - 24, 24));
  look({ scale, x: held(x, stage.clientWidth - width * scale), y: held(y, stage.clientHeight - height * scale) });
}

/** Some of the image always stays on the stage. */
export function pan(dx, dy, from = currentView()) {
  const { width, height } = imageOf();
  const [x, y] = centre();
  const { scale } = from;
  look({ scale, x: clamp(from.x + dx, x - width * scale, x), y: clamp(from.y + dy, y - height * scale, y) });
}

export function zoom(factor, around = centre()) {
  const scale = Math.min(currentView().scale * factor, MOST_SCALE);
  const [x, y] = toImage(around);
  look({ scale, x: around[0] - x * scale, y: around[1] - y * scale });
}

/** The part of the image that is on the stage. */
export function visiblePart() {
  const { width, height } = imageOf();
  const corners = [...toImage([0, 0]), ...toImage([stage.clientWidth, stage.clientHeight])];
  return corners.map((value, side) => Math.round(clamp(value, 0, side % 2 ? height : width)));
}

/** Bring all of a box onto the stage, and zoom out only if it needs that. */
export function reveal(box) {
  const part = visiblePart();
  if (holds(part, box, 1) && holds(part, box.slice(2), 1)) return;
  zoomTo(box, Math.min(0.9, currentView().scale / framing(box, 1).scale));
}
