// Rule 2: every edit goes through one queue, and "Saved" is true.
//
// A step is {edits}, {change} of classes, or {undo} of such a change. The page shows the server's last word with
// the waiting steps laid over it. A step leaves the queue only when the server has it on its disk, or when the
// user gives it up. Its key is saved with it, so it may be sent twice, and its loss is noticed.
//
// An edit names only what it changes: {objects, rejected, settled, accepted}. The first three map keys to new
// values, or to null for removal. So two tabs' edits do not undo each other.

import { isOutage, request } from "./api.js";
import { confirm, isCurrent, poll, reportOutage, savedView } from "./server.js";
import { state, update } from "./state.js";

const MAPS = ["objects", "rejected", "settled"];
const IMAGES_IN_A_STEP = 100;
const STORAGE = `steps ${location.pathname}`;

export const newKey = () => crypto.randomUUID().slice(0, 8);

const author = newKey();
let stepCount = 0;
let waiting = JSON.parse(sessionStorage.getItem(STORAGE) ?? "[]"); // a reload does not lose them
let saved = []; // since the page was loaded
let isSending = false;

export const isSaved = () => !waiting.length && !state.problem;

// What the page shows

function edited(image, edit) {
  const merged = (name) => Object.entries({ ...image[name], ...edit[name] }).filter(([, value]) => value);
  const maps = Object.fromEntries(MAPS.map((name) => [name, Object.fromEntries(merged(name))]));
  return { ...image, ...maps, accepted: edit.accepted ?? image.accepted };
}

function renamed(image, { was, now }) {
  const named = (name) =>
    Object.entries(image[name])
      .map(([key, found]) => [key, found.label === was ? { ...found, label: now } : found])
      .filter(([, found]) => found.label !== null);
  const parts = ["objects", "rejected", "suggestions"].map((name) => [name, Object.fromEntries(named(name))]);
  return { ...image, ...Object.fromEntries(parts) };
}

/** An image's labels and suggestions, once they have been loaded. */
export function imageOf(id = state.image) {
  let image = savedView(id);
  for (const { edits, effect } of image ? waiting : []) {
    if (edits?.[id]) image = edited(image, edits[id]);
    if (effect) image = renamed(image, effect);
  }
  return image;
}

export function isAccepted({ id, number }) {
  const last = waiting.findLast(({ edits }) => edits?.[id] && "accepted" in edits[id]);
  if (last) return last.edits[id].accepted;
  return isCurrent(id) && savedView(id) ? savedView(id).accepted : state.status.acceptances[number] === "1";
}

/** Each is {name, count}. */
export function classesOf() {
  const counts = new Map(state.status.classes.map(({ name, count }) => [name, count]));
  let names = [...counts.keys()];
  for (const { effect } of waiting.filter((step) => step.effect)) {
    const { was, now } = effect;
    counts.set(now, (counts.get(now) ?? 0) + (counts.get(was) ?? 0));
    counts.delete(was);
    names = was === null ? [...names, now] : names.map((name) => (name === was ? now : name));
    names = [...new Set(names)].filter((name) => name !== null);
  }
  return names.map((name) => ({ name, count: counts.get(name) }));
}

// The queue

function store() {
  try {
    sessionStorage.setItem(STORAGE, JSON.stringify(waiting));
  } catch {
    sessionStorage.removeItem(STORAGE); // too many for the browser, which still asks before the page is left
  }
}

const LOSS = {
  isLoss: true,
  message: "review.jsonl no longer holds all the edits of this page. It was shortened, replaced or moved away.",
};

async function send() {
  if (isSending) return;
  isSending = true;
  while (waiting.length && !state.problem && !state.outage) {
    const { effect, ...step } = waiting[0];
    try {
      const answer = await request("POST", "steps", { ...step, after: saved.at(-1)?.key });
      confirm(answer, effect && ((image) => renamed(image, effect)));
      saved.push(waiting.shift());
      store();
    } catch (error) {
      if (isOutage(error)) reportOutage(error);
      else state.problem = error.status === 409 ? LOSS : { message: error.message };
    }
    update();
  }
  isSending = false;
}

/** Returns the key of the last of them. */
function enqueue(steps) {
  for (const step of steps) waiting.push({ ...step, key: `${author}-${++stepCount}` });
  store();
  update();
  send();
  return waiting.at(-1)?.key;
}

/** Fetch the status, check that nothing saved is lost, and go on saving if the server is back. */
export async function refresh() {
  if (isSending) return;
  const last = saved.at(-1);
  const status = await poll(last?.key);
  if (status && last === saved.at(-1)) {
    if (status.has_lost_steps) update({ problem: LOSS });
    else if (state.problem?.isLoss) update({ problem: null });
  }
  send();
}

export function retry() {
  if (state.problem.isLoss) waiting = [...saved.splice(0), ...waiting]; // the server skips those that it has
  update({ problem: null });
  send();
}

export function giveUp() {
  if (state.problem.isLoss) saved = [];
  else waiting.shift();
  Object.assign(history, { done: [], undone: [] });
  store();
  update({ problem: null });
  send();
}

export async function whenSaved() {
  while (!isSaved()) await new Promise((resolve) => setTimeout(resolve, 30));
}

// The history. Each entry is {undo, redo, place}; a change of classes has no place.

export const history = { done: [], undone: [] };

function perform(entry) {
  history.done.push(entry);
  history.undone = [];
  entry.redo();
}

function inSteps(edits) {
  const steps = [];
  for (let first = 0; first < edits.length; first += IMAGES_IN_A_STEP) {
    steps.push({ edits: Object.fromEntries(edits.slice(first, first + IMAGES_IN_A_STEP)) });
  }
  return steps;
}

/** Make edits, given as [image id, edit] pairs, as one entry of the history. */
export function commit(edits) {
  if (!edits.length) return;
  const forwards = [];
  const backwards = [];
  for (const [id, edit] of edits) {
    const image = imageOf(id);
    const before = (name) => Object.keys(edit[name] ?? {}).map((key) => [key, image[name][key] ?? null]);
    const inverse = Object.fromEntries(MAPS.map((name) => [name, Object.fromEntries(before(name))]));
    if ("accepted" in edit) inverse.accepted = image.accepted;
    // What the user saw: which picture, under which class names, with which suggestions.
    const seen = { digest: image.digest, renames: state.status.renames, threshold: state.threshold };
    forwards.push([id, { ...edit, ...seen }]);
    backwards.push([id, { ...inverse, ...seen }]);
  }
  const { mode, image, finding, page, label } = state;
  const places = { grid: { mode, label, page }, sheet: { mode, page } };
  const place = places[mode] ?? { mode, image, finding };
  perform({ place, undo: () => enqueue(inSteps(backwards)), redo: () => enqueue(inSteps(forwards)) });
}

/** Add a class (`was` is null), delete one (`now` is null), rename one, or join it to another. */
export function changeClass(was, now, joins = false) {
  const follow = (from, to) => {
    if (state.label === from && to !== null) state.label = to;
    if (state.copied?.found.label === from) state.copied.found.label = to;
    if (state.filter.label === from) state.filter = { ...state.filter, label: to ?? "" };
  };
  let key;
  const redo = () => {
    follow(was, now);
    key = enqueue([{ change: { was, now, joins }, effect: { was, now } }]);
  };
  // Only the server knows which boxes a joined or deleted class had.
  const effect = joins || now === null ? undefined : { was: now, now: was };
  const undo = () => {
    if (effect) follow(now, was);
    enqueue([{ undo: key, effect }]);
  };
  perform({ undo, redo });
}
