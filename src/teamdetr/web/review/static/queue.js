// The images that pass the filter, or the audit's findings, in order: moving through them, and their thumbnails.

import { get, pictureUrl } from "./api.js";
import { $, flags, formatted, html, notify, redraw, write } from "./dom.js";
import { history, imageOf, isAccepted, whenSaved } from "./saving.js";
import { errorOf, need, needViews } from "./server.js";
import { isEditor, onChange, state, update } from "./state.js";

const PAGE = 12;

let page = 0; // of thumbnails
let pagedTo = null; // the place that it was last turned to
let listings = 0;
let fetchedAhead = null;

/** Have the list fetched anew. Until then it keeps its order, so that going back leads where the user came from. */
export function relist() {
  listings += 1;
  update();
}

function listed() {
  const { listing, audit } = state.status;
  if (state.mode === "audit") return need("findings", null, [listing, audit, state.status.naming], () => get("findings"));
  const { label, boxes, lowest, highest } = state.filter;
  const isByContent = label || boxes !== "any" || lowest || highest;
  const query = { ...state.filter, threshold: isByContent ? state.threshold : null };
  return need("queue", query, [listing, listings], () => whenSaved().then(() => get("queue", query)));
}

export const places = () => listed().value ?? [];
export const emptyText = () => listed().error?.message ?? (listed().value ? "No image matches the filter." : "Loading…");

const isOpen = (place) => place.id === state.image && (place.finding?.key ?? null) === state.finding;
const position = () => places().findIndex(isOpen);

export const openPlace = () => places()[position()];
export const neighbour = (by) => places()[position() + by];

export function isDone(place) {
  if (!place.finding) return isAccepted(place);
  return imageOf(place.id) ? Boolean(imageOf(place.id).settled[place.finding.key]) : place.finding.settled;
}

export function open(place, selected = null) {
  update({ image: place.id, finding: place.finding?.key ?? null, selected, isNew: false });
}

/** Go on to the next that is waiting. Among those that are done, and are being looked over, to the very next. */
export function advance(wasDone = false) {
  const after = places().slice(position() + 1);
  const before = places().slice(0, position() + 1);
  const place = (wasDone && after[0]) || [...after, ...before].find((one) => !isDone(one));
  if (place) open(place);
  else notify(state.mode === "audit" ? "That was the last finding." : "Every image in this list is accepted.");
}

const left = {}; // where the user was in each mode

export function switchTo(mode, changes = {}) {
  if (mode === state.mode) return update(changes);
  left[state.mode] = { page: state.page, label: state.label, image: state.image, finding: state.finding };
  const { page = 0, label, image = null, finding = null } = left[mode] ?? {};
  const place = mode === "audit" ? { image, finding } : { finding: null };
  update({ mode, page: mode === "grid" && label !== state.label ? 0 : page, ...place, selected: null, ...changes });
}

/** Undo or redo an entry of the history, where it was made. */
export function travel(way) {
  const [from, to] = way === "undo" ? [history.done, history.undone] : [history.undone, history.done];
  const entry = from.pop();
  to.push(entry);
  entry[way]();
  if (!entry.place) return;
  const { mode, ...place } = entry.place;
  switchTo(mode, { ...place, showsBoxes: true, selected: place.image === state.image ? state.selected : null });
}

function thumbnail(place) {
  const { file, finding } = place;
  const text = finding ? `${Math.round(100 * finding.score)}% ${finding.kind.replace("_", " ")}` : file.split("/").at(-1);
  return html(
    "button",
    { class: "tile", title: file, onclick: () => open(place) },
    html("img", { src: pictureUrl(place, { side: 224 }), alt: "" }),
    html("span", {}, text),
  );
}

function drawThumbnails(all) {
  const at = position();
  if (at >= 0 && pagedTo !== all[at]) page = Math.floor(at / PAGE);
  pagedTo = all[at];
  if (page * PAGE >= all.length) page = 0;
  const first = page * PAGE;
  const shown = all.slice(first, first + PAGE);
  redraw($("thumbnails"), [shown, state.connections], () => shown.map(thumbnail));
  shown.forEach((place, index) => {
    const tile = $("thumbnails").children[index];
    tile.className = flags({ tile: true, accepted: isDone(place), unlikely: place.finding?.is_likely === false });
    tile.ariaCurrent = isOpen(place);
  });
  write("thumbnail-page", all.length ? `${formatted(first + 1)}–${formatted(first + shown.length)} of ${formatted(all.length)}` : "");
  $("earlier").disabled = page === 0;
  $("later").disabled = first + PAGE >= all.length;
}

onChange(() => {
  if (!isEditor()) return;
  const all = places();
  const isLost = state.mode === "audit" ? listed().value && position() < 0 : !state.image;
  const first = isLost && (all.find((place) => !isDone(place)) ?? all[0]);
  if (first) return open(first);
  if (isLost && state.image) return update({ image: null, finding: null });
  drawThumbnails(all);

  const noFindings = "There are no findings. Run teamdetr data audit on this dataset to look for wrong labels.";
  const nothing = state.mode === "audit" && listed().value ? noFindings : emptyText();
  write("placeholder", state.image ? (errorOf(state.image) ?? "") : nothing);
  if (!state.image || needViews([state.image])) return;
  const next = neighbour(1);
  if (next && next.id !== fetchedAhead) {
    fetchedAhead = next.id;
    new Image().src = pictureUrl(next);
    needViews([next.id]);
  }
});

for (const [id, by] of [["earlier", -1], ["later", 1]]) {
  $(id).onclick = () => {
    page += by;
    update();
  };
}
