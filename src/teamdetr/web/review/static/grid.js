// A page of one class's crops, among which a wrong label stands out.

import { get, pictureUrl } from "./api.js";
import { changing, deleting, isSuggestion, shownIn } from "./boxes.js";
import { $, clamp, flags, html, redraw } from "./dom.js";
import { switchTo } from "./queue.js";
import { commit, imageOf, load, onChange, state, update } from "./store.js";

const [COLUMNS, PAGE] = [8, 40]; // as in style.css
const MARGIN = 0.12; // of a box's size, shown around it

// The crops of a class are gathered as pages are turned. They stay in place when they are corrected.
let sheet = null; // {label, threshold, waiting: images not yet looked at, crops, isLoading}
let cursor = 0; // among the crops
let chosen = new Set();

const firstOnPage = () => cursor - (cursor % PAGE);
const boxOf = ({ place, id }) => shownIn(imageOf(place.id)).find((found) => found.id === id);

/** Load images until there are more crops than this page holds, or there are no more. */
async function gather(own) {
  own.isLoading = true;
  try {
    own.waiting ??= await get("queue", { label: own.label, order: "name" });
    while (own === sheet && own.waiting.length && own.crops.length <= firstOnPage() + PAGE) {
      const places = own.waiting.splice(0, 6);
      await Promise.allSettled(places.map(({ id }) => load(id))); // an unreadable image has no crops
      for (const place of places) {
        const boxes = shownIn(imageOf(place.id)).filter(({ label }) => label === own.label);
        own.crops.push(...boxes.map(({ id, box }) => ({ place, id, box })));
      }
      update();
    }
  } finally {
    own.isLoading = false;
    update();
  }
}

function moveTo(index) {
  const before = firstOnPage();
  cursor = clamp(index, 0, Math.max(sheet.crops.length - 1, 0));
  if (firstOnPage() !== before) {
    chosen.clear();
    if (!sheet.isLoading) gather(sheet);
  }
  update();
}

export const hasCrops = () => sheet?.crops.length > 0;
export const hasChosen = () => state.mode === "grid" && chosen.size > 0;
export const hasPage = (by) => Boolean(sheet?.crops[firstOnPage() + by * PAGE]);
export const turnPage = (by) => moveTo(firstOnPage() + by * PAGE);
export const moveCursor = (dx, dy) => moveTo(cursor + dx + dy * COLUMNS);

export function toggle(index = cursor) {
  if (!chosen.delete(index)) chosen.add(index);
  moveTo(index);
}

export async function openCrop(index = cursor) {
  const { place, id } = sheet.crops[index];
  await switchTo("label", place);
  update({ selected: id });
}

/** Edit the chosen crops or, if there are none, the one at the cursor. */
function editChosen(editOf) {
  const crops = [...(chosen.size ? chosen : [cursor])].map((index) => sheet.crops[index]).filter(boxOf);
  const byImage = Map.groupBy(crops, ({ place }) => place.id);
  chosen.clear();
  commit([...byImage].map(([id, own]) => [id, editOf(own.map(boxOf))]));
}

export const relabelCrops = (label) => editChosen((boxes) => changing(boxes, { label }));
export const deleteCrops = () => editChosen(deleting);

function tile({ place, box }, index) {
  const { width, height } = imageOf(place.id);
  const [dx, dy] = [(box[2] - box[0]) * MARGIN, (box[3] - box[1]) * MARGIN];
  const around = [(box[0] - dx) / width, (box[1] - dy) / height, (box[2] + dx) / width, (box[3] + dy) / height];
  const [x1, y1, x2, y2] = around.map((share) => clamp(share, 0, 1));
  return html(
    "button",
    { title: place.file, tabindex: -1, onclick: () => toggle(index), ondblclick: () => openCrop(index) },
    html("img", { src: pictureUrl(place.id, { side: 224, x1, y1, x2, y2 }), alt: place.file }),
    html("span"),
  );
}

onChange(() => {
  if (state.mode !== "grid") {
    sheet = null;
    return;
  }
  const { label, threshold } = state;
  if (sheet?.label !== label || sheet.threshold !== threshold) {
    [sheet, cursor, chosen] = [{ label, threshold, crops: [] }, 0, new Set()];
    if (label) gather(sheet);
  }
  const first = firstOnPage();
  const crops = sheet.crops.slice(first, first + PAGE);
  const nothing = sheet.isLoading ? "Loading…" : "This class has no boxes yet.";
  redraw($("crops"), [first, crops.length ? crops : nothing], () =>
    crops.length ? crops.map((crop, index) => tile(crop, first + index)) : [html("p", {}, nothing)],
  );
  crops.forEach((crop, index) => {
    const [element, found] = [$("crops").children[index], boxOf(crop)];
    const changed = found?.label !== label;
    element.className = flags({ tile: true, suggestion: found && isSuggestion(found), changed });
    element.ariaPressed = chosen.has(first + index);
    element.ariaCurrent = first + index === cursor;
    const score = found?.score < 1 ? found.score.toFixed(2) : "";
    element.lastChild.textContent = changed ? (found ? `now ${found.label}` : "deleted") : score;
  });
  $("grid-title").textContent = label ?? "";
  $("grid-page").textContent = `Page ${first / PAGE + 1}`;
});
