// What the page knows, and the saving of edits.
//
// An edit names only what it changes: {objects, rejected, settled, accepted}. The first three map ids to new
// values, or to null for removal. So an edit can be sent twice, and two tabs' edits do not undo each other.
// The page shows the server's last word on an image, with the edits that are still on their way laid over it.

import { get, request } from "./api.js";
import { notify } from "./dom.js";

const MAPS = ["objects", "rejected", "settled"];

export const state = {
  status: null, // the server's: classes, counts, the background job
  mode: "label", // or "grid" or "audit"
  place: null, // the queue's entry that is open: {id, file, finding?}
  selected: null, // a box's id
  label: null, // the class of new boxes, and of the grid
  threshold: null, // null until the user moves the slider
  showsMasks: true,
  showsBoxes: true,
  isFailing: false, // edits cannot be saved just now
};

const listeners = [];
export const onChange = (listener) => listeners.push(listener);

export function update(changes = {}) {
  Object.assign(state, changes);
  if (state.status) for (const listener of listeners) listener();
}

const stored = new Map();
const pending = [];
export const isSaved = () => !pending.length;

function applied(image, { edit }) {
  const merged = (name) => Object.entries({ ...image[name], ...edit[name] }).filter(([, value]) => value);
  const maps = Object.fromEntries(MAPS.map((name) => [name, Object.fromEntries(merged(name))]));
  return { ...image, ...maps, accepted: edit.accepted ?? image.accepted };
}

/** An image's labels and suggestions, once they have been loaded. */
export function imageOf(id = state.place?.id) {
  return stored.has(id) ? pending.filter((sent) => sent.id === id).reduce(applied, stored.get(id)) : null;
}

function keep(image) {
  if (!(stored.get(image.id)?.revision > image.revision)) stored.set(image.id, image); // answers may overtake
}

export async function load(id) {
  keep(await get(`images/${id}`));
  return imageOf(id);
}

async function send() {
  while (pending.length) {
    const { id, edit } = pending[0];
    try {
      keep(await request("PATCH", `images/${id}`, edit));
    } catch (error) {
      notify(`Not saved. ${error.message}`);
      if (!(error.status < 500)) {
        update({ isFailing: true });
        await new Promise((resolve) => setTimeout(resolve, 1000));
        continue;
      }
    }
    if (state.isFailing) notify();
    pending.shift();
    update({ isFailing: false });
  }
  await refresh().catch(() => {}); // the next poll will try again
}

function save(edits) {
  const isIdle = isSaved();
  pending.push(...edits);
  update();
  if (isIdle) send();
}

/** Fetch the status and, if anything has changed, perhaps in another tab, the open image. */
export async function refresh() {
  const [before, status] = [state.status, await get("status")];
  const isCurrent = (imageOf()?.revision ?? Infinity) >= status.revision;
  if (state.place && imageOf() && !(isCurrent && status.suggested === before?.suggested)) {
    await load(state.place.id);
  }
  if (state.status?.revision > status.revision) return;
  const names = status.classes.map(({ name }) => name);
  update({ status, label: names.includes(state.label) ? state.label : (names[0] ?? null) });
}

// Each step of the history is {undo, redo, place}.
export const history = { done: [], undone: [] };

export function remember(step) {
  history.done.push({ ...step, place: state.place });
  history.undone = [];
}

/** Make edits, given as [image id, edit] pairs, as one step of the history. */
export function commit(edits) {
  if (!edits.length) return;
  const forwards = [];
  const backwards = [];
  for (const [id, edit] of edits) {
    const image = imageOf(id);
    const before = (name) => Object.keys(edit[name] ?? {}).map((key) => [key, image[name][key] ?? null]);
    const inverse = Object.fromEntries(MAPS.map((name) => [name, Object.fromEntries(before(name))]));
    if ("accepted" in edit) inverse.accepted = image.accepted;
    // `renames` tells the server which class names the edit speaks in.
    forwards.push({ id, edit: { ...edit, renames: state.status.renames, threshold: state.threshold } });
    backwards.push({ id, edit: { ...inverse, renames: image.renames } });
  }
  remember({ undo: () => save(backwards), redo: () => save(forwards) });
  save(forwards);
}
