// The images that pass the filter side by side, with their boxes, to be accepted or cleared many at a time.

import { pictureUrl } from "./api.js";
import { accepting, colours, deleting, isGhost, isSuggestion, shownIn } from "./boxes.js";
import { confirmThat } from "./dialogs.js";
import { $, countOf, flags, formatted, html, notify, redraw, svg, write } from "./dom.js";
import { emptyText, places, relist, switchTo } from "./queue.js";
import { commit, imageOf, isAccepted } from "./saving.js";
import { errorOf, isCurrent, needViews } from "./server.js";
import { onChange, state, update } from "./state.js";
import { Tiles } from "./tiles.js";

let listed = null;
let gathering = null; // {rest, resolve}, while the labels of the chosen images are being loaded

export const sheet = new Tiles(6, 4, (position) => switchTo("label", { image: places()[position].id }));

const boxesIn = (image) => shownIn(image).filter((found) => !isGhost(found));
const clearable = (image) => boxesIn(image).filter(({ label }) => !state.filter.label || label === state.filter.label);
const boxCount = (images, boxesOf) => countOf(images.reduce((sum, image) => sum + boxesOf(image).length, 0), "box", "boxes");

// Each has its verb, the images that it changes, its edit of one, and what the user should know beforehand.
const ACTIONS = {
  accept: {
    verb: "Accept",
    changes: (image) => !image.accepted,
    edit: (image) => accepting(boxesIn(image)),
    remark: (images) => `They keep their ${boxCount(images, boxesIn)}.`,
  },
  empty: {
    verb: "Mark as empty",
    changes: (image) => !image.accepted || boxesIn(image).length,
    edit: (image) => ({ ...deleting(boxesIn(image)), accepted: true }),
    remark: (images) => `They are accepted with no objects, which deletes ${boxCount(images, boxesIn)}.`,
  },
  clear: {
    verb: "Clear",
    changes: (image) => clearable(image).length,
    edit: (image) => deleting(clearable(image)),
    remark: (images) => `This deletes ${boxCount(images, clearable)}${state.filter.label && ` of “${state.filter.label}”`}.`,
  },
  reopen: {
    verb: "Reopen",
    changes: (image) => image.accepted,
    edit: () => ({ accepted: false }),
    remark: () => "They keep their boxes.",
  },
};

/** Resolves to false if the user drops the selection before these images' labels are in. */
function loaded(ids) {
  return new Promise((resolve) => {
    gathering = { rest: ids, resolve };
    update();
  });
}

export const canAct = () => state.mode === "sheet" && sheet.chosen.size > 0 && !gathering;

/** As one entry of the history. It asks first if it reaches beyond this page, or deletes boxes. */
export async function actOnChosen(name) {
  const { verb, changes, edit, remark } = ACTIONS[name];
  const ids = [...sheet.chosen].map((position) => places()[position].id);
  const isOnPage = [...sheet.chosen].every((position) => sheet.onPage.includes(position));
  const wasShown = isOnPage && ids.every((id) => imageOf(id));
  if (!wasShown && !(await loaded(ids))) return;
  const images = ids.map((id) => imageOf(id)).filter((image) => image && changes(image));
  if (!images.length) return notify("That changes none of the selected images.");
  const edits = images.map((image) => [image.id, edit(image)]);
  const deletes = edits.some(([, { rejected, objects }]) => rejected && Object.keys(objects).length);
  const question = `${verb}: ${countOf(images.length, "image")}? ${remark(images)}`;
  if ((deletes || !wasShown) && !(await confirmThat(question, verb))) return;
  if (!images.every(({ id }) => imageOf(id))) return notify("The dataset has changed meanwhile. Try again.");
  sheet.chosen.clear();
  commit(edits);
  notify(`${verb}: ${countOf(images.length, "image")}. One undo takes it back.`);
}

function gather() {
  const { resolve } = gathering;
  const isWanted = state.mode === "sheet" && sheet.chosen.size > 0;
  gathering.rest = gathering.rest.filter((id) => !isCurrent(id));
  if (isWanted && gathering.rest.length) return needViews(gathering.rest);
  gathering = null;
  resolve(isWanted);
}

function content(position) {
  const place = places()[position];
  return [html("img", { src: pictureUrl(place, { side: 320 }), alt: "", title: place.file }), svg("svg"), html("span")];
}

function drawTile(element, place, colourOf) {
  const image = imageOf(place.id);
  const boxes = boxesIn(image).map((found) => [found.box, colourOf(found.label), isSuggestion(found)]);
  const frame = ([[x1, y1, x2, y2], color, suggestion]) =>
    svg("rect", { class: flags({ suggestion }), color, x: x1, y: y1, width: x2 - x1, height: y2 - y1 });
  element.className = flags({ tile: true, accepted: isAccepted(place) });
  if (image) element.children[1].setAttribute("viewBox", `0 0 ${image.width} ${image.height}`);
  redraw(element.children[1], boxes, () => boxes.map(frame));
  element.lastChild.textContent = errorOf(place.id) ? "unreadable" : place.file.split("/").at(-1);
}

onChange(() => {
  if (gathering) gather();
  if (state.mode !== "sheet") {
    listed = null;
    return sheet.chosen.clear();
  }
  if (listed === null) {
    $("more-filters").open = true;
    listed = [];
    return relist();
  }
  const all = places();
  if (listed !== all && all.length) {
    // The same images stay chosen when the list is fetched anew.
    const chosen = new Set([...sheet.chosen].map((position) => listed[position]?.id));
    sheet.chosen = new Set([...all.keys()].filter((position) => chosen.has(all[position].id)));
    listed = all;
  }
  if (!all.length) sheet.chosen.clear();
  sheet.count = all.length;
  const shown = sheet.onPage.map((position) => all[position]);
  needViews(shown.map(({ id }) => id));
  const colourOf = colours();
  sheet.draw(shown.map(({ id }) => id), emptyText(), content).forEach((element, index) => drawTile(element, shown[index], colourOf));
  write("tiles-title", countOf(all.length, "image"));
  write("tiles-advice", gathering ? `Loading the labels of ${formatted(gathering.rest.length)} more…` : "Select images to act on them together.");
});
