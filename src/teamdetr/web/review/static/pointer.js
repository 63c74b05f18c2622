// The pointer on the stage. It pans and zooms, and hands all else to the chosen tool.
//
// A tool may have:
//   hover(point, event)  → {cursor, hovered}
//   press(point, event)  → {drag(point), drop(), click(), changed}, for one gesture; `changed` is drawn meanwhile
//   draw(view)           → more SVG elements
// Points are in the image's pixels.

import { boxTool } from "./box-tool.js";
import { brushTool } from "./brush-tool.js";
import { clickTool } from "./click-tool.js";
import { $, clamp } from "./dom.js";
import { distance } from "./geometry.js";
import { keypointsTool } from "./keypoints-tool.js";
import { pointsTool } from "./points-tool.js";
import { rotatedTool } from "./rotated-tool.js";
import { editableImage, visibleImage } from "./seeing.js";
import { onChange, state, update } from "./state.js";
import { centre, currentView, pan, toImage, zoom } from "./view.js";

const LEAST_DRAG = 4; // screen pixels; less is a click
const stage = $("stage");

let pointer = null; // on the stage, in screen pixels
let hovered = null;
let held = null; // the gesture: {from, image, hasMoved, view?, handlers?}
let isSpaceHeld = false;

export const toolOf = () =>
  ({ box: boxTool, rotated: rotatedTool, keypoints: keypointsTool, click: clickTool, points: pointsTool, brush: brushTool })[state.tool];
export const gesture = () => ({ changed: held?.handlers?.changed, hovered, handlers: held?.handlers });
export const isDragging = () => held !== null;
export const pointerOrCentre = () => pointer ?? centre();
export const pointerInImage = () => pointer && toImage(pointer);

/** Whether a click or a stroke takes away, in place of adding. */
export const removes = (event) => event.button === 2 || event.shiftKey !== state.isRemoving;

export function cancelDrag() {
  held = null;
  update();
}

function follow(event) {
  const { left, top } = stage.getBoundingClientRect();
  pointer = [event.clientX - left, event.clientY - top];
}

stage.onpointerdown = (event) => {
  if (!visibleImage() || held) return;
  follow(event);
  stage.setPointerCapture(event.pointerId);
  document.activeElement.blur();
  const pans = event.button !== 0 || isSpaceHeld;
  if (!pans && !state.showsBoxes) return update({ showsBoxes: true });
  held = { from: pointer, image: state.image, view: pans && currentView() };
  // A right click that does not pan takes a part away.
  const isForTool = !pans || (event.button === 2 && state.tool !== "box" && editableImage());
  if (isForTool) held.handlers = toolOf().press(toImage(pointer), event);
  update();
};

stage.onpointermove = (event) => {
  follow(event);
  if (!visibleImage()) return;
  const before = hovered;
  if (held) {
    held.hasMoved ||= distance(pointer, held.from) >= LEAST_DRAG;
    if (held.view) return pan(pointer[0] - held.from[0], pointer[1] - held.from[1], held.view);
    if (held.hasMoved) held.handlers?.drag?.(toImage(pointer));
  } else {
    const target = (editableImage() && toolOf().hover?.(toImage(pointer), event)) || {};
    stage.style.cursor = isSpaceHeld ? "grab" : (target.cursor ?? "crosshair");
    hovered = target.hovered;
  }
  const hasGuides = state.tool === "box" && stage.style.cursor === "crosshair";
  $("guides").setAttribute("d", hasGuides ? `M${pointer[0]} 0v9999M0 ${pointer[1]}h9999` : "");
  if (held || hovered !== before || state.tool !== "box") update();
};

stage.onpointerup = () => {
  const { handlers, hasMoved, view } = held ?? {};
  held = null;
  if (!hasMoved) handlers?.click?.();
  else if (!view) handlers?.drop?.();
  update();
};

stage.onpointercancel = cancelDrag;
stage.oncontextmenu = (event) => event.preventDefault();
stage.onpointerleave = () => {
  pointer = hovered = null;
  $("guides").setAttribute("d", "");
  update();
};
stage.onwheel = (event) => {
  event.preventDefault();
  follow(event);
  const pixels = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 5 : 1); // a pinch comes with ctrlKey
  if (visibleImage() && !held) zoom(Math.exp(-clamp(pixels, -150, 150) / 500), pointer);
};
for (const type of ["keydown", "keyup", "blur"]) {
  addEventListener(type, (event) => {
    if (event.code === "Space" || type === "blur") isSpaceHeld = type === "keydown";
  });
}

onChange(() => {
  if (held && held.image !== visibleImage()?.id) cancelDrag();
});
