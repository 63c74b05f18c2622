// The boxes of an image, and what can be done to them. A box is [x1, y1, x2, y2] in the image's pixels.

import { get, request } from "./api.js";
import { clamp, notify } from "./dom.js";
import { commit, imageOf, state, update } from "./store.js";

// The first seven are Okabe and Ito's hues, lightened to carry black text.
const COLOURS = ["#56b4e9", "#ffb020", "#2fd6a2", "#f08fc6", "#f0e442", "#ff7f45", "#9d9dff", "#b5e655", "#e0e0e0"];

export function colourOf(label) {
  const index = state.status.classes.findIndex(({ name }) => name === label);
  return COLOURS[(index < 0 ? label.length : index) % COLOURS.length];
}

export const thresholdOf = (image) => state.threshold ?? image.threshold;

/** The labels, then the suggestions that pass the slider, each with its `id`. Only suggestions have a score. */
export function shownIn(image) {
  if (!image) return [];
  const isOpen = ([id, { score }]) => score >= thresholdOf(image) && !image.objects[id] && !image.rejected[id];
  const suggestions = image.accepted ? [] : Object.entries(image.suggestions).filter(isOpen);
  return [...Object.entries(image.objects), ...suggestions].map(([id, found]) => ({ ...found, id }));
}

export const isSuggestion = (found) => "score" in found;
export const selection = () => shownIn(imageOf()).find(({ id }) => id === state.selected);
export const areaOf = ([x1, y1, x2, y2]) => Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);

export function overlap(a, b) {
  const shared = areaOf(a.map((value, side) => (side < 2 ? Math.max : Math.min)(value, b[side])));
  return shared / (areaOf(a) + areaOf(b) - shared);
}

/** Moved by (dx, dy), as far as the image's border allows. */
export function moved([x1, y1, x2, y2], dx, dy, { width, height }) {
  [dx, dy] = [clamp(dx, -x1, width - x2), clamp(dy, -y1, height - y2)];
  return [x1 + dx, y1 + dy, x2 + dx, y2 + dy];
}

/** With its corners in order and inside the image, and at least a pixel wide and high. */
export function tidied([x1, y1, x2, y2], { width, height }) {
  const span = (a, b, most) => {
    const low = clamp(Math.min(a, b), 0, most - 1);
    return [low, clamp(Math.max(a, b), low + 1, most)];
  };
  const [[left, right], [top, bottom]] = [span(x1, x2, width), span(y1, y2, height)];
  return [left, top, right, bottom].map((value) => Math.round(value * 100) / 100);
}

// Edits. Changing a suggestion in any way makes it a label.

export const newId = () => crypto.randomUUID().slice(0, 8);

export function changing(boxes, changes = {}) {
  return { objects: Object.fromEntries(boxes.map(({ id, score, ...rest }) => [id, { ...rest, ...changes }])) };
}

export function deleting(boxes) {
  return {
    objects: Object.fromEntries(boxes.map(({ id }) => [id, null])),
    rejected: Object.fromEntries(boxes.map(({ id, label, box }) => [id, { label, box }])),
  };
}

export const edit = (changes) => commit([[state.place.id, changes]]);
export const changeSelected = (changes) => edit(changing([selection()], changes));

export function add(found) {
  state.selected = newId();
  edit(changing([{ ...found, id: state.selected, box: tidied(found.box, imageOf()) }]));
}

export function accept() {
  const image = imageOf();
  if (!image.accepted) edit({ ...changing(shownIn(image).filter(isSuggestion)), accepted: true });
}

/** Select the next box or the one before. False once there is none left. */
export function selectNext(step) {
  const ids = shownIn(imageOf()).map(({ id }) => id);
  const at = ids.indexOf(state.selected);
  update({ selected: (at < 0 ? ids.at(step > 0 ? 0 : -1) : ids[at + step]) ?? null });
  return state.selected !== null;
}

/** Go back to what the dataset's own files say of this image. */
export async function restore() {
  const { id } = state.place;
  const original = await get(`images/${id}/original`);
  const emptied = (map) => Object.fromEntries(Object.keys(map).map((key) => [key, null]));
  const { objects, rejected } = imageOf(id);
  commit([[id, { objects: { ...emptied(objects), ...original }, rejected: emptied(rejected), accepted: false }]]);
  notify("The image has its original labels again. Undo brings yours back.");
}

export async function outline() {
  const [{ id }, asked] = [state.place, selection()];
  notify("Outlining. The first box of an image takes longest.", 600);
  const mask = await request("POST", `images/${id}/outline`, { box: asked.box });
  notify();
  const found = shownIn(imageOf(id)).find((one) => one.id === asked.id); // the user has gone on working
  state.showsMasks = true;
  if (found) commit([[id, changing([found], { mask })]]);
}
