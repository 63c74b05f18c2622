// The objects of an image, and what can be done to them. An object is {label, box}, with its `key` on the page.
// Any other field, such as a mask or a track's id, is passed on as it is.

import { get } from "./api.js";
import { notify } from "./dom.js";
import { tidied } from "./geometry.js";
import { following, shapeOfCorners } from "./quads.js";
import { classesOf, commit, imageOf, newKey } from "./saving.js";
import { editableImage } from "./seeing.js";
import { state, update } from "./state.js";

// The first seven are Okabe and Ito's hues, lightened to carry black text.
const COLOURS = ["#56b4e9", "#ffb020", "#2fd6a2", "#f08fc6", "#f0e442", "#ff7f45", "#9d9dff", "#b5e655", "#e0e0e0"];

let lastTrack = 0;

/** A function from a class to its colour. */
export function colours() {
  const indices = new Map(classesOf().map(({ name }, index) => [name, index]));
  return (label) => COLOURS[(indices.get(label) ?? label.length) % COLOURS.length];
}

export const thresholdOf = (image) => state.threshold ?? image.threshold;
export const isSuggestion = (found) => "score" in found;

/** In a video, an object's last box, which waits on later frames to be moved. Only the editor shows it. */
export const isGhost = (found) => found.carried === "onwards";

/** The labels, then the suggestions that pass the slider. Only suggestions have a score. */
export function shownIn(image) {
  if (!image) return [];
  const isOpen = ([key, { score }]) => score >= thresholdOf(image) && !image.objects[key] && !image.rejected[key];
  const suggestions = image.accepted ? [] : Object.entries(image.suggestions).filter(isOpen);
  return [...Object.entries(image.objects), ...suggestions].map(([key, found]) => ({ ...found, key }));
}

export const selection = () => shownIn(editableImage()).find(({ key }) => key === state.selected);
export const select = (key) => update({ selected: key, isNew: false, showsBoxes: true });

// Edits. Changing a suggestion in any way makes it a label and, in a video, a key frame.

export function changing(boxes, changes = {}) {
  // Corners follow their box, whatever has changed it.
  const turned = (found) =>
    found.corners && changes.box && !("corners" in changes) && shapeOfCorners(following(found, changes.box), imageOf());
  const changed = ({ key, score, carried, ...rest }) => [key, { ...rest, ...changes, ...turned(rest) }];
  return { objects: Object.fromEntries(boxes.map(changed)) };
}

/** A deleted box is not suggested again. Deleting a carried box ends its object, and a key frame's only that. */
export function deleting(boxes) {
  const rejected = boxes.filter((found) => found.carried || !found.id);
  return {
    objects: Object.fromEntries(boxes.map(({ key }) => [key, null])),
    rejected: Object.fromEntries(rejected.map(({ key, label, box, id }) => [key, { label, box, id }])),
  };
}

/** A box that was carried between key frames does not become one by being accepted. */
export function accepting(boxes) {
  const kept = ({ key, score, carried, ...rest }) => [key, carried === "between" ? { ...rest, carried } : rest];
  return { objects: Object.fromEntries(boxes.filter(isSuggestion).map(kept)), accepted: true };
}

export const edit = (changes) => commit([[state.image, changes]]);
export const changeSelected = (changes) => edit(changing([selection()], changes));

/** In a video it begins a new track, unless it has an id that is free in this frame. */
export function add(found, isNew = true) {
  const image = imageOf();
  const object = { ...found, key: newKey(), box: tidied(found.box, image) };
  const holder = shownIn(image).find(({ id }) => id && id === found.id);
  if (!image.video) delete object.id;
  else if (holder && isSuggestion(holder)) object.key = holder.key;
  else if (holder || !found.id) object.id = lastTrack = Math.max(lastTrack, state.status.last_track) + 1;
  Object.assign(state, { selected: object.key, isNew });
  edit(changing([object]));
}

/** Go back to what the dataset's own files say of this image. */
export async function restore() {
  const id = state.image;
  const original = await get(`images/${id}/original`);
  if (editableImage()?.id !== id) return;
  const emptied = (map) => Object.fromEntries(Object.keys(map).map((key) => [key, null]));
  const { objects, rejected } = imageOf();
  edit({ objects: { ...emptied(objects), ...original }, rejected: emptied(rejected), accepted: false });
  notify("The image has its original labels again. Undo brings yours back.");
}
