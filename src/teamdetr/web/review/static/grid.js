// The crops of one class side by side, among which a wrong label stands out.

import { get, pictureUrl } from "./api.js";
import { changing, deleting, isGhost, isSuggestion, shownIn } from "./boxes.js";
import { clamp, flags, html, write } from "./dom.js";
import { switchTo } from "./queue.js";
import { commit, imageOf, whenSaved } from "./saving.js";
import { errorOf, isCurrent, need, needViews } from "./server.js";
import { onChange, state } from "./state.js";
import { Tiles } from "./tiles.js";

const MARGIN = 0.12; // of a box's size, shown around it

// Each crop is {place, key?, box?}: it gains its key when its image is loaded, and stays when it is corrected.
let crops = [];
let listed = null; // what they were made from
let visits = 0;

export const grid = new Tiles(8, 5, (position) => {
  const { place, key = null } = crops[position];
  switchTo("label", { image: place.id, selected: key, isNew: false });
});

const boxOf = ({ place, key }) => shownIn(imageOf(place.id)).find((found) => found.key === key);

export const chosenCrops = () => [...grid.chosen].map((position) => crops[position]).filter(boxOf);

function editChosen(editOf) {
  const byImage = Map.groupBy(chosenCrops(), ({ place }) => place.id);
  grid.chosen.clear();
  commit([...byImage].map(([id, own]) => [id, editOf(own.map(boxOf))]));
}

export const relabelCrops = (label) => editChosen((boxes) => changing(boxes, { label }));
export const deleteCrops = () => editChosen(deleting);

function identify(crop) {
  const { id } = crop.place;
  if (crop.isKnown || !isCurrent(id)) return;
  const boxes = shownIn(imageOf(id)).filter((found) => found.label === state.label && !isGhost(found));
  crop.siblings.forEach((own, index) => Object.assign(own, { isKnown: true, key: boxes[index]?.key, box: boxes[index]?.box }));
}

function content(position) {
  const { place, box } = crops[position];
  if (!box || !imageOf(place.id)) return [html("span")];
  const { width, height } = imageOf(place.id);
  const dx = (box[2] - box[0]) * MARGIN;
  const dy = (box[3] - box[1]) * MARGIN;
  const around = [(box[0] - dx) / width, (box[1] - dy) / height, (box[2] + dx) / width, (box[3] + dy) / height];
  const [x1, y1, x2, y2] = around.map((share) => clamp(share, 0, 1));
  return [html("img", { src: pictureUrl(place, { side: 224, x1, y1, x2, y2 }), alt: place.file, title: place.file }), html("span")];
}

function remarkOn(crop, found) {
  if (!crop.key || !imageOf(crop.place.id)) return errorOf(crop.place.id) ? "unreadable" : "";
  if (found?.label !== state.label) return found ? `now ${found.label}` : "deleted";
  return found.score < 1 ? found.score.toFixed(2) : "";
}

onChange(() => {
  if (state.mode !== "grid") {
    visits += listed === null ? 0 : 1;
    listed = null;
    return grid.chosen.clear();
  }
  const query = { label: state.label, threshold: state.threshold };
  const fetchCrops = () => whenSaved().then(() => (state.label ? get("crops", query) : []));
  const { value, error } = need("crops", [query, visits], [state.status.listing, state.status.naming], fetchCrops);
  if (listed !== value) {
    listed = value;
    crops = (value ?? []).flatMap((place) => {
      const siblings = Array.from({ length: place.count }, () => ({ place }));
      return siblings.map((crop) => Object.assign(crop, { siblings }));
    });
    grid.count = crops.length;
    grid.chosen.clear();
  }
  const shown = grid.onPage.map((position) => crops[position]);
  needViews([...new Set(shown.map(({ place }) => place.id))]);
  shown.forEach(identify);
  const facts = shown.map(({ place, box }) => [place.id, box, Boolean(imageOf(place.id))]);
  grid.draw(facts, error?.message ?? (value ? "This class has no boxes yet." : "Loading…"), content).forEach((element, index) => {
    const found = boxOf(shown[index]);
    const changed = shown[index].key && found?.label !== state.label;
    element.className = flags({ tile: true, suggestion: found && isSuggestion(found), changed });
    element.lastChild.textContent = remarkOn(shown[index], found);
  });
  write("tiles-title", state.label ?? "");
  write("tiles-advice", "Select the crops that are wrong, then choose their class, or delete them.");
});
