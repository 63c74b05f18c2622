// The images, or the audit's findings, in order: moving through them, and their thumbnails.

import { get, pictureUrl } from "./api.js";
import { $, flags, html, notify, redraw } from "./dom.js";
import { history, imageOf, load, onChange, state, update } from "./store.js";

const PAGE = 12;

let queue = []; // it keeps its order while the user works, so that going back leads where they came from
let page = 0;
let asked = 0;

const isSame = (a, b) => a?.id === b?.id && a?.finding?.key === b?.finding?.key;
const withoutFinding = (place) => place && { id: place.id, file: place.file };
const position = () => queue.findIndex((place) => isSame(place, state.place));

function isDone(place) {
  const image = imageOf(place.id);
  return place.finding ? Boolean(image?.settled[place.finding.key]) : (image ?? place).accepted;
}

export async function open(place) {
  const isAnother = !isSame(place, state.place);
  if (isAnother) Object.assign(state, { place, selected: null });
  if (position() >= 0) page = Math.floor(position() / PAGE);
  $("placeholder").textContent = place ? "" : state.mode === "audit"
    ? "No findings are waiting. Run teamdetr data audit on this dataset to look for wrong labels."
    : "No image matches.";
  update();
  if (!place) return;
  try {
    await load(place.id);
  } catch (error) {
    if (place.id === state.place?.id && !imageOf()) $("placeholder").textContent = error.message;
  }
  update();
  const next = queue[position() + 1];
  if (next && isAnother) {
    new Image().src = pictureUrl(next.id);
    load(next.id).catch(() => {}); // opening it will say what is wrong
  }
}

/** Fetch the order anew, and open `wanted` if it is there, or else the first that is waiting. */
export async function requeue(wanted, comesFirst = false) {
  const number = ++asked;
  const filters = { show: $("show").value, order: $("order").value, search: $("search").value };
  const places = await (state.mode === "audit" ? get("findings") : get("queue", filters));
  if (number !== asked) return;
  [queue, page] = [places, 0];
  const kept = queue.find((place) => isSame(place, wanted()));
  if (kept && comesFirst) queue = [kept, ...queue.filter((place) => place !== kept)];
  await open(kept ?? queue.find((place) => !isDone(place)) ?? queue[0] ?? null);
}

export function step(by) {
  const place = queue[position() + by];
  if (place) open(place);
}

/** Go on to the next that is waiting. Among accepted images, which are being looked over, to the very next. */
export function advance(wasDone = false) {
  const [after, before] = [queue.slice(position() + 1), queue.slice(0, position() + 1)];
  const place = (wasDone && after[0]) || [...after, ...before].find((one) => !isDone(one));
  if (place) open(place);
  else notify(state.mode === "audit" ? "That was the last finding." : "Every image in this list is accepted.");
}

export async function switchTo(mode, place = state.place) {
  const isSameQueue = (mode === "audit") === (state.mode === "audit");
  update({ mode, selected: null });
  if (!isSameQueue) await requeue(() => withoutFinding(place));
  else if (mode !== "audit") await open(place);
}

/** Undo or redo a step, and show where it happened. */
export async function travel(way) {
  const [from, to] = way === "undo" ? [history.done, history.undone] : [history.undone, history.done];
  const change = from.pop();
  to.push(change);
  const place = state.mode === "audit" ? change.place : withoutFinding(change.place);
  if (place && state.mode !== "grid" && !isSame(place, state.place)) open(place);
  await change[way]();
}

function thumbnail(place) {
  return html(
    "button",
    { class: "tile", title: place.file, onclick: () => open(place) },
    html("img", { src: pictureUrl(place.id, { side: 224 }), alt: "" }),
    html("span", {}, place.finding?.kind.replace("_", " ") ?? place.file.split("/").at(-1)),
  );
}

onChange(() => {
  const first = page * PAGE;
  const places = queue.slice(first, first + PAGE);
  redraw($("thumbnails"), places, () => places.map(thumbnail));
  places.forEach((place, index) => {
    const tile = $("thumbnails").children[index];
    tile.className = flags({ tile: true, accepted: isDone(place) });
    tile.ariaCurrent = isSame(place, state.place);
  });
  const [from, to, all] = [first + 1, first + places.length, queue.length].map((n) => n.toLocaleString("en"));
  $("thumbnail-page").textContent = queue.length ? `${from}–${to} of ${all}` : "";
  $("earlier").disabled = page === 0;
  $("later").disabled = first + PAGE >= queue.length;
  for (const id of ["show", "order", "search"]) $(id).disabled = state.mode === "audit";
});

for (const [id, by] of [["earlier", -1], ["later", 1]]) {
  $(id).onclick = () => {
    page += by;
    update();
  };
}
$("show").onchange = $("order").onchange = $("search").oninput = () => requeue(() => null);
