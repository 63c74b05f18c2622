// A video's frames in a row: which are accepted, and where each object has its key frames.

import { get } from "./api.js";
import { changeSelected, selection, shownIn } from "./boxes.js";
import { askText } from "./dialogs.js";
import { $, clamp, formatted, notify, redraw, svg, write } from "./dom.js";
import { open } from "./queue.js";
import { imageOf, isAccepted } from "./saving.js";
import { need } from "./server.js";
import { onChange, state, update } from "./state.js";

export const STRIDE = 10; // frames from one key frame to the next

let video = null; // the name of the one on the screen; it stays while a frame is being loaded
let followed = null; // the id of the object that stays selected from frame to frame
let seenImage = null;

const frames = () => (video && need("frames", video, state.status.listing, () => get("frames", { video })).value) || [];
const keysById = () => need("keys", video, state.status.revision, () => get("keys", { video })).value ?? {};
const position = () => frames().findIndex(({ id }) => id === state.image);

export const inVideo = () => state.mode === "label" && position() >= 0;
export const stepFrames = (by) => open(frames()[clamp(position() + by, 0, frames().length - 1)]);

/** Those of the selected object, or else of all. */
function keyFrames() {
  const keys = followed ? (keysById()[followed] ?? []) : Object.values(keysById()).flat();
  return [...new Set(keys)].sort((a, b) => a - b);
}

export function nextKeyFrame(by) {
  const at = position();
  return frames()[by > 0 ? keyFrames().find((key) => key > at) : keyFrames().findLast((key) => key < at)];
}

/** Giving a box the id of another object makes it a key frame of that one. */
export async function changeId() {
  const { key, id } = selection();
  const typed = await askText("Give this box the id of the object that it shows", "OK", String(id ?? ""));
  if (typed === null || selection()?.key !== key) return;
  const wanted = Number(typed.replace("#", ""));
  const isTaken = Object.entries(imageOf().objects).some(([other, found]) => other !== key && found.id === wanted);
  if (!(Number.isInteger(wanted) && wanted > 0 && wanted < 2 ** 24)) notify("An id is a whole number from 1.");
  else if (isTaken) notify(`Another box in this frame has the id ${wanted}.`);
  else changeSelected({ id: wanted });
}

function follow(image) {
  const boxes = shownIn(image);
  const isHere = image.id === seenImage;
  const own = boxes.find(({ key }) => key === state.selected);
  const same = boxes.find(({ id }) => id && id === followed);
  if (own || (isHere && state.selected === null && same)) followed = own?.id;
  if (!own && same && followed) update({ selected: same.key, isNew: true });
  if (own || same) seenImage = image.id;
}

onChange(() => {
  const image = imageOf();
  if (image || !state.image) video = image?.video?.name ?? null;
  $("timeline").hidden = !inVideo();
  if (!inVideo()) return;
  if (image) follow(image);

  const all = frames();
  const accepted = all.map(isAccepted);
  const marks = (kind, positions) => svg("path", { class: kind, d: positions.map((at) => `M${at + 0.5} 0v1`).join("") });
  $("marks").setAttribute("viewBox", `0 0 ${all.length} 1`);
  redraw($("marks"), [accepted.map(Number).join(""), keyFrames()], () => [
    marks("accepted", [...all.keys()].filter((at) => accepted[at])),
    marks("keys", keyFrames()),
  ]);
  Object.assign($("frame"), { max: all.length - 1, value: position() });
  const time = image ? ` · ${image.video.seconds.toFixed(2)} s` : "";
  write("frame-number", `${formatted(position() + 1)} of ${formatted(all.length)}${time}`);
});

$("frame").oninput = ({ target }) => open(frames()[target.valueAsNumber]);
