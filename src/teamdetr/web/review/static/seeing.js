// Rule 1: only what the user chose and saw is changed.
//
// Nothing edits an image before its picture is on the screen, or while its boxes are hidden. A verdict, such as
// accepting, moves on to the next image, so it must not be the echo of the verdict before.

import { $, notify } from "./dom.js";
import { imageOf } from "./saving.js";
import { isEditor, onChange, state, update } from "./state.js";

const GLANCE = 200; // milliseconds, in which nobody has looked at anything
const DOUBLE_CLICK = 500;

let shown = { place: null, keys: [], since: 0 };
let lastVerdict = -Infinity;
let timer;

/** The open image, if its picture is on the screen. */
export function visibleImage() {
  const image = isEditor() && imageOf();
  const { dataset, complete, naturalWidth } = $("picture");
  return image && dataset.image === image.id && complete && naturalWidth ? image : null;
}

/** The open image, if its boxes are on the screen too. */
export const editableImage = () => (state.showsBoxes ? visibleImage() : null);

/** Whether a key or a click can be a verdict on what is shown. If so, it is taken to be one. */
export function takeVerdict(event) {
  if (event.repeat) return false;
  if (!state.showsBoxes) {
    update({ showsBoxes: true });
    notify("The boxes were hidden. Look at them, and then decide.");
    return false;
  }
  const since = event.detail > 1 ? Math.max(shown.since, lastVerdict) : shown.since;
  if (performance.now() - since < (event.detail > 1 ? DOUBLE_CLICK : GLANCE)) return false;
  lastVerdict = performance.now();
  return true;
}

onChange(() => {
  const image = visibleImage();
  const place = image && `${image.id} ${state.finding}`;
  // Suggestions that arrive while the user looks are news too.
  const keys = Object.keys(image?.suggestions ?? {});
  if (place !== shown.place || keys.some((key) => !shown.keys.includes(key))) {
    shown = { place, keys, since: performance.now() };
    $("editor").ariaBusy = true;
    clearTimeout(timer);
    if (image) timer = setTimeout(() => ($("editor").ariaBusy = false), GLANCE + 1);
  }
});
